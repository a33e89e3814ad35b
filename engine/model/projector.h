// SPDX-License-Identifier: Apache-2.0
// Runs the plan's launches: matrices times the rows in hand.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include "engine/model/runtime.h"

namespace plangate {

// The matrices of one role of one layer, which all read the same input.
struct Projection {
  struct Launch {
    OpKind op;
    std::vector<std::size_t> matrices;  // Indices into the list below.
  };

  Projection(const Runtime& runtime, int layer, Role of_role);

  Role role;
  std::vector<const Weight*> matrices;
  std::vector<const Weight*> biases;  // Null for none.
  std::vector<Launch> launches;
};

class Projector {
 public:
  explicit Projector(Runtime& runtime) : runtime_(runtime) {}

  // Quantises `x` once, and submits all the target's launches together. outs[i] is for matrices[i].
  void project(const Projection& projection, const float* x, std::initializer_list<float*> outs);
  // Where the target has lm_head and `keep_logits` is false, `logits` stays unwritten.
  void predict(const Weight& head, const float* x, float* logits, bool keep_logits, Token* best);

 private:
  void quantize(Role role, const float* x, std::size_t cols);
  [[nodiscard]] pg_op product(OpKind op, Role role, std::size_t cols) const;
  void float_gemv(const Weight& matrix, const float* x, float* out);

  Runtime& runtime_;
  Scratch<std::int8_t> codes_;
  Scratch<std::int32_t> multipliers_;
  Scratch<float> scales_;
  std::vector<pg_op> ops_;
  std::vector<std::size_t> op_bytes_;
};

}  // namespace plangate
