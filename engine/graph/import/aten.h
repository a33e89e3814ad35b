// SPDX-License-Identifier: Apache-2.0
// ATen's operators, as a .pt2 archive calls them.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/import/builder.h"

namespace plangate::graph {

// One node. An argument that is missing, or None, takes the default that is given here.
class AtenCall {
 public:
  using Lookup = std::function<Ref(const std::string& name)>;

  // `result` is the first output's shape, as the exporter recorded it.
  AtenCall(Builder& builder, const Field& node, Lookup lookup, Shape result_shape,
           Type result_type);

  [[nodiscard]] bool has(std::string_view name) const { return arguments_.contains(name); }
  // The first argument, whatever it is called.
  [[nodiscard]] Ref self() const { return tensor(first_); }
  // A number counts as a tensor.
  [[nodiscard]] Ref tensor(std::string_view name) const;
  [[nodiscard]] Builder::Optional optional(std::string_view name) const;
  [[nodiscard]] std::vector<Builder::Optional> tensors(std::string_view name) const;
  [[nodiscard]] double number(std::string_view name, std::optional<double> absent = {}) const;
  [[nodiscard]] std::int64_t integer(std::string_view name,
                                     std::optional<std::int64_t> absent = {}) const;
  [[nodiscard]] Ints integers(std::string_view name) const;
  [[nodiscard]] bool flag(std::string_view name, bool absent = false) const {
    return number(name, absent ? 1 : 0) != 0;
  }
  [[nodiscard]] std::string text(std::string_view name) const;

  Builder& b;
  const Shape result;
  const Type type;  // The first output's.
  const bool gives_integers = !is_float(type);
  const bool gives_booleans = type == "BOOL";
  Type self_type;
  bool takes_booleans = false;  // As any of its tensors.

 private:
  struct Argument {
    std::string_view kind;  // "as_int"
    Field value;
  };
  [[nodiscard]] const Argument& argument(std::string_view name) const;

  Lookup lookup_;
  std::string first_;
  std::map<std::string, Argument, std::less<>> arguments_;
};

// Gives its outputs, or as many of the first ones as are supported.
using AtenOperator = std::function<std::vector<Ref>(const AtenCall&)>;
// By name, with no `aten.`, overload, or mark of working in place.
[[nodiscard]] const std::map<std::string, AtenOperator, std::less<>>& aten_operators();

}  // namespace plangate::graph
