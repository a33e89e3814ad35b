// SPDX-License-Identifier: Apache-2.0
// The integer grid that every algorithm rounds to, and their inner loops, which need no libtorch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/container/tiles.h"
#include "gates/experiments/settings.h"

namespace plangate::experiments {

// A matrix as symmetric codes, with a bf16 scale for each span of a row.
struct Rounded {
  std::size_t cols = 0;
  std::size_t span = 0;
  std::vector<std::int8_t> codes;
  std::vector<float> scales;

  [[nodiscard]] std::size_t rows() const { return codes.size() / cols; }
  [[nodiscard]] std::size_t spans() const { return ceil_div(cols, span); }
  void decode(float* out) const;
  void to_code_row(std::size_t row, const Format& format, CodeRow& out) const;
  bool operator==(const Rounded&) const = default;
};

class Grid {
 public:
  explicit Grid(const Tuning& tuning);

  [[nodiscard]] Format format() const;
  [[nodiscard]] std::size_t span(std::size_t cols) const { return group_ == 0 ? cols : group_; }
  // Round to nearest. If there is a `shrink`, each scale is first multiplied by its entry.
  [[nodiscard]] Rounded round(std::span<const float> weights, std::size_t cols,
                              std::span<const float> shrink = {}) const;

  // GPTQ's step for a block of `width` columns: rounds each in turn, and takes its error out of the
  // later ones. `upper` is the block's part of the inverse Hessian's Cholesky factor. Leaves the
  // scaled errors in `weights`.
  void round_with_feedback(std::span<float> weights, std::size_t width, const float* scales,
                           const float* upper, std::int8_t* codes) const;

 private:
  friend class SignDescent;

  [[nodiscard]] float scale_of(std::span<const float> values) const;
  [[nodiscard]] float squared_error(std::span<const float> values, float scale) const;

  Kind kind_;
  std::size_t group_;
  RangeMethod method_;
  float low_;
  float high_;
};

// AutoRound's parameters for one matrix: a nudge of each weight before rounding, within half a
// step, and a shrinking of each scale. They start where the result is round to nearest.
class SignDescent {
 public:
  SignDescent(const Grid& grid, std::span<const float> weights, std::size_t cols);

  [[nodiscard]] const Rounded& rounded() const { return rounded_; }
  // Moves each parameter by `rate` against the sign of its gradient, which passes straight through
  // the rounding. `gradient` is the loss's, by the decoded weights.
  void step(const float* gradient, float rate);

 private:
  const Grid& grid_;
  std::span<const float> weights_;
  Rounded rounded_;
  std::vector<float> first_scales_;
  std::vector<float> shrinks_;
  std::vector<float> nudges_;
};

}  // namespace plangate::experiments
