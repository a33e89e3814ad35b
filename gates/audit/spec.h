// SPDX-License-Identifier: Apache-2.0
// What a kernel computes, and the precision that its author declares.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/json.h"
#include "gates/launch/bounds.h"

namespace plangate::gates::audit {

enum class Op { kMatmul, kSoftmax, kRmsNorm, kAttention, kRope };
constexpr auto enum_names(Op /*unused*/) {
  return names("matmul", "softmax", "rms_norm", "attention", "rope");
}

// Each is a gate of the report.
enum class Part { kProbe, kExact, kAccuracy, kStability };
constexpr auto enum_names(Part /*unused*/) {
  return names("probe", "exact", "accuracy", "stability");
}

// What a row's bits may be required not to depend on.
enum class Change { kRuns, kBatch, kThreads };
constexpr auto enum_names(Change /*unused*/) { return names("runs", "batch", "threads"); }

enum class Number { kFloat32, kFloat16, kBfloat16, kTf32, kInt8, kInt32 };
constexpr auto enum_names(Number /*unused*/) {
  return names("float32", "float16", "bfloat16", "tf32", "int8", "int32");
}

[[nodiscard]] FloatType float_type(Number number);
// To the nearest, and ties to even.
[[nodiscard]] float rounded_to(Number number, double value);

struct Spec {
  // "matmul q4_0"
  [[nodiscard]] std::string label() const;
  [[nodiscard]] bool has_blocks() const { return !parse_enum<Number>(type); }
  [[nodiscard]] bool is_integer() const { return dtype == Number::kInt8; }
  [[nodiscard]] Arithmetic arithmetic() const;

  Op op = Op::kMatmul;
  std::string type;                  // Of the weights, or the keys and values: a Number or a block.
  Number dtype = Number::kFloat32;   // Of the other inputs.
  Number inputs = Number::kFloat32;  // What a kernel may round its operands to.
  Number sums = Number::kFloat32;
  Number output = Number::kFloat32;
  bool pairs = false;  // Rope rotates neighbours, and not halves.
};

// Where nothing is declared, the type decides.
struct Declared {
  std::optional<Number> inputs;
  std::optional<Number> sums;
  std::optional<Number> output;
  bool pairs = false;
};

// These take f32, f16 and bf16 too, in any letter case, and refuse what is no such type.
[[nodiscard]] std::string parse_type(std::string_view name);
[[nodiscard]] Number parse_float_type(std::string_view what, std::string_view name);

// Nothing if the op has no such type. ggml keeps activations and results in float32.
[[nodiscard]] std::optional<Spec> spec_for(Op op, const std::string& type, const Declared& declared,
                                           bool as_in_ggml);

[[nodiscard]] Json to_json(const Spec& spec);
[[nodiscard]] Spec read_spec(const Field& json);

}  // namespace plangate::gates::audit
