// SPDX-License-Identifier: Apache-2.0
// Runs the plan's launches: matrices times the rows in hand.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <vector>

#include "engine/runtime/runtime.h"

namespace plangate {

// The matrices of one role of one layer, which all read the same input.
struct Projection {
  struct Launch {
    OpKind op;
    std::vector<std::size_t> matrices;  // Indices into the list below.
  };

  Projection(const Runtime& runtime, int layer, Role of_role,
             std::optional<std::size_t> expert = std::nullopt);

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
  // The same in three steps, so that several projections of one role can share a submission.
  void queue(const Projection& projection, const float* x, std::initializer_list<float*> outs);
  void submit(Role role);
  // Drops what a pass that ended in a refusal had queued.
  void discard();
  void finish(const Projection& projection, std::initializer_list<float*> outs);

  // Where the target has lm_head and `keep_logits` is false, `logits` stays unwritten.
  void predict(const Weight& head, const float* x, float* logits, bool keep_logits, Token* best);

 private:
  // An input in the form that a target takes.
  struct Codes {
    Scratch<std::int8_t> codes;
    Scratch<std::int32_t> multipliers;
    Scratch<float> scales;
  };

  // A product that the target gives as exact sums, which the host turns into floats.
  struct Sums {
    const Weight* matrix;
    float* out;
    std::size_t rows;
    const float* scales;
    Scratch<std::int64_t> planes;  // [planes][rows][outputs]
  };

  void queue_gemv(const pg_op& input, std::span<const Weight* const> matrices,
                  std::span<float* const> outs);
  // Valid until the next call.
  const float* rotate(Role role, const Weight& matrix, const float* x);
  // Gives a launch on `x` with no matrix yet, whose input lasts until the next submission.
  [[nodiscard]] pg_op quantize(OpKind op, Role role, const Weight& matrix, const float* x);
  void trace_codes(Role role, const Weight& matrix, const pg_gemv& input) const;
  void float_gemv(const Weight& matrix, const float* x, float* out);

  Runtime& runtime_;
  Scratch<float> rotated_;
  std::vector<Codes> inputs_;
  std::size_t inputs_in_use_ = 0;
  std::vector<Sums> sums_;
  std::size_t sums_in_use_ = 0;
  std::vector<pg_op> ops_;
  std::vector<std::size_t> op_bytes_;
};

}  // namespace plangate
