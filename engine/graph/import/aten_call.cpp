// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/graph/import/aten.h"

namespace plangate::graph {
namespace {

// Python writes the end of an open slice as 2^63 - 1.
std::int64_t limited(const Field& number) {
  constexpr double kFar = 0x1p40;
  return static_cast<std::int64_t>(std::clamp(number.number(), -kFar, kFar));
}

}  // namespace

AtenCall::AtenCall(Builder& builder, const Field& node, Lookup lookup, Shape result_shape,
                   Type result_type)
    : b(builder), result(std::move(result_shape)), type(result_type), lookup_(std::move(lookup)) {
  for (const Field& input : node.at("inputs").items()) {
    const std::string& name = input.at("name").string();
    if (first_.empty()) first_ = name;
    for (const auto& [kind, value] : input.at("arg").members()) {
      if (kind != "as_none") arguments_.emplace(name, Argument{kind, value});
    }
  }
}

const AtenCall::Argument& AtenCall::argument(std::string_view name) const {
  b.require(has(name), fmt::format("it lacks the argument {}", name));
  return arguments_.find(name)->second;
}

Ref AtenCall::tensor(std::string_view name) const {
  const Argument& given = argument(name);
  const auto* whole = given.value.json().get<std::int64_t>();
  if (given.kind == "as_int" && whole != nullptr)
    return b.stored({}, "I64", bytes_of(std::span(whole, 1)));
  return given.kind == "as_tensor" ? lookup_(given.value.at("name").string())
                                   : b.scalar(number(name), given.kind != "as_float");
}

Builder::Optional AtenCall::optional(std::string_view name) const {
  return has(name) ? Builder::Optional(tensor(name)) : std::nullopt;
}

std::vector<Builder::Optional> AtenCall::tensors(std::string_view name) const {
  std::vector<Builder::Optional> all;
  for (const Field& item : argument(name).value.items()) {
    const Field named = item.find("as_tensor").value_or(item);
    all.push_back(item.find("as_none") ? std::nullopt
                                       : Builder::Optional(lookup_(named.at("name").string())));
  }
  return all;
}

double AtenCall::number(std::string_view name, std::optional<double> absent) const {
  if (absent && !has(name)) return *absent;
  const Field& value = argument(name).value;
  if (const bool* truth = value.json().get<bool>()) return *truth ? 1 : 0;
  const std::string* word = value.json().get<std::string>();
  if (word == nullptr || (*word != "NaN" && !word->ends_with("Infinity"))) return value.number();
  return *word == "NaN"
             ? std::numeric_limits<double>::quiet_NaN()
             : (word->starts_with('-') ? -1 : 1) * std::numeric_limits<double>::infinity();
}

std::int64_t AtenCall::integer(std::string_view name, std::optional<std::int64_t> absent) const {
  return absent && !has(name) ? *absent : limited(argument(name).value);
}

Ints AtenCall::integers(std::string_view name) const {
  if (!has(name)) return {};
  const Argument& given = argument(name);
  if (given.kind == "as_int") return {limited(given.value)};
  return collect(given.value.items(), limited);
}

std::string AtenCall::text(std::string_view name) const {
  return has(name) && argument(name).kind == "as_string" ? argument(name).value.string() : "";
}

}  // namespace plangate::graph
