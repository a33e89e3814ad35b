// SPDX-License-Identifier: Apache-2.0
// ONNX's protobuf: tensors, attributes, and the order of its nodes.
#include "engine/graph/import/onnx.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "engine/graph/import/onnx_proto.h"
#include "engine/graph/import/open.h"
#include "engine/graph/import/small_types.h"

namespace plangate::graph {
namespace {

constexpr std::int64_t kOldestOpset = 7;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

std::string operator_of(const onnx::NodeProto& node) {
  return is_standard(node.domain()) ? node.op_type() : node.domain() + "." + node.op_type();
}

// Each after the makers of its inputs, and otherwise as listed. Those on a cycle come last.
std::vector<const onnx::NodeProto*> in_running_order(const onnx::GraphProto& graph) {
  std::set<std::string> made;
  for (const onnx::NodeProto& node : graph.node())
    made.insert(node.output().begin(), node.output().end());
  std::multimap<std::string, int> readers;
  std::vector<std::size_t> awaited(graph.node_size());
  std::set<int> ready;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : graph.node(i).input()) {
      if (name.empty() || !made.contains(name)) continue;
      readers.emplace(name, i);
      ++awaited[i];
    }
    if (awaited[i] == 0) ready.insert(i);
  }
  std::vector<const onnx::NodeProto*> order;
  while (!ready.empty()) {
    order.push_back(&graph.node(ready.extract(ready.begin()).value()));
    for (const std::string& name : order.back()->output()) {
      while (const auto reader = readers.extract(name)) {
        if (--awaited[reader.mapped()] == 0) ready.insert(reader.mapped());
      }
    }
  }
  for (int i = 0; i < graph.node_size(); ++i) {
    if (awaited[i] != 0) order.push_back(&graph.node(i));
  }
  return order;
}

class OnnxReader {
 public:
  OnnxReader(const onnx::ModelProto& model, const Path& path, const std::string& name, Sizes sizes,
             std::set<std::string>& open_axes)
      : graph_(model.graph()),
        path_(path),
        name_(name),
        sizes_(std::move(sizes)),
        open_axes_(open_axes),
        b_(name, path) {
    for (const onnx::OperatorSetIdProto& set : model.opset_import())
      opset_ = is_standard(set.domain()) ? set.version() : opset_;
    if (opset_ < kOldestOpset)
      refuse(Reason::kVersionUnsupported,
             fmt::format("{} has opset {}; this build reads {} and later", path.string(), opset_,
                         kOldestOpset),
             "convert it with onnx.version_converter");
  }

  Component read() {
    for (const onnx::TensorProto& initializer : graph_.initializer()) {
      b_.at(initializer.name(), "an initialiser");
      bound_[initializer.name()] = {tensor(initializer), onnx_type_name(initializer.data_type())};
    }
    Obstacles found;
    for (const onnx::NodeProto& node : graph_.node()) {
      if (!onnx_operator_table().contains(operator_of(node)))
        found.operators.insert(operator_of(node));
    }
    const auto inputs = find_inputs(found);
    found.refuse_if_any(path_.string());
    for (const auto& [input, extents] : inputs) {
      b_.at(input->name(), "an input");
      const Type type = onnx_type_name(input->type().tensor_type().elem_type());
      b_.support(type != "?", "that is no tensor of numbers");
      bound_[input->name()] = {b_.input(input->name(), b_.shape_from(extents), !is_float(type)),
                               type};
    }
    for (const onnx::NodeProto* node : in_running_order(graph_)) call(*node);
    for (const onnx::ValueInfoProto& output : graph_.output()) {
      b_.at(output.name(), "an output");
      b_.output(output.name(), find(output.name()).first);
    }
    return b_.finish();
  }

 private:
  [[nodiscard]] const Shape* given_for(const std::string& input, bool is_first) const {
    for (const std::string& name : names_for_input(name_, input, is_first)) {
      if (sizes_.given.contains(name)) return &sizes_.given.at(name);
    }
    return nullptr;
  }

  // An axis that was fixed by name keeps its size, so an input that differs is refused when read.
  Ints extents_of(const onnx::ValueInfoProto& input, const Shape* given, Obstacles& found) {
    const auto& type = input.type().tensor_type();
    if (!type.has_shape() && given != nullptr) return {given->begin(), given->end()};
    if (!type.has_shape() && input.type().has_tensor_type())
      found.dynamic_shapes.insert(input.name());
    Ints extents;
    for (const auto& dimension : type.shape().dim()) {
      const std::size_t i = extents.size();
      extents.push_back(dimension.dim_value());
      if (dimension.has_dim_value() && dimension.dim_value() >= 0) continue;
      const std::string axis = dimension.dim_param().empty() ? fmt::format("{}:{}", input.name(), i)
                                                             : dimension.dim_param();
      open_axes_.insert(axis);
      if (given != nullptr && i < given->size()) sizes_.axes.emplace(axis, (*given)[i]);
      if (sizes_.axes.contains(axis)) {
        extents.back() = static_cast<std::int64_t>(sizes_.axes.at(axis));
      } else {
        found.dynamic_shapes.insert(fmt::format("{} ({})", input.name(), axis));
        found.axes.insert(axis);
      }
    }
    return extents;
  }

  // Those with no initialiser come first. One that has one is an input only if it will be given.
  std::vector<std::pair<const onnx::ValueInfoProto*, Ints>> find_inputs(Obstacles& found) {
    std::vector<std::pair<const onnx::ValueInfoProto*, Ints>> inputs;
    for (const bool has_default : {false, true}) {
      for (const onnx::ValueInfoProto& input : graph_.input()) {
        const Shape* given = given_for(input.name(), inputs.empty() && !has_default);
        if (bound_.contains(input.name()) == has_default && (!has_default || given != nullptr))
          inputs.emplace_back(&input, extents_of(input, given, found));
      }
    }
    return inputs;
  }

  [[nodiscard]] const std::pair<Ref, Type>& find(const std::string& name) const {
    b_.support(!unmade_.contains(name),
               fmt::format("that reads {}, a later output of its node,", name));
    b_.require(bound_.contains(name), name + " is used before it is made");
    return bound_.at(name);
  }

  [[nodiscard]] std::string external(const onnx::TensorProto& given, std::size_t size) const {
    std::map<std::string, std::string> keys;
    for (const auto& entry : given.external_data()) keys[entry.key()] = entry.value();
    const Path location = Path(keys["location"]).lexically_normal();
    b_.require(!location.empty() && location.is_relative() && *location.begin() != "..",
               "its data is outside the model's folder");
    std::size_t offset = 0;
    const std::string& text = keys["offset"];
    b_.require(text.empty() || std::from_chars(text.data(), text.data() + text.size(), offset).ec ==
                                   std::errc(),
               "its data has no offset");
    return std::string(
        text_of(MappedFile(path_.parent_path() / location).slice(offset, size, given.name())));
  }

  Ref tensor(const onnx::TensorProto& given) {
    const Shape shape = b_.shape_from({given.dims().begin(), given.dims().end()});
    const Type type = onnx_type_name(given.data_type());
    b_.support(type != "?", fmt::format("of type {}", given.data_type()));
    b_.require(elements(shape) <= kMaxElements, "it is too large");
    const SmallType* small = small_type(type);
    const std::size_t size = small != nullptr ? 1 : element_size(type, path_.string());
    const std::size_t in_a_byte = small != nullptr ? 8 / small->bits : 1;
    std::string bytes = given.data_location() == onnx::TensorProto::EXTERNAL
                            ? external(given, ceil_div(elements(shape), in_a_byte) * size)
                            : given.raw_data();
    // A narrow element is the low bytes of its field.
    const auto append = [&](const auto& list) {
      for (const auto& value : list)
        bytes += text_of(bytes_of(std::span(&value, 1))).substr(0, size);
    };
    append(given.float_data());
    append(given.double_data());
    append(given.int32_data());
    append(given.int64_data());
    append(given.uint64_data());
    return small != nullptr ? b_.constant(shape, small->unpack(bytes_of(bytes), elements(shape)),
                                          !is_float(type))
                            : b_.stored(shape, type, bytes_of(bytes));
  }

  OnnxCall::Attribute attribute(const onnx::AttributeProto& given) {
    constexpr std::int64_t kFar = std::int64_t{1} << 40;
    OnnxCall::Attribute result{{given.ints().begin(), given.ints().end()},
                               {given.floats().begin(), given.floats().end()},
                               given.s()};
    if (given.type() == onnx::AttributeProto::INT) result.integers = {given.i()};
    if (given.type() == onnx::AttributeProto::FLOAT) result.numbers = {given.f()};
    if (given.has_t()) result.tensor = tensor(given.t());
    result.type = onnx_type_name(given.t().data_type());
    result.exact = result.integers;
    for (std::int64_t& value : result.integers) value = std::clamp(value, -kFar, kFar);
    return result;
  }

  void call(const onnx::NodeProto& node) {
    b_.at(node.output_size() > 0 ? node.output(0) : node.name(), node.op_type());
    b_.require(node.output_size() > 0, "it has no output");
    OnnxCall arguments{b_, opset_, static_cast<std::size_t>(node.output_size())};
    for (const std::string& name : node.input()) {
      arguments.inputs.push_back(name.empty() ? std::nullopt : Builder::Optional(find(name).first));
      arguments.types.push_back(name.empty() ? "?" : find(name).second);
    }
    for (const onnx::AttributeProto& each : node.attribute())
      arguments.attributes[each.name()] = attribute(each);
    arguments.gives = {arguments.types.empty() ? "?" : arguments.type()};
    const std::vector<Ref> made = onnx_operator_table().at(operator_of(node))(arguments);
    arguments.gives.resize(made.size(), arguments.gives.front());
    for (std::size_t i = 0; const std::string& name : node.output()) {
      if (i < made.size()) {
        bound_[name] = {made[i], arguments.gives[i]};
        ++i;
      } else {
        unmade_.insert(name);
      }
    }
  }

  const onnx::GraphProto& graph_;
  const Path& path_;
  std::string name_;
  Sizes sizes_;
  std::set<std::string>& open_axes_;
  Builder b_;
  std::int64_t opset_ = 0;
  std::map<std::string, std::pair<Ref, Type>> bound_;
  std::set<std::string> unmade_;
};

}  // namespace

Component read_onnx(Bytes file, const Path& path, const std::string& name, const Sizes& sizes,
                    std::set<std::string>& open_axes) {
  constexpr std::size_t kMostBytes = std::numeric_limits<int>::max();  // Protobuf's own limit.
  // Every exporter starts with the IR version, which is field 1.
  if (file.size() > kMostBytes && (file[0] == 0x08 || path.extension() == ".onnx"))
    refuse(Reason::kFileTooLarge,
           fmt::format("{} has {} bytes, and an ONNX file's limit is {}", path.string(),
                       file.size(), kMostBytes),
           "save it with its weights as external data");
  onnx::ModelProto model;
  if (file.size() > kMostBytes ||
      !model.ParseFromArray(file.data(), static_cast<int>(file.size())) || !model.has_graph())
    refuse(Reason::kFormatUnknown,
           fmt::format("{} is neither a whole ONNX model nor a .pt2 archive", path.string()),
           "export the model again; `plangate run` takes language models");
  return OnnxReader(model, path, name, sizes, open_axes).read();
}

std::vector<std::string> onnx_operators() {
  return collect(onnx_operator_table(), [](const auto& entry) { return entry.first; });
}

}  // namespace plangate::graph
