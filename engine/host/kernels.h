// SPDX-License-Identifier: Apache-2.0
// The host's float math, compiled once for each instruction set. Every table gives the same bits.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "engine/base/isa.h"
#include "engine/container/format.h"
#include "engine/contract/ops.h"

namespace plangate {

// One block of positions of one key/value head, against some of its queries.
struct AttentionBlock {
  const float* const* queries;
  // Each query sees the block's positions from `first_seen` up to `visible`: at least one.
  const std::uint32_t* first_seen;
  const std::uint32_t* visible;
  std::size_t count;
  std::size_t dim;
  std::size_t element_bytes;  // The cache is int8, f16 or f32.
  const void* keys;
  const void* values;
  float*
      partials;  // [count][dim + 2]: the weighted sum of values, the top score, the weights' sum.
};

// One token through one DeltaNet head.
struct DeltaStep {
  const float* from;  // The state [key_dim][value_dim], which may be the same memory as `to`.
  float* to;
  std::size_t key_dim;
  std::size_t value_dim;
  const float* query;
  const float* key;
  const float* value;
  float alpha;
  float beta;
  float* out;
};

// Activation rows times one panel of a float matrix.
struct FloatPanel {
  Kind kind;
  const std::uint8_t* weights;
  std::size_t cols;
  const float* x;
  std::size_t rows;
  float* out;
  std::size_t out_stride;
  std::size_t outputs;  // At most 32.
};

// Finite activations, at one scale, as one plane with a zero point or as two without.
struct PlaneCodes {
  const float* x;
  std::size_t count;
  float inverse;  // Of the scale.
  std::int32_t zero;
  std::int8_t* high;
  std::int8_t* low;  // Null for one plane.
};

// A row of outputs, from its planes' exact sums.
struct PlaneSums {
  const std::int64_t* high;
  const std::int64_t* low;      // Null for one plane.
  const std::int64_t* offsets;  // What a zero point added, or null.
  const std::int8_t* exponents;
  float scale;
  float* out;
  std::size_t count;
};

struct Routing {
  std::size_t experts;
  std::size_t active;
  bool normalise;
};

// An output may be the same memory as an input of its size.
struct HostKernels {
  void (*rms_norm)(const float* x, const float* weight, float epsilon, float* out, std::size_t n);
  void (*layer_norm)(const float* x, const float* weight, const float* bias, float epsilon,
                     float* out, std::size_t n);
  // Writes n codes and zeros up to a multiple of 32, and gives the row's scale.
  float (*quantize)(const float* x, std::size_t n, std::int8_t* codes, std::int32_t* multipliers);
  void (*add)(const float* x, const float* y, float* out, std::size_t n);
  void (*relu)(const float* x, float* out, std::size_t n);
  // A NaN in either gives NaN.
  void (*maximum)(const float* x, const float* y, float* out, std::size_t n);
  void (*silu_gate)(const float* gate, const float* x, float* out, std::size_t n);
  void (*sigmoid_gate)(const float* gate, const float* x, float* out, std::size_t n);
  // Times x, unless that is null.
  void (*activate)(Nonlinearity kind, const float* gate, const float* x, float* out, std::size_t n);
  void (*scale)(const float* x, float gain, float* out, std::size_t n);
  void (*exponentials)(const float* x, float* out, std::size_t n);
  // Rotates the pairs (x[i], x[i + pairs]).
  void (*rope)(float* x, const float* cosines, const float* sines, std::size_t pairs);
  std::uint32_t (*argmax)(const float* x, std::size_t n);
  void (*float_panel)(const FloatPanel& job);
  // The normalised transform of each run of `block`, in place.
  void (*hadamard)(float* x, std::size_t n, std::size_t block);
  void (*multiply)(const float* x, const float* y, float* out, std::size_t n);
  // The experts that a row of logits chooses, in ascending order, and their weights. `scratch`
  // holds as many floats as there are experts.
  void (*route)(const float* logits, const Routing& rule, float* scratch, std::uint32_t* chosen,
                float* weights);
  // sum += weight * x, fused.
  void (*accumulate)(float weight, const float* x, float* sum, std::size_t n);

  // NaN if any element is.
  float (*largest_magnitude)(const float* x, std::size_t n);
  void (*to_planes)(const PlaneCodes& job);
  void (*from_planes)(const PlaneSums& job);

  void (*to_halves)(const float* x, std::uint16_t* out, std::size_t n);
  // One head for an int8 cache: n codes, and then the two bytes of their scale.
  void (*to_int8)(const float* x, std::int8_t* out, std::size_t n);
  void (*attend)(const AttentionBlock& block);
  // Folds the next block's partial into the running one.
  void (*merge_partials)(float* running, const float* next, std::size_t dim);
  void (*finish_partial)(const float* partial, float* out, std::size_t dim);

  // inputs[tap] and weights[tap * stride] are n channels each. Ends with SiLU.
  void (*convolve)(const float* const* inputs, const float* weights, std::size_t stride,
                   std::size_t taps, float* out, std::size_t n);
  void (*l2_normalise)(float* x, float gain, std::size_t n);
  void (*delta_gates)(const float* decay_in, const float* beta_in, const float* rate,
                      const float* bias, float* alpha, float* beta, std::size_t n);
  void (*delta_step)(const DeltaStep& step);
};

// Requires an available instruction set.
[[nodiscard]] const HostKernels& host_kernels(Isa isa);

// The cosines and sines of one position, times `gain`.
void rope_angles(std::size_t position, std::span<const float> frequencies, float gain,
                 float* cosines, float* sines);

}  // namespace plangate
