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

// From the code of a TensorProto's type. One that is unknown is "?".
[[nodiscard]] Type onnx_type_name(std::int64_t type);

struct OnnxCall {
  struct Attribute {
    Ints integers;
    std::vector<float> numbers;
    std::string text;
    std::optional<Ref> tensor;
    Type type;   // The tensor's.
    Ints exact;  // The integers, before they were limited to 2^40.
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
  [[nodiscard]] std::string text(const std::string& name, const char* absent = "") const {
    return has(name) ? attributes.at(name).text : absent;
  }
  // From the attribute, or from the input that later opsets have in its place.
  [[nodiscard]] Ints integers(const std::string& name, std::size_t input = ~std::size_t{0}) const;

  [[nodiscard]] Type type(std::size_t input = 0) const { return types.at(input); }
  [[nodiscard]] Ref as(Type type, const Ref& result) const {
    gives = {type};
    return result;
  }

  Builder& b;
  std::int64_t opset;
  std::size_t outputs;
  std::vector<Builder::Optional> inputs;
  std::vector<Type> types;  // Of the inputs.
  std::map<std::string, Attribute> attributes;
  // Of the outputs. An operator sets them, unless they are its first input's.
  mutable std::vector<Type> gives;
};

// Gives its outputs, or as many of the first ones as are supported.
using OnnxOperator = std::function<std::vector<Ref>(const OnnxCall&)>;
[[nodiscard]] const std::map<std::string, OnnxOperator>& onnx_operator_table();

// The table's parts. An operator of another domain is called DOMAIN.NAME.
struct OnnxTable {
  void add(const std::string& name, const std::function<Ref(const OnnxCall&)>& lower) {
    operators[name] = [lower](const OnnxCall& c) { return std::vector{lower(c)}; };
  }
  std::map<std::string, OnnxOperator> operators;
};
void add_onnx_layers(OnnxTable& t);
void add_onnx_quantised(OnnxTable& t);

}  // namespace plangate::graph
