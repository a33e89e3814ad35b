// SPDX-License-Identifier: Apache-2.0
#include "gates/audit/spec.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cmath>

#include "engine/base/numbers.h"
#include "gates/audit/blocks.h"

namespace plangate::gates::audit {
namespace {

std::string canonical_type(std::string_view name) {
  std::string lower(name);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (lower == "f32" || lower == "f16") return "float" + lower.substr(1);
  return lower == "bf16" ? "bfloat16" : lower;
}

bool is_storable(Number number) { return number != Number::kTf32 && number != Number::kInt32; }

}  // namespace

FloatType float_type(Number number) {
  switch (number) {
    case Number::kFloat16:
      return {11, 0x1p-14, 65504};
    case Number::kBfloat16:
      return {8};
    case Number::kTf32:
      return {11};
    case Number::kInt8:
      return {8, 1, 128};
    case Number::kInt32:
      return {31, 1, 0x1p31 - 1};
    default:
      return {};
  }
}

float rounded_to(Number number, double value) {
  const auto single = static_cast<float>(value);
  if (std::isnan(single)) return single;
  if (number == Number::kFloat16) return from_f16(to_f16(single));
  if (number == Number::kBfloat16) return from_bf16(to_bf16(single));
  return number == Number::kInt8 ? std::nearbyint(single) : single;
}

std::string Spec::label() const {
  return fmt::format("{} {}{}", name_of(op), type, pairs ? " in pairs" : "");
}

Arithmetic Spec::arithmetic() const {
  FloatType working;
  for (const Number each : {inputs, output, sums}) {
    const FloatType own = float_type(each);
    working = {std::min(working.bits, own.bits), std::max(working.least, own.least),
               std::min(working.most, own.most)};
  }
  return {working, float_type(sums)};
}

std::string parse_type(std::string_view name) {
  std::string type = canonical_type(name);
  const auto number = parse_enum<Number>(type);
  if (number ? !is_storable(*number) : find_blocks(type) == nullptr)
    refuse(Reason::kUsage, fmt::format("the audit has no type \"{}\"", name),
           "use float32, float16, bfloat16, int8, or one of " + join(block_names()));
  return type;
}

Number parse_float_type(std::string_view what, std::string_view name) {
  const auto number = parse_enum<Number>(canonical_type(name));
  if (!number || number == Number::kInt8 || number == Number::kInt32 ||
      (number == Number::kTf32 && !what.ends_with("inputs")))
    refuse(Reason::kUsage, fmt::format("{} cannot be \"{}\"", what, name),
           "use float32, float16 or bfloat16; inputs may also be tf32");
  return *number;
}

std::optional<Spec> spec_for(Op op, const std::string& type, const Declared& declared,
                             bool as_in_ggml) {
  const std::optional<Number> number = parse_enum<Number>(type);
  if (op != Op::kMatmul && (!number || number == Number::kInt8)) return std::nullopt;
  if (number == Number::kInt8) {
    if (as_in_ggml) return std::nullopt;
    return Spec{op, type, Number::kInt8, Number::kInt8, Number::kInt32, Number::kInt32};
  }
  if (as_in_ggml && op != Op::kMatmul && op != Op::kAttention && number != Number::kFloat32)
    return std::nullopt;
  const Number dtype = as_in_ggml ? Number::kFloat32 : number.value_or(Number::kFloat32);
  // ggml's attention on the CPU sums f16 values in f16, whatever precision is asked for.
  const bool narrow_sums = as_in_ggml && op == Op::kAttention && number == Number::kFloat16;
  return Spec{.op = op,
              .type = type,
              .dtype = dtype,
              .inputs = declared.inputs.value_or(number.value_or(Number::kFloat16)),
              .sums = declared.sums.value_or(narrow_sums ? Number::kFloat16 : dtype),
              .output = declared.output.value_or(dtype),
              .pairs = op == Op::kRope && declared.pairs};
}

Json to_json(const Spec& spec) {
  return Json::object({{"op", spec.op},
                       {"type", spec.type},
                       {"dtype", spec.dtype},
                       {"inputs", spec.inputs},
                       {"sums", spec.sums},
                       {"output", spec.output},
                       {"pairs", spec.pairs}});
}

Spec read_spec(const Field& json) {
  Spec spec{json.at("op").choice<Op>(),        json.at("type").string(),
            json.at("dtype").choice<Number>(), json.at("inputs").choice<Number>(),
            json.at("sums").choice<Number>(),  json.at("output").choice<Number>(),
            json.at("pairs").boolean()};
  if (spec.has_blocks() && (spec.op != Op::kMatmul || find_blocks(spec.type) == nullptr))
    json.at("type").reject("a type of that op");
  return spec;
}

}  // namespace plangate::gates::audit
