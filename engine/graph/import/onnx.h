// SPDX-License-Identifier: Apache-2.0
// ONNX's operators, apart from the protobuf that carries them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/import/builder.h"

namespace plangate::graph {

// The codes of TensorProto's types.
enum OnnxType { kOnnxUint8 = 2, kOnnxInt8 = 3 };
// As safetensors names it.
[[nodiscard]] std::string_view onnx_type_name(std::int64_t type);

struct OnnxCall {
  struct Attribute {
    Ints integers;
    std::vector<float> numbers;
    std::string text;
    std::optional<Ref> tensor;
  };

  // Refuses one that is absent.
  [[nodiscard]] Ref operator[](std::size_t input) const;
  [[nodiscard]] Builder::Optional optional(std::size_t input) const {
    return input < inputs.size() ? inputs[input] : std::nullopt;
  }
  [[nodiscard]] bool has(const std::string& name) const { return attributes.contains(name); }
  [[nodiscard]] std::int64_t integer(const std::string& name, std::int64_t absent) const {
    return has(name) ? attributes.at(name).integers.at(0) : absent;
  }
  [[nodiscard]] double number(const std::string& name, double absent) const {
    return has(name) ? attributes.at(name).numbers.at(0) : absent;
  }
  [[nodiscard]] std::string text(const std::string& name) const {
    return has(name) ? attributes.at(name).text : "";
  }
  // From the attribute, or from the input that later opsets have in its place.
  [[nodiscard]] Ints integers(const std::string& name, std::size_t input = ~std::size_t{0}) const;

  Builder& b;
  std::int64_t opset;
  std::size_t outputs;
  std::vector<Builder::Optional> inputs;
  std::vector<std::int64_t>
      types;  // Of the inputs that are initialisers or quantised; otherwise 0.
  std::map<std::string, Attribute> attributes;
};

// Gives its outputs, or as many of the first ones as are supported.
using OnnxOperator = std::function<std::vector<Ref>(const OnnxCall&)>;
[[nodiscard]] const std::map<std::string, OnnxOperator>& onnx_operator_table();
// The type of QuantizeLinear's output.
[[nodiscard]] std::int64_t quantized_type(const OnnxCall& call);

}  // namespace plangate::graph
