// SPDX-License-Identifier: Apache-2.0
// ONNX's protobuf: tensors, attributes, and the order of its nodes.
#include "engine/graph/import/onnx.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <set>
#include <utility>

#include "engine/graph/import/onnx_proto.h"
#include "engine/graph/import/open.h"

namespace plangate::graph {
namespace {

constexpr std::int64_t kOldestOpset = 7;

bool is_standard(const std::string& domain) { return domain.empty() || domain == "ai.onnx"; }

bool is_integer(std::int64_t type) {
  return onnx_type_name(type).find('F') == std::string_view::npos;
}

class OnnxReader {
 public:
  OnnxReader(const onnx::ModelProto& model, const Path& path, const std::string& name)
      : graph_(model.graph()), path_(path), b_(name, path) {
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
      bound_[initializer.name()] = {tensor(initializer), initializer.data_type()};
    }
    refuse_obstacles();
    for (const onnx::ValueInfoProto& input : graph_.input()) {
      if (bound_.contains(input.name())) continue;
      b_.at(input.name(), "an input");
      const auto& type = input.type().tensor_type();
      Ints extents;
      for (const auto& dimension : type.shape().dim()) extents.push_back(dimension.dim_value());
      b_.support(onnx_type_name(type.elem_type()) != "?", "that is no tensor of numbers");
      bound_[input.name()] = {
          b_.input(input.name(), b_.shape_from(extents), is_integer(type.elem_type())),
          type.elem_type()};
    }
    for (const onnx::NodeProto& node : graph_.node()) call(node);
    for (const onnx::ValueInfoProto& output : graph_.output()) {
      b_.at(output.name(), "an output");
      b_.output(output.name(), find(output.name()).first);
    }
    return b_.finish();
  }

 private:
  void refuse_obstacles() const {
    Obstacles found;
    for (const onnx::NodeProto& node : graph_.node()) {
      if (!is_standard(node.domain()) || !onnx_operator_table().contains(node.op_type()))
        found.operators.insert(is_standard(node.domain()) ? node.op_type()
                                                          : node.domain() + "." + node.op_type());
    }
    for (const onnx::ValueInfoProto& input : graph_.input()) {
      if (bound_.contains(input.name()) || !input.type().has_tensor_type()) continue;
      if (!input.type().tensor_type().has_shape()) found.dynamic_shapes.insert(input.name());
      for (const auto& dimension : input.type().tensor_type().shape().dim()) {
        if (!dimension.has_dim_value() || dimension.dim_value() < 0)
          found.dynamic_shapes.insert(
              dimension.has_dim_param()
                  ? fmt::format("{} ({})", input.name(), dimension.dim_param())
                  : input.name());
      }
    }
    found.refuse_if_any(path_.string());
  }

  [[nodiscard]] const std::pair<Ref, std::int64_t>& find(const std::string& name) const {
    b_.support(!unmade_.contains(name),
               fmt::format("that reads {}, a later output of its node,", name));
    b_.require(bound_.contains(name), name + " is used before it is made");
    return bound_.at(name);
  }

  [[nodiscard]] std::vector<float> external(const onnx::TensorProto& given, std::string_view type,
                                            std::size_t count) const {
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
    return to_floats(type,
                     MappedFile(path_.parent_path() / location)
                         .slice(offset, count * element_size(type, path_.string()), given.name()),
                     path_.string());
  }

  Ref tensor(const onnx::TensorProto& given) {
    const Shape shape = b_.shape_from({given.dims().begin(), given.dims().end()});
    const std::string_view type = onnx_type_name(given.data_type());
    b_.support(type != "?", fmt::format("of type {}", given.data_type()));
    b_.require(elements(shape) <= kMaxElements, "it is too large");
    std::vector<float> values = given.data_location() == onnx::TensorProto::EXTERNAL
                                    ? external(given, type, elements(shape))
                                    : to_floats(type, bytes_of(given.raw_data()), path_.string());
    const auto append = [&](const auto& list) {
      for (const auto value : list) values.push_back(static_cast<float>(value));
    };
    append(given.float_data());
    append(given.double_data());
    append(given.int64_data());
    append(given.uint64_data());
    for (const std::int32_t value : given.int32_data())
      values.push_back(type == "F16"    ? from_f16(value)
                       : type == "BF16" ? from_bf16(value)
                                        : static_cast<float>(value));
    return b_.constant(shape, std::move(values), is_integer(given.data_type()));
  }

  OnnxCall::Attribute attribute(const onnx::AttributeProto& given) {
    constexpr std::int64_t kFar = std::int64_t{1} << 40;
    OnnxCall::Attribute result{{given.ints().begin(), given.ints().end()},
                               {given.floats().begin(), given.floats().end()},
                               given.s()};
    if (given.type() == onnx::AttributeProto::INT) result.integers = {given.i()};
    if (given.type() == onnx::AttributeProto::FLOAT) result.numbers = {given.f()};
    if (given.has_t()) result.tensor = tensor(given.t());
    for (std::int64_t& value : result.integers) value = std::clamp(value, -kFar, kFar);
    return result;
  }

  void call(const onnx::NodeProto& node) {
    b_.at(node.output_size() > 0 ? node.output(0) : node.name(), node.op_type());
    b_.require(node.output_size() > 0, "it has no output");
    OnnxCall arguments{b_, opset_, static_cast<std::size_t>(node.output_size())};
    for (const std::string& name : node.input()) {
      arguments.inputs.push_back(name.empty() ? std::nullopt : Builder::Optional(find(name).first));
      arguments.types.push_back(name.empty() ? 0 : find(name).second);
    }
    for (const onnx::AttributeProto& each : node.attribute())
      arguments.attributes[each.name()] = attribute(each);
    const std::vector<Ref> made = onnx_operator_table().at(node.op_type())(arguments);
    const std::string& op = node.op_type();
    const std::int64_t type = op == "QuantizeLinear" ? quantized_type(arguments)
                              : op == "Constant"     ? node.attribute(0).t().data_type()
                              : op == "Identity"     ? arguments.types.at(0)
                              : op == "Cast"         ? arguments.integer("to", 0)
                                                     : 0;
    for (std::size_t i = 0; const std::string& name : node.output()) {
      if (i < made.size()) {
        bound_[name] = {made[i++], type};
      } else {
        unmade_.insert(name);
      }
    }
  }

  const onnx::GraphProto& graph_;
  const Path& path_;
  Builder b_;
  std::int64_t opset_ = 0;
  std::map<std::string, std::pair<Ref, std::int64_t>>
      bound_;  // With its type, where that is known.
  std::set<std::string> unmade_;
};

}  // namespace

Component read_onnx(Bytes file, const Path& path, const std::string& name) {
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
  return OnnxReader(model, path, name).read();
}

std::vector<std::string> onnx_operators() {
  return collect(onnx_operator_table(), [](const auto& entry) { return entry.first; });
}

}  // namespace plangate::graph
