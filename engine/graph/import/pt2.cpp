// SPDX-License-Identifier: Apache-2.0
// torch.export.save's archive: its weights, its signature, and the order of its nodes.
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/graph/import/aten.h"
#include "engine/graph/import/open.h"
#include "engine/graph/import/zip.h"

namespace plangate::graph {
namespace {

constexpr std::size_t kSchemaMajor = 8;
// Marks, in an inner graph, a name from the graph round it.
const std::string kOuter = "outer ";
// By the archive's own dtype codes.
constexpr auto kScalarTypes = names("?", "U8", "I8", "I16", "I32", "I64", "F16", "F32", "F64",
                                    "C32", "C64", "C128", "BOOL", "BF16");

std::string_view type_of(const Field& meta) {
  const std::size_t code = meta.at("dtype").size();
  return kScalarTypes.at(code < kScalarTypes.size() ? code : 0);
}

Shape sizes_in(const Field& list) {
  Shape sizes;
  for (const Field& size : list.items()) sizes.push_back(size.at("as_int").size(0, kMaxElements));
  return sizes;
}

struct Target {
  explicit Target(const std::string& full) {
    constexpr std::string_view kAten = "torch.ops.aten.";
    shown = full.substr(full.starts_with("torch.ops.") ? 10 : 0);
    wraps = shown == "higher_order.wrap_with_set_grad_enabled" ||
            shown == "higher_order.wrap_with_autocast";
    if (full.starts_with(kAten))
      name = full.substr(kAten.size(), full.find('.', kAten.size()) - kAten.size());
    in_place = name.ends_with('_') && !name.ends_with("__");
    if (in_place) name.pop_back();
  }

  std::string shown;
  std::string name;
  bool in_place;
  bool wraps;  // It only runs the graph that it is given.
};

std::vector<std::string> tensor_names(const Field& argument) {
  std::vector<std::string> all;
  if (const auto one = argument.find("as_tensor")) all.push_back(one->at("name").string());
  const auto several = argument.find("as_tensors");
  for (const Field& each : several ? several->items() : std::vector<Field>())
    all.push_back(each.at("name").string());
  return all;
}

std::vector<std::string> tensor_names_in(const Field& list) {
  std::vector<std::string> all;
  for (const Field& item : list.items())
    std::ranges::copy(tensor_names(item.find("arg").value_or(item)), std::back_inserter(all));
  return all;
}

std::optional<Field> subgraph_of(const Field& node) {
  for (const Field& input : node.at("inputs").items()) {
    if (const auto graph = input.at("arg").find("as_graph")) return graph->at("graph");
  }
  return std::nullopt;
}

void find_obstacles(const Field& graph, Obstacles& found) {
  for (const auto& [name, meta] : graph.at("tensor_values").members()) {
    if (std::ranges::any_of(meta.at("sizes").items(),
                            [](const Field& size) { return !size.find("as_int"); }))
      found.dynamic_shapes.emplace(name);
  }
  for (const Field& node : graph.at("nodes").items()) {
    const Target target(node.at("target").string());
    const std::optional<Field> inner = subgraph_of(node);
    if (inner) find_obstacles(*inner, found);
    const bool of_sizes =
        !found.dynamic_shapes.empty() && tensor_names_in(node.at("outputs")).empty();
    if (!(target.wraps && inner) && !of_sizes && !aten_operators().contains(target.name))
      found.operators.insert(target.shown);
  }
}

// Zero along an axis of one element, where a stride means nothing.
Shape strides_in(const Field& meta) {
  const Shape sizes = sizes_in(meta.at("sizes"));
  Shape strides = sizes_in(meta.at("strides"));
  strides.resize(sizes.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) strides[i] = sizes[i] == 1 ? 0 : strides[i];
  return strides;
}

bool is_contiguous(const Field& meta) {
  const Shape sizes = sizes_in(meta.at("sizes"));
  const Shape strides = strides_in(meta);
  for (std::size_t i = sizes.size(), step = 1; i-- > 0; step *= sizes[i]) {
    if (sizes[i] != 1 && strides[i] != step) return false;
  }
  return true;
}

// Whether PyTorch's result shares its input's memory. Some operators copy only when they must.
bool gives_a_view(std::string_view name, const AtenCall& call, const Field& from, const Field& to) {
  constexpr auto kViews = names(
      "_unsafe_view", "alias", "broadcast_to", "chunk", "detach", "dropout", "expand", "expand_as",
      "feature_dropout", "numpy_T", "permute", "select", "slice", "split", "split_with_sizes",
      "squeeze", "t", "transpose", "unbind", "unflatten", "unsqueeze", "view", "view_as");
  if (name == "reshape" || name == "reshape_as" || name == "flatten")
    return is_contiguous(from) || !is_contiguous(to);
  if (name == "contiguous" || name == "to" || name == "type_as")
    return !call.flag("copy") && type_of(from) == type_of(to) && strides_in(from) == strides_in(to);
  return std::ranges::count(kViews, name) != 0;
}

// Runs one graph's nodes through the builder.
class Scope {
 public:
  Scope(Builder& builder, const Field& graph) : b_(builder), graph_(graph) {
    for (const auto& [name, meta] : graph.at("tensor_values").members()) metas_.emplace(name, meta);
  }

  [[nodiscard]] const Field& meta(const std::string& name) const {
    b_.require(metas_.contains(name), "nothing gives the shape of " + name);
    return metas_.at(name);
  }
  void bind(const std::string& name, const Ref& x, const std::string& shares_with = "") {
    const std::string memory = shares_with.empty() ? name : bound_.at(shares_with).memory;
    bound_[name] = {x, memory};
  }
  [[nodiscard]] Ref find(const std::string& name) const {
    b_.require(bound_.contains(name), name + " is used before it is made");
    b_.support(!bound_.at(name).stale,
               fmt::format("on {}, which was changed in place through a view,", name));
    return bound_.at(name).tensor;
  }

  void run() {
    for (const Field& node : graph_.at("nodes").items()) {
      const Target target(node.at("target").string());
      const std::vector<std::string> outputs = tensor_names_in(node.at("outputs"));
      b_.at(outputs.empty() ? "a node" : outputs.front(), target.shown);
      target.wraps ? inline_graph(node, outputs) : call(node, target, outputs);
    }
  }

 private:
  struct Binding {
    Ref tensor;
    std::string memory;  // The name whose memory it shares in PyTorch.
    bool stale = false;
  };

  void inline_graph(const Field& node, const std::vector<std::string>& outputs) {
    const Field graph = subgraph_of(node).value();
    Scope inner(b_, graph);
    const std::vector<std::string> given = tensor_names_in(node.at("inputs"));
    const std::vector<std::string> taken = tensor_names_in(graph.at("inputs"));
    // The inner graph works on the same memory, so its writes and views reach back out.
    for (std::size_t i = 0; i < taken.size(); ++i)
      inner.bound_[taken[i]] = {find(given.at(i)), kOuter + bound_.at(given[i]).memory};
    for (const auto& [name, binding] : bound_)
      inner.bound_[kOuter + name] = {binding.tensor, kOuter + binding.memory, binding.stale};
    inner.run();
    for (auto& [name, binding] : bound_) {
      const Binding& after = inner.bound_.at(kOuter + name);
      binding = {after.tensor, binding.memory, after.stale};
    }
    const std::vector<std::string> made = tensor_names_in(graph.at("outputs"));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      const Ref tensor = inner.find(made.at(i));
      const std::string& memory = inner.bound_.at(made[i]).memory;
      bound_[outputs[i]] = {tensor, memory.starts_with(kOuter) ? memory.substr(kOuter.size())
                                                               : outputs.front() + "/" + memory};
    }
  }

  void call(const Field& node, const Target& target, const std::vector<std::string>& outputs) {
    if (outputs.empty()) return;
    const std::string_view type = type_of(meta(outputs.front()));
    AtenCall arguments(
        b_, node, [this](const std::string& name) { return find(name); },
        sizes_in(meta(outputs.front()).at("sizes")), type);
    const std::vector<std::string> inputs = tensor_names_in(node.at("inputs"));
    arguments.takes_booleans = std::ranges::any_of(
        inputs, [&](const std::string& name) { return type_of(meta(name)) == "BOOL"; });
    if (!inputs.empty()) arguments.self_type = type_of(meta(inputs.front()));
    const std::vector<Ref> made = aten_operators().at(target.name)(arguments);
    // A result that is written to `out=` lives there, and that argument is the last.
    const std::string home = inputs.empty()         ? ""
                             : arguments.has("out") ? inputs.back()
                                                    : inputs.front();
    const bool writes = target.in_place || arguments.has("out");
    const bool shares =
        bound_.contains(home) &&
        (writes || gives_a_view(target.name, arguments, meta(home), meta(outputs.front())));
    if (writes && shares) overwrite(home, made.at(0));
    for (std::size_t i = 0; i < std::min(made.size(), outputs.size()); ++i) {
      const Shape recorded = sizes_in(meta(outputs[i]).at("sizes"));
      b_.support(b_.shape(made[i]) == recorded,
                 fmt::format("in a form that gives {} and not {}", show(recorded),
                             show(b_.shape(made[i]))));
      b_.value(made[i]).integer = !is_float(type);
      bind(outputs[i], made[i], shares ? home : "");
    }
  }

  // Other names for the very same tensor follow it. Other views of it can no longer be used.
  void overwrite(const std::string& name, const Ref& result) {
    const Binding old = bound_.at(name);
    for (auto& [other, binding] : bound_) {
      if (binding.memory != old.memory) continue;
      binding.stale = binding.stale || binding.tensor != old.tensor;
      binding.tensor = result;
    }
  }

  Builder& b_;
  Field graph_;
  std::map<std::string, Field> metas_;
  std::map<std::string, Binding> bound_;
};

class ProgramReader {
 public:
  ProgramReader(Bytes archive, const std::string& origin, const std::string& name)
      : origin_{origin, Reason::kGraphInvalid, "export the model again"},
        entries_(archive, origin),
        b_(name, origin) {}

  Component read() {
    if (entries_.contains("data/weights/model.pt") ||
        entries_.contains("serialized_exported_program.json") || entries_.contains("data.pkl"))
      refuse_pickle();
    const Json model = json("models/model.json");
    const Field root(model, origin_);
    if (const std::size_t major = root.at("schema_version").at("major").size();
        major != kSchemaMajor)
      refuse(
          Reason::kVersionUnsupported,
          fmt::format("{} has schema {}; this build reads {}", origin_.file, major, kSchemaMajor),
          "export it with PyTorch 2.9 or later");
    b_.at("the archive", "byteorder");
    b_.support(text_of(entry("byteorder")) == "little", "other than little");
    const Field graph = root.at("graph_module").at("graph");
    Obstacles obstacles;
    find_obstacles(graph, obstacles);
    obstacles.refuse_if_any(origin_.file);

    Scope scope(b_, graph);
    const Field signature = root.at("graph_module").at("signature");
    bind_inputs(signature, scope);
    scope.run();
    for (const Field& spec : signature.at("output_specs").items()) {
      // What a run leaves in a buffer or an input is dropped: each starts from what was stored.
      if (!spec.find("user_output")) continue;
      b_.at("the signature", "an output");
      for (const std::string& name : tensor_names(spec.at("user_output").at("arg")))
        b_.output(name, scope.find(name));
    }
    return b_.finish();
  }

 private:
  [[noreturn]] void refuse_pickle() const {
    refuse(Reason::kPickleWeights, origin_.file + " keeps its weights in a pickle",
           "export it with torch.export.save of PyTorch 2.9 or later, with no tensor subclasses");
  }
  // Valid until another entry is read.
  [[nodiscard]] Bytes entry(const std::string& name) {
    if (!entries_.contains(name))
      refuse(Reason::kGraphInvalid, fmt::format("{} has no entry {}", origin_.file, name),
             "give an archive that torch.export.save wrote");
    return entries_.read(name);
  }
  [[nodiscard]] Json json(const std::string& name) {
    return Json::parse(text_of(entry(name)), origin_.file);
  }

  void bind_inputs(const Field& signature, Scope& scope) {
    const Json weights = json("data/weights/model_weights_config.json");
    const Json constants = json("data/constants/model_constants_config.json");
    for (const Field& entry : signature.at("input_specs").items()) {
      for (const auto& [kind, spec] : entry.members()) {
        if (kind == "constant_input") continue;
        if (kind == "user_input") {
          for (const std::string& name : tensor_names(spec.at("arg"))) {
            b_.at(name, "an input");
            scope.bind(name, b_.input(name, sizes_in(scope.meta(name).at("sizes")),
                                      !is_float(type_of(scope.meta(name)))));
          }
          continue;
        }
        const std::string& name = spec.at(std::string(kind) + "_name").string();
        const auto weight = Field(weights, origin_).at("config").find(name);
        b_.at(name, std::string(kind));
        scope.bind(
            spec.at("arg").at("name").string(),
            weight ? stored(*weight, "data/weights/")
                   : stored(Field(constants, origin_).at("config").at(name), "data/constants/"));
      }
    }
  }

  // A file is a storage, of which the tensor is a view.
  Ref stored(const Field& record, const std::string& folder) {
    if (record.boolean_or("use_pickle", false)) refuse_pickle();
    const Field meta = record.at("tensor_meta");
    const Shape shape = sizes_in(meta.at("sizes"));
    const Shape strides = sizes_in(meta.at("strides"));
    const std::size_t offset = meta.at("storage_offset").at("as_int").size(0, kMaxElements);
    const std::string_view type = type_of(meta);
    b_.require(strides.size() == shape.size() && shape.size() <= kMaxRank &&
                   elements(shape) <= kMaxElements,
               "its shape is impossible");
    if (elements(shape) == 0) return b_.constant(shape, {});
    std::size_t reach = 1;
    for (std::size_t i = 0; i < shape.size(); ++i) reach += (shape[i] - 1) * strides[i];
    const Bytes bytes = entry(folder + record.at("path_name").string());
    const std::size_t size = element_size(type, origin_.file);
    b_.require(offset + reach <= bytes.size() / size, "it is larger than its storage");
    const Bytes storage = bytes.subspan(offset * size, reach * size);
    if (std::ranges::equal(strides_of(shape), strides, [](std::int64_t a, std::size_t b) {
          return static_cast<std::size_t>(a) == b;
        }))
      return b_.stored(shape, type, storage);
    std::vector<std::uint8_t> ordered(elements(shape) * size);
    for (std::size_t i = 0; i < elements(shape); ++i) {
      std::size_t at = 0;
      for (std::size_t axis = shape.size(), rest = i; axis-- > 0; rest /= shape[axis])
        at += rest % shape[axis] * strides[axis];
      std::copy_n(&storage[at * size], size, &ordered[i * size]);
    }
    return b_.stored(shape, type, ordered);
  }

  JsonOrigin origin_;
  ZipArchive entries_;
  Builder b_;
};

}  // namespace

Component read_pt2(Bytes archive, const std::string& origin, const std::string& name) {
  return ProgramReader(archive, origin, name).read();
}

std::vector<std::string> pt2_operators() {
  return collect(aten_operators(), [](const auto& entry) { return entry.first; });
}

}  // namespace plangate::graph
