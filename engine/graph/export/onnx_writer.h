// SPDX-License-Identifier: Apache-2.0
// Builds an ONNX model, one node at a time.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "engine/graph/import/builder.h"

namespace plangate::graph {

class OnnxWriter {
 public:
  using Attributes = std::map<std::string, std::variant<std::int64_t, float, Ints>>;
  enum class Use { kInput, kOutput, kInner };

  explicit OnnxWriter(const std::string& name);
  OnnxWriter(const OnnxWriter&) = delete;
  OnnxWriter& operator=(const OnnxWriter&) = delete;
  ~OnnxWriter();

  // What is made from now on is called STEM/WHAT. Each call gives the name of its tensor.
  void at(std::string stem) { stem_ = std::move(stem); }
  std::string node(const std::string& op, const std::vector<std::string>& inputs,
                   const Attributes& attributes = {}, const std::string& exact_name = "");
  std::string cast(const std::string& x, Type to);
  std::string constant(const std::string& what, Type type, const Shape& shape, Bytes bytes);
  std::string integers(const Ints& values) {
    return constant("integers", "I64", {values.size()}, bytes_of(values));
  }
  void declare(Use use, const std::string& tensor, Type type, const Shape& shape);

  // Refuses a model that protobuf cannot hold.
  [[nodiscard]] std::string bytes() const;

 private:
  struct Model;
  std::string fresh(const std::string& what);

  std::unique_ptr<Model> model_;
  std::string stem_;
  std::map<std::string, std::size_t> uses_;
};

}  // namespace plangate::graph
