// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/export/onnx_writer.h"

#include <fmt/core.h>

#include <limits>

#include "engine/graph/import/onnx.h"
#include "engine/graph/import/onnx_proto.h"

namespace plangate::graph {
namespace {

// The first to have 16-bit codes and scales by block.
constexpr std::int64_t kOpset = 21;
constexpr std::int64_t kIrVersion = 10;

std::int32_t onnx_code(Type type) {
  std::int32_t code = 1;
  while (onnx_type_name(code) != type) ++code;
  return code;
}

}  // namespace

struct OnnxWriter::Model {
  onnx::ModelProto proto;
  onnx::GraphProto& graph = *proto.mutable_graph();
};

OnnxWriter::OnnxWriter(const std::string& name) : model_(std::make_unique<Model>()) {
  model_->proto.set_ir_version(kIrVersion);
  model_->proto.set_producer_name("plangate");
  model_->proto.add_opset_import()->set_version(kOpset);
  model_->graph.set_name(name);
}

OnnxWriter::~OnnxWriter() = default;

std::string OnnxWriter::fresh(const std::string& what) {
  const std::string name = stem_ + "/" + what;
  const std::size_t earlier = uses_[name]++;
  return earlier == 0 ? name : fmt::format("{}.{}", name, earlier);
}

std::string OnnxWriter::node(const std::string& op, const std::vector<std::string>& inputs,
                             const Attributes& attributes, const std::string& exact_name) {
  onnx::NodeProto& node = *model_->graph.add_node();
  node.set_op_type(op);
  node.set_name(fresh(op));
  node.add_output(exact_name.empty() ? node.name() : exact_name);
  for (const std::string& input : inputs) node.add_input(input);
  for (const auto& [name, value] : attributes) {
    onnx::AttributeProto& own = *node.add_attribute();
    own.set_name(name);
    if (const auto* list = std::get_if<Ints>(&value)) {
      own.set_type(onnx::AttributeProto::INTS);
      for (const std::int64_t each : *list) own.add_ints(each);
    } else if (const auto* number = std::get_if<float>(&value)) {
      own.set_type(onnx::AttributeProto::FLOAT);
      own.set_f(*number);
    } else {
      own.set_type(onnx::AttributeProto::INT);
      own.set_i(std::get<std::int64_t>(value));
    }
  }
  return node.output(0);
}

std::string OnnxWriter::cast(const std::string& x, Type to) {
  return node("Cast", {x}, {{"to", std::int64_t{onnx_code(to)}}});
}

std::string OnnxWriter::constant(const std::string& what, Type type, const Shape& shape,
                                 Bytes bytes) {
  onnx::TensorProto& tensor = *model_->graph.add_initializer();
  tensor.set_name(fresh(what));
  tensor.set_data_type(onnx_code(type));
  for (const std::size_t extent : shape) tensor.add_dims(static_cast<std::int64_t>(extent));
  tensor.set_raw_data(std::string(text_of(bytes)));
  return tensor.name();
}

void OnnxWriter::declare(Use use, const std::string& tensor, Type type, const Shape& shape) {
  onnx::GraphProto& graph = model_->graph;
  onnx::ValueInfoProto& info = use == Use::kInput    ? *graph.add_input()
                               : use == Use::kOutput ? *graph.add_output()
                                                     : *graph.add_value_info();
  info.set_name(tensor);
  auto& own = *info.mutable_type()->mutable_tensor_type();
  own.set_elem_type(onnx_code(type));
  auto& extents = *own.mutable_shape();
  for (const std::size_t extent : shape)
    extents.add_dim()->set_dim_value(static_cast<std::int64_t>(extent));
}

std::string OnnxWriter::bytes() const {
  constexpr std::size_t kMostBytes = std::numeric_limits<int>::max();
  if (const std::size_t size = model_->proto.ByteSizeLong(); size > kMostBytes)
    refuse(Reason::kFileTooLarge,
           fmt::format("the export has {} bytes, and an ONNX file's limit is {}", size, kMostBytes),
           "quantise the graph, or split it into components");
  return model_->proto.SerializeAsString();
}

}  // namespace plangate::graph
