// SPDX-License-Identifier: Apache-2.0
// A graph's export on a vendor's runtime, against the oracle. docs/deploying.md has the bounds.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/base/npy.h"
#include "engine/base/output.h"
#include "engine/graph/export/onnx_export.h"
#include "engine/graph/export/vendors.h"
#include "gates/checks/graph/graph_gates.h"
#include "gates/report/metrics.h"
#include "oracle/exact/graph.h"

namespace plangate::gates {
namespace {

using Values = std::vector<std::vector<float>>;  // By value.

constexpr double kLeastSnr = 20;  // In dB.
// Two runs that round differently are 3 dB further apart than either is from no rounding.
constexpr double kRoundingSlack = 6;

// The contract's 16-bit codes stop a little short of the type's, to which a runtime goes on.
float within(float code, const graph::Grid& grid) {
  constexpr float kMostWide = 32639;
  return grid.wide ? std::clamp(code, -kMostWide, kMostWide) : std::clamp(code, -128.0F, 127.0F);
}

float code_of(float value, const graph::Grid& grid) {
  return within(
      std::nearbyint(value / grid.quant.scale) + static_cast<float>(grid.quant.zero_point), grid);
}

float value_of(float code, const graph::Grid& grid) {
  return (code - static_cast<float>(grid.quant.zero_point)) * grid.quant.scale;
}

// The nodes that make one value, from the nearest values before it that a layer also ends in.
struct Layer {
  std::size_t output;
  std::set<std::size_t> inputs;
  std::set<const graph::Node*> nodes;
};

class Deployment {
 public:
  Deployment(const GraphContext& context, const graph::Component& component)
      : context_(context),
        component_(component),
        export_(export_onnx(component)),
        oracle_(component) {
    write_file(folder_.path() / "model.onnx", context.options.exported.empty()
                                                  ? export_.bytes
                                                  : read_file(context.options.exported));
    // The export has no dynamic quantisation, so there the oracle has float inputs too.
    for (graph::Value& value : oracle_.values) {
      if (value.is_quantised() && !value.stored->info.input.is_static()) decode_weights(value);
    }
    find_layers();
  }

  void check(Result& result) {
    const graph::Tensors inputs = random_inputs(component_, context_.options.seed);
    const Values values = run_oracle(oracle_, inputs, true);
    Json::Array jobs = collect(layers_, [&](const Layer& layer) { return job_for(layer, values); });
    jobs.push_back(whole_job(inputs));
    const Json facts = run(jobs);
    for (std::size_t i = 0; i < layers_.size() && result.failures.empty(); ++i) {
      result.count("layers");
      if (const auto problem = problem_in(layers_[i], values, i)) {
        result.fail(
            fmt::format("{}, layer {}", component_.name, component_.values[layers_[i].output].name),
            *problem + cause_in(layers_[i], values));
        result.failures.back().where["layer"] = *layers_[i].nodes.rbegin() - oracle_.nodes.data();
      }
    }
    Json& figures = result.figures[component_.name] = facts;
    figures["layers"] = layers_.size();
    if (!result.failures.empty()) return;
    check_whole(inputs, values, figures, result);
    const auto fallbacks = collect(figures["fallbacks"].items(),
                                   [](const Json& each) { return *each.get<std::string>(); });
    if (!fallbacks.empty())
      result.notes.push_back("it ran in float, or on a fallback: " + join(fallbacks));
  }

 private:
  static void decode_weights(graph::Value& value) {
    value.data = data_of(value);
    value.stored = nullptr;
  }

  void find_layers() {
    std::map<std::size_t, Layer> open;
    for (const graph::Node& node : oracle_.nodes) {
      Layer layer{node.output, {}, {&node}};
      for (const std::size_t id : node.inputs) {
        if (open.contains(id)) {
          layer.inputs.insert(open.at(id).inputs.begin(), open.at(id).inputs.end());
          layer.nodes.insert(open.at(id).nodes.begin(), open.at(id).nodes.end());
        } else if (!oracle_.values[id].is_constant()) {
          layer.inputs.insert(id);
        }
      }
      const bool ends = export_.wires[node.output].grid || node.op == graph::Op::kMatrix ||
                        std::ranges::count(oracle_.outputs, node.output, &graph::Port::value) != 0;
      if (ends && !layer.inputs.empty()) {
        layers_.push_back(std::move(layer));
      } else {
        open.emplace(node.output, std::move(layer));
      }
    }
  }

  void round(std::size_t id, std::vector<float>& values) const {
    const std::optional<graph::Grid>& grid = export_.wires[id].grid;
    if (!grid) return;
    for (float& value : values) value = value_of(code_of(value, *grid), *grid);
  }

  void evaluate(const graph::Component& component, const graph::Node& node, Values& values) const {
    const auto in = collect(node.inputs, [&](std::size_t id) {
      return graph::Floats(component.values[id].data ? *component.values[id].data : values[id]);
    });
    values[node.output] = oracle::graph_op(component, node, in, context_.pool);
  }

  [[nodiscard]] Values run_oracle(const graph::Component& component, const graph::Tensors& inputs,
                                  bool rounds) const {
    Values values(component.values.size());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      values[component.inputs[i].value] = inputs[i];
      if (rounds) round(component.inputs[i].value, values[component.inputs[i].value]);
    }
    for (const graph::Node& node : component.nodes) {
      evaluate(component, node, values);
      if (rounds) round(node.output, values[node.output]);
    }
    return values;
  }

  [[nodiscard]] std::vector<float> in_layout(std::size_t id, std::vector<float> values,
                                             bool nchw) const {
    const graph::Shape& shape = component_.shape(id);
    if (nchw)
      graph::transpose_each<float>(std::vector(values), shape[1] * shape[2], shape[3],
                                   values.data());
    return values;
  }

  // As the export holds it.
  [[nodiscard]] std::vector<float> on_wire(std::size_t id, const Values& values) const {
    const graph::Wire& wire = export_.wires[id];
    std::vector<float> own = in_layout(id, values[id], wire.nchw);
    if (!wire.grid) return own;
    for (float& value : own) value = code_of(value, *wire.grid);
    return own;
  }

  std::string stored(const std::vector<float>& values) {
    std::string name = fmt::format("in{}.npy", files_++);
    const Bytes bytes = bytes_of(values);
    write_npy(folder_.path() / name, {"float32", {values.size()}, {bytes.begin(), bytes.end()}});
    return name;
  }

  Json job_for(const Layer& layer, const Values& values) {
    Json inputs = Json::object();
    for (const std::size_t id : layer.inputs)
      inputs[export_.wires[id].tensor] = stored(on_wire(id, values));
    return Json::object({{"name", "layer " + component_.values[layer.output].name},
                         {"inputs", inputs},
                         {"outputs", Json::Array{export_.wires[layer.output].tensor}}});
  }

  Json whole_job(const graph::Tensors& given) {
    Json inputs = Json::object();
    for (std::size_t i = 0; i < given.size(); ++i)
      inputs[component_.inputs[i].name] = stored(given[i]);
    return Json::object({{"name", "the whole model"},
                         {"inputs", inputs},
                         {"outputs", Json::array(export_.outputs)}});
  }

  Json run(const Json::Array& jobs) {
    write_file(folder_.path() / "jobs.json", Json(jobs).dump());
    return graph::run_vendor_tool({"run", context_.options.runtime, folder_.path()},
                                  context_.options.runtime_timeout);
  }

  [[nodiscard]] std::vector<float> answer(std::size_t job, std::size_t output,
                                          std::size_t count) const {
    const Npy array = read_npy(folder_.path() / fmt::format("out{}.{}.npy", job, output));
    std::vector<float> values = graph::to_floats("F32", array.bytes, "the answer");
    if (values.size() != count)
      refuse(Reason::kTensorShape,
             fmt::format("{} gave {} values in place of {}", context_.options.runtime,
                         values.size(), count),
             "export this pack again");
    return values;
  }

  // XNNPACK rounds a dynamic layer's inputs to 8 bits of their range. Each rounding has a deviation
  // of a step over the root of 12, and this is six deviations of their sum under the longest row.
  [[nodiscard]] float dynamic_slack(const Layer& layer, const Values& values) const {
    const graph::Node& last = **layer.nodes.rbegin();
    if (context_.options.runtime != "xnnpack" || last.op != graph::Op::kMatrix) return 0;
    const graph::Value& weights = oracle_.values[last.inputs[1]];
    if (!weights.data) return 0;
    const auto [low, high] = std::ranges::minmax(values[last.inputs[0]]);
    float squares = 0;
    for (std::size_t n = 0; n < weights.shape[0]; ++n) {
      const float* row = weights.data->data() + n * weights.shape[1];
      squares = std::max(squares, std::inner_product(row, row + weights.shape[1], row, 0.0F));
    }
    return 6 * std::sqrt(squares / 12) * (std::max(high, 0.0F) - std::min(low, 0.0F)) / 255;
  }

  // An output that has no codes is held to 8 bits of its own range.
  [[nodiscard]] std::optional<std::string> problem_in(const Layer& layer, const Values& values,
                                                      std::size_t job) const {
    const std::vector<float> expected = on_wire(layer.output, values);
    std::vector<float> actual = answer(job, 0, expected.size());
    const std::optional<graph::Grid>& grid = export_.wires[layer.output].grid;
    for (float& code : actual) code = grid ? within(code, *grid) : code;
    float top = 0;
    for (const float value : expected)
      top = std::isfinite(value) ? std::max(top, std::abs(value)) : top;
    const float step = grid ? 1 : top / 127;
    const float allowed = grid && grid->wide ? 2 : 1;
    const float slack = dynamic_slack(layer, values) / (grid ? grid->quant.scale : 1);
    std::size_t wrong = 0;
    std::size_t first = 0;
    for (std::size_t i = expected.size(); i-- > 0;) {
      if (actual[i] == expected[i] || std::abs(actual[i] - expected[i]) <= allowed * step + slack ||
          (std::isnan(actual[i]) && std::isnan(expected[i])))
        continue;
      ++wrong;
      first = i;
    }
    if (wrong == 0) return std::nullopt;
    return fmt::format(
        "{} of {} outputs are more than {} from the oracle's; output {} is {}, and should be {}",
        wrong, expected.size(), allowed == 1 ? "one code" : "two codes", first, actual[first],
        expected[first]);
  }

  // Runs it again on the lower half of the codes, where no pair of products passes 16 bits.
  std::string cause_in(const Layer& layer, Values values) {
    const graph::Node& last = **layer.nodes.rbegin();
    const std::optional<graph::Grid>& grid = export_.wires[last.inputs.front()].grid;
    if (last.op != graph::Op::kMatrix || !grid || grid->wide) return "";
    for (float& value : values[last.inputs.front()])
      value = value_of(std::floor((code_of(value, *grid) + 128) / 2) - 128, *grid);
    evaluate(oracle_, last, values);
    round(last.output, values[last.output]);
    run({job_for(layer, values)});
    return problem_in(layer, values, 0) ? ""
                                        : "; it is right on codes of half the size, so pairs of "
                                          "products saturate at 16 bits";
  }

  void check_whole(const graph::Tensors& inputs, const Values& values, Json& figures,
                   Result& result) const {
    graph::Component floats = oracle_;
    for (graph::Value& value : floats.values) {
      if (value.is_quantised()) decode_weights(value);
    }
    const Values unrounded = run_oracle(floats, inputs, false);
    Comparison own;
    Comparison theirs;
    for (std::size_t i = 0; const graph::Port& port : component_.outputs) {
      const std::size_t number = i++;
      if (values[port.value].empty()) continue;
      const std::vector<float> expected = in_layout(port.value, values[port.value], port.nhwc);
      own.add_rows(unrounded[port.value], values[port.value], expected.size(), context_.pool);
      theirs.add_rows(expected, answer(layers_.size(), number, expected.size()), expected.size(),
                      context_.pool);
    }
    const double snr = theirs.value(Metric::kSnr);
    const double least = std::min(kLeastSnr, own.value(Metric::kSnr) - kRoundingSlack);
    put_figure(figures, "snr", snr);
    put_figure(figures, "least_snr", least);
    result.count("whole models");
    if (!(snr >= least))
      result.fail(component_.name + ", the whole model",
                  fmt::format("its SNR is {:.1f} dB, under {:.1f}", snr, least));
    result.summary += fmt::format("{}{}: {} layers within their bounds on {}, and {:.1f} dB in all",
                                  result.summary.empty() ? "" : "; ", component_.name,
                                  layers_.size(), context_.options.runtime, snr);
  }

  const GraphContext& context_;
  const graph::Component& component_;
  graph::OnnxExport export_;
  graph::Component oracle_;
  TempFolder folder_;
  std::vector<Layer> layers_;
  std::size_t files_ = 0;
};

}  // namespace

void deploy_gate(const GraphContext& context, Result& result) {
  if (context.options.runtime.empty()) {
    result.summary = "it needs --runtime";
    return;
  }
  for (const graph::Component& component : context.model.components)
    Deployment(context, component).check(result);
}

}  // namespace plangate::gates
