// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/plan_json.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "engine/contract/contract.h"
#include "engine/graph/passes.h"
#include "engine/plan/plan.h"

namespace plangate::graph {
namespace {

constexpr std::array<std::pair<const char*, Window::Pair Window::*>, 5> kWindowFields{
    {{"kernel", &Window::kernel},
     {"stride", &Window::stride},
     {"dilation", &Window::dilation},
     {"before", &Window::before},
     {"after", &Window::after}}};

Json value_json(const Component& component, std::size_t id) {
  const Value& value = component.values[id];
  Json json = Json::object({{"name", value.name}, {"shape", Json::array(value.shape)}});
  if (value.integer) json["integer"] = true;
  if (value.channels_last) json["layout"] = "nhwc";
  if (value.is_constant())
    json[value.is_matrix ? "matrix" : "constant"] = tensor_name(component, id);
  if (value.quant) {
    json["scale"] = value.quant->scale;
    json["zero_point"] = value.quant->zero_point;
  }
  return json;
}

Json node_json(const Component& component, const Node& node) {
  const bool on_target = node.op == Op::kMatrix && component.values[node.inputs[1]].is_quantised();
  Json json = Json::object({{"op", node.op},
                            {"inputs", Json::array(node.inputs)},
                            {"output", node.output},
                            {"part", node.part},
                            {"executor", on_target ? "target" : "host"}});
  if (node.fn != Fn::kIdentity) json["fn"] = node.fn;
  if (node.op == Op::kConcat || node.op == Op::kGather) json["axis"] = node.axis;
  if (node.op == Op::kLayerNorm) json["epsilon"] = node.epsilon;
  if (node.op == Op::kInteger) {
    json["bits"] = node.integer.bits;
    json["signed"] = node.integer.is_signed;
    json["term"] = node.integer.term;
  }
  if (node.op == Op::kView) {
    json["strides"] = Json::array(node.strides);
    json["offset"] = node.offset;
  }
  if (!node.window) return json;
  for (const auto& [key, field] : kWindowFields) json[key] = Json::array(*node.window.*field);
  if (node.window->counts_padding) json["counts_padding"] = true;
  return json;
}

Json port_json(const Component& component, const Port& port) {
  return Json::object({{"name", port.name},
                       {"shape", Json::array(component.shape(port))},
                       {"value", port.value},
                       {"layout", port.nhwc ? "nhwc" : "as_exported"}});
}

Json component_json(const Component& component) {
  const auto port = [&](const Port& each) { return port_json(component, each); };
  return Json::object(
      {{"name", component.name},
       {"inputs", collect(component.inputs, port)},
       {"outputs", collect(component.outputs, port)},
       {"input_edges", collect(component.input_edges,
                               [&](const Port& edge) { return edge_json(component, edge, true); })},
       {"output_edges",
        collect(component.output_edges,
                [&](const Port& edge) { return edge_json(component, edge, false); })},
       {"values", collect(component.values,
                          [&](const Value& value) {
                            return value_json(component, &value - component.values.data());
                          })},
       {"nodes",
        collect(component.nodes, [&](const Node& node) { return node_json(component, node); })}});
}

Value value_from(const Field& field, const std::shared_ptr<const Container>& container) {
  Value value{field.at("name").string(), field.at("shape").sizes(),
              field.boolean_or("integer", false), field.string_or("layout", "") == "nhwc",
              field.find("matrix").has_value()};
  const std::size_t count = elements(value.shape);
  if (value.shape.size() > kMaxRank || count == 0 || count > kMaxElements ||
      (value.channels_last && value.shape.size() != 4))
    field.at("shape").reject("within the limits on values");
  if (const auto scale = field.find("scale")) {
    if (!(scale->number() > contract::kMinStaticScale / 2 &&
          scale->number() < contract::kMaxStaticScale * 2))
      scale->reject("from 2^-100 to 2^100");
    value.quant = {static_cast<float>(scale->number()),
                   static_cast<int>(field.at("zero_point").integer(-128, 127))};
  }
  const auto tensor = field.find(value.is_matrix ? "matrix" : "constant");
  if (!tensor) return value;
  const StoredTensor& stored = container->at(tensor->string());
  const Layout layout = stored.info.layout();
  const bool runs = is_quantised(layout.format.kind)
                        ? layout.has_exponents() && layout.cols <= max_inputs(layout.format.kind)
                        : !layout.is_plain();
  if (value.is_matrix ? stored.info.shape != value.shape || value.shape.size() != 2 || !runs
                      : !layout.is_plain() || layout.rows * layout.cols != count)
    tensor->reject("a tensor of that shape, in a kind that suits its use");
  if (value.is_matrix) {
    value.container = container;
    value.stored = &stored;
  } else {
    const Floats values = stored.view().floats();
    value.data = std::make_shared<const std::vector<float>>(values.begin(), values.end());
  }
  return value;
}

Node node_from(const Field& field, std::size_t last_value) {
  constexpr auto kMost = static_cast<std::int64_t>(kMaxElements);
  Node node{field.at("op").choice<Op>(), {}, field.at("output").size(0, last_value)};
  for (const Field& input : field.at("inputs").items())
    node.inputs.push_back(input.size(0, last_value));
  if (const auto fn = field.find("fn")) node.fn = fn->choice<Fn>();
  node.axis = field.size_or("axis", 0);
  node.epsilon = static_cast<float>(std::clamp(field.number_or("epsilon", 0), 0.0, 1e30));
  if (node.op == Op::kView) {
    for (const Field& stride : field.at("strides").items())
      node.strides.push_back(stride.integer(-kMost, kMost));
    node.offset = field.at("offset").integer(0, kMost);
  }
  if (node.op == Op::kInteger)
    node.integer = {field.at("bits").size(8, 64), field.boolean_or("signed", true),
                    field.at("term").size(0, kTerms - 1)};
  if (!field.find("kernel")) return node;
  Window window{.counts_padding = field.boolean_or("counts_padding", false)};
  for (const auto& [key, member] : kWindowFields) {
    const Shape pair = field.at(key).sizes();
    if (pair.size() != 2) field.at(key).reject("two numbers");
    window.*member = {pair[0], pair[1]};
  }
  node.window = window;
  return node;
}

Component component_from(const Field& field, const std::shared_ptr<const Container>& container) {
  Component component{field.at("name").string()};
  std::vector<bool> known;
  const std::vector<Field> values = field.at("values").items();
  if (values.empty() || values.size() > kMaxNodes)
    field.at("values").reject(fmt::format("from 1 to {} values", kMaxNodes));
  known.reserve(values.size());
  for (const Field& value : values)
    known.push_back(component.values.emplace_back(value_from(value, container)).is_constant());
  const auto port_from = [&](const Field& port, bool is_input) {
    const std::size_t id = port.at("value").size(0, known.size() - 1);
    const bool nhwc = port.at("layout").string() == "nhwc";
    if (known[id] == is_input || component.values[id].is_matrix ||
        (nhwc && (is_input || component.shape(id).size() != 4)))
      port.reject("a value that suits it");
    known[id] = true;
    return Port{port.at("name").string(), id, nhwc};
  };
  for (const Field& port : field.at("inputs").items())
    component.inputs.push_back(port_from(port, true));
  for (const Field& entry : field.at("nodes").items()) {
    const Node& node = component.nodes.emplace_back(node_from(entry, known.size() - 1));
    if (known[node.output] ||
        !std::ranges::all_of(node.inputs, [&](std::size_t id) { return known[id]; }))
      entry.reject("after its inputs, and the only maker of its output");
    if (const auto problem = problem_with(component, node)) entry.reject("sound, but " + *problem);
    known[node.output] = true;
  }
  for (const Field& port : field.at("outputs").items())
    component.outputs.push_back(port_from(port, false));
  find_edges(component);
  for (const auto& [key, edges] : {std::pair{"input_edges", &component.input_edges},
                                   {"output_edges", &component.output_edges}}) {
    const std::vector<Field> given = field.at(key).items();
    if (given.size() != edges->size()) field.at(key).reject(fmt::format("{} edges", edges->size()));
    for (std::size_t i = 0; i < given.size(); ++i) {
      Port& edge = (*edges)[i];
      edge.buffer = given[i].at("buffer").choice<BufferType>();
      if (edge.buffer == BufferType::kInt8 && !component.values[edge.value].quant)
        refuse(Reason::kQuantParamsMissing,
               fmt::format("{}: the edge {} is int8, and has no scale and zero point", field.file(),
                           edge.name),
               "make its buffer float32, or quantise the graph");
    }
  }
  return component;
}

// The lowest that can hold the model, so that older builds open what they can run.
int version_for(const Model& model) {
  const auto is_newer = [](const Node& node) {
    return node.op == Op::kInteger || (node.fn >= Fn::kLog && node.fn < Fn::kAdd) ||
           node.fn == Fn::kPow || node.fn == Fn::kMod;
  };
  const Preprocessing steps = model.preprocessing.value_or(Preprocessing());
  return steps.bgr || steps.crop_rounds_down || steps.filter == Filter::kNearest ||
                 std::ranges::any_of(model.components,
                                     [&](const Component& each) {
                                       return std::ranges::any_of(each.nodes, is_newer);
                                     })
             ? 2
             : 1;
}

}  // namespace

std::string tensor_name(const Component& component, std::size_t value) {
  return component.name + "." + component.values[value].name;
}

Json edge_json(const Component& component, const Port& edge, bool is_input) {
  Json json = port_json(component, edge);
  json["buffer"] = edge.buffer;
  json["converted_by"] = edge.buffer == BufferType::kFloat32 ? "nobody"
                         : is_input                          ? "framework"
                                                             : "framework_or_decoder";
  if (!is_input)
    json["padded_channels"] = round_up(last_extent(component.shape(edge.value)), kPanelRows);
  return json;
}

Json to_json(const Model& model) {
  Json json = Json::object({{"format", kPlanFormat},
                            {"version", version_for(model)},
                            {"contract", contract::kVersion},
                            {"max_rows", model.max_rows},
                            {"inference", model.inference},
                            {"components", Json::Array()}});
  for (const Component& component : model.components)
    json["components"].items().push_back(component_json(component));
  if (const std::optional<Preprocessing>& steps = model.preprocessing) {
    json["preprocessing"] = Json::object({{"shorter_side", steps->shorter_side},
                                          {"filter", steps->filter},
                                          {"mean", Json::array(steps->mean)},
                                          {"std", Json::array(steps->deviation)}});
    if (steps->bgr) json["preprocessing"]["bgr"] = true;
    if (steps->crop_rounds_down) json["preprocessing"]["crop_rounds_down"] = true;
  }
  if (!model.labels.empty()) json["labels"] = Json::array(model.labels);
  return json;
}

void read_description(const Field& root, Model& model) {
  for (const Field& label : root.items_in("labels")) model.labels.push_back(label.string());
  const auto field = root.find("preprocessing");
  if (!field) return;
  field->allow_only({"shorter_side", "filter", "mean", "std", "bgr", "crop_rounds_down"});
  Preprocessing steps{field->at("shorter_side").size(0, 1 << 14),
                      field->at("filter").choice<Filter>()};
  for (const auto& [key, list] : {std::pair{"mean", &steps.mean}, {"std", &steps.deviation}}) {
    for (const Field& number : field->at(key).items()) {
      if (!(std::abs(number.number()) < 1e6) ||
          (list == &steps.deviation && number.number() < 1e-6))
        number.reject("a usable number");
      list->push_back(static_cast<float>(number.number()));
    }
    if ((list->size() != 1 && list->size() != 3) || list->size() != steps.mean.size())
      field->at(key).reject("one number for each of 1 or 3 channels");
  }
  steps.bgr = field->boolean_or("bgr", false);
  steps.crop_rounds_down = field->boolean_or("crop_rounds_down", false);
  model.preprocessing = steps;
}

Model model_from(const Json& json, const std::string& file,
                 const std::shared_ptr<const Container>& container) {
  const JsonOrigin origin{
      file, Reason::kPlanInvalid,
      "only max_rows, inference and the edges' buffers may be edited; make the pack again"};
  const Field root(json, origin);
  root.format_version(kPlanFormat, 2);
  root.require_contract(contract::kVersion, "use the plangate that wrote it");
  Model model{.max_rows = root.at("max_rows").size(1, kMaxPrefillRows),
              .inference = root.at("inference").json()};
  read_description(root, model);
  for (const Field& component : root.at("components").items())
    model.components.push_back(component_from(component, container));
  if (model.components.empty()) root.at("components").reject("at least one");

  // Whatever was not read must be what this build writes. Who converts an edge follows from its
  // buffer.
  Json expected = to_json(model);
  Json given = json;
  for (Json* plan : {&expected, &given}) {
    for (Json& component : (*plan)["components"].items()) {
      for (const char* key : {"input_edges", "output_edges"}) {
        for (Json& edge : component[key].items()) edge["converted_by"] = "";
      }
    }
  }
  if (const auto difference = first_difference(expected, given)) origin.reject(*difference);
  return model;
}

}  // namespace plangate::graph
