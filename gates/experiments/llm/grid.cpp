// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/llm/grid.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "engine/contract/contract.h"

namespace plangate::experiments {
namespace {

constexpr float kSmallestScale = 0x1p-100F;
constexpr float kMostShrink = 0.4F;

float storable(float scale) {
  return std::abs(scale) < kSmallestScale ? 0 : from_bf16(to_bf16(scale));
}
float inverse_of(float scale) { return scale == 0 ? 0 : 1 / scale; }
float sign_of(float value) {
  return static_cast<float>(static_cast<int>(value > 0) - static_cast<int>(value < 0));
}
float whole(float value) { return (value + contract::kRoundingBias) - contract::kRoundingBias; }

// Unlike std::clamp, this is vectorised.
float within(float value, float low, float high) {
  const float raised = value > low ? value : low;
  return raised < high ? raised : high;
}

float largest(std::span<const float> values) {
  std::int32_t bits = 0;
  for (const float value : values)
    bits = std::max(bits, std::bit_cast<std::int32_t>(value) & 0x7fffffff);
  return std::bit_cast<float>(bits);
}

float top_percentile(std::span<const float> values) {
  std::vector<float> sizes(values.size());
  std::ranges::transform(values, sizes.begin(), [](float value) { return std::abs(value); });
  std::ranges::sort(sizes);
  const float place = 0.999F * static_cast<float>(sizes.size() - 1);
  const auto below = static_cast<std::size_t>(place);
  return std::lerp(sizes[below], sizes[std::min(below + 1, sizes.size() - 1)],
                   place - static_cast<float>(below));
}

// Calls visit(index of the scale, index of the first weight, weights).
template <class Visit>
void for_each_span(const Rounded& shape, const Visit& visit) {
  std::size_t index = 0;
  for (std::size_t row = 0; row < shape.codes.size(); row += shape.cols) {
    for (std::size_t col = 0; col < shape.cols; col += shape.span)
      visit(index++, row + col, std::min(shape.span, shape.cols - col));
  }
}

}  // namespace

void Rounded::decode(float* out) const {
  for_each_span(*this, [&](std::size_t index, std::size_t first, std::size_t count) {
    const float scale = scales[index];
    const std::int8_t* __restrict from = &codes[first];
    float* __restrict to = out + first;
    for (std::size_t k = 0; k < count; ++k) to[k] = static_cast<float>(from[k]) * scale;
  });
}

void Rounded::to_code_row(std::size_t row, const Format& format, CodeRow& out) const {
  out.reset(format, cols);
  std::copy_n(&codes[row * cols], cols, out.codes.begin());
  for (std::size_t g = 0; g < ceil_div(cols, format.group); ++g)
    out.scales[g] = to_bf16(scales[row * spans() + g * format.group / span]);
}

Grid::Grid(const Tuning& tuning)
    : kind_(kind_of(tuning.scheme)),
      group_(tuning.group),
      method_(tuning.method),
      low_(kind_ == Kind::kI4 ? -8 : -127),
      high_(kind_ == Kind::kI4 ? 7 : 127) {}

Format Grid::format() const { return {kind_, group_ == 0 ? 128 : group_, ScaleType::kBf16}; }

float Grid::squared_error(std::span<const float> values, float scale) const {
  const float inverse = inverse_of(scale);
  float sum = 0;
  for (const float value : values) {
    const float miss = value - scale * whole(within(value * inverse, low_, high_));
    sum += miss * miss;
  }
  return sum;
}

// Weights are seen once, so a moving average of their range is their range.
float Grid::scale_of(std::span<const float> values) const {
  const float top = method_ == RangeMethod::kPercentile ? top_percentile(values) : largest(values);
  const float covering = 2 * top / (high_ - low_);
  float best = storable(covering);
  if (method_ != RangeMethod::kHistogram) return best;
  float least = squared_error(values, best);
  // A negative scale gives the extra code of i4 to the positive side.
  for (int tried = 1; tried < 20; ++tried) {
    const int step = tried / 2;
    const float scale = storable(covering * (1 - 0.035F * static_cast<float>(step)) *
                                 (tried % 2 == 0 ? 1.0F : -1.0F));
    if (const float error = squared_error(values, scale); error < least) {
      least = error;
      best = scale;
    }
  }
  return best;
}

Rounded Grid::round(std::span<const float> weights, std::size_t cols,
                    std::span<const float> shrink) const {
  Rounded out{cols, span(cols), std::vector<std::int8_t>(weights.size()), {}};
  out.scales.resize(out.rows() * out.spans());
  for_each_span(out, [&, low = low_, high = high_](std::size_t index, std::size_t first,
                                                   std::size_t count) {
    out.scales[index] =
        storable(scale_of(weights.subspan(first, count)) * (shrink.empty() ? 1 : shrink[index]));
    const float inverse = inverse_of(out.scales[index]);
    const float* __restrict from = &weights[first];
    std::int8_t* __restrict to = &out.codes[first];
    for (std::size_t k = 0; k < count; ++k)
      to[k] = static_cast<std::int8_t>(whole(within(from[k] * inverse, low, high)));
  });
  return out;
}

void Grid::round_with_feedback(std::span<float> weights, std::size_t width, const float* scales,
                               const float* upper, std::int8_t* codes) const {
  for (std::size_t first = 0; first < weights.size(); first += width) {
    float* __restrict row = &weights[first];
    for (std::size_t k = 0; k < width; ++k) {
      const float scale = scales[first + k];
      const float code = whole(within(row[k] * inverse_of(scale), low_, high_));
      codes[first + k] = static_cast<std::int8_t>(code);
      const float* __restrict shares = upper + k * width;
      const float error = row[k] = (row[k] - code * scale) / shares[k];
      for (std::size_t later = k + 1; later < width; ++later) row[later] -= error * shares[later];
    }
  }
}

SignDescent::SignDescent(const Grid& grid, std::span<const float> weights, std::size_t cols)
    : grid_(grid),
      weights_(weights),
      rounded_(grid.round(weights, cols)),
      first_scales_(rounded_.scales),
      shrinks_(first_scales_.size(), 1),
      nudges_(weights.size()) {}

void SignDescent::step(const float* gradient, float rate) {
  const float low = grid_.low_;
  const float high = grid_.high_;
  std::vector<float> terms(rounded_.span);
  for_each_span(rounded_, [&](std::size_t index, std::size_t first, std::size_t count) {
    const float* __restrict weights = &weights_[first];
    const float* __restrict slopes = gradient + first;
    float* __restrict nudges = &nudges_[first];
    float* __restrict by_scale = terms.data();
    std::int8_t* __restrict codes = &rounded_.codes[first];
    float inverse = inverse_of(rounded_.scales[index]);
    const float stride = rate * sign_of(inverse);
    for (std::size_t k = 0; k < count; ++k) {
      const float exact = weights[k] * inverse;
      const auto code = static_cast<float>(codes[k]);
      const auto unclipped = static_cast<float>(static_cast<int>(whole(exact + nudges[k]) == code));
      by_scale[k] = slopes[k] * (code - unclipped * exact);
      nudges[k] = within(nudges[k] - stride * unclipped * sign_of(slopes[k]), -0.5F, 0.5F);
    }
    const float slope = std::reduce(by_scale, by_scale + count) * first_scales_[index];
    shrinks_[index] = within(shrinks_[index] - rate * sign_of(slope), kMostShrink, 1);
    rounded_.scales[index] = storable(first_scales_[index] * shrinks_[index]);
    inverse = inverse_of(rounded_.scales[index]);
    for (std::size_t k = 0; k < count; ++k)
      codes[k] =
          static_cast<std::int8_t>(whole(within(weights[k] * inverse + nudges[k], low, high)));
  });
}

}  // namespace plangate::experiments
