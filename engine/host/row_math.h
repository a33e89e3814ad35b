// SPDX-License-Identifier: Apache-2.0
// Host kernels on one row, and float matrix panels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "engine/host/kernels.h"
#include "engine/host/lanes.h"

namespace plangate {
namespace {

PLANGATE_INLINE float sum_of_squares(const float* x, std::size_t n) {
  return lane_sum(n, [=](Floats sum, std::size_t i, auto lanes) {
    const Floats value = get(x + i, lanes);
    return fused(value, value, sum);
  });
}

inline void rms_norm(const float* x, const float* weight, float epsilon, float* out,
                     std::size_t n) {
  const float gain = 1.0F / __builtin_sqrtf(sum_of_squares(x, n) / static_cast<float>(n) + epsilon);
  across(n, [=](std::size_t i, auto lanes) {
    put(out + i, get(x + i, lanes) * gain * get(weight + i, lanes), lanes);
  });
}

// As integers, magnitudes sort like floats, with infinity and then NaN on top.
PLANGATE_INLINE std::int32_t largest_magnitude_bits(const float* x, std::size_t n) {
  const auto larger = [](Ints a, Ints b) { return a > b ? a : b; };
  Ints top{};
  across(n, [&](std::size_t i, auto lanes) {
    top = larger(top, same_bits<Ints>(get(x + i, lanes)) & 0x7fffffff);
  });
  return fold_lanes(top, larger);
}

inline float quantize(const float* x, std::size_t n, std::int8_t* codes,
                      std::int32_t* multipliers) {
  constexpr std::size_t kGroup = contract::kActivationGroup;
  const std::size_t groups = (n + kGroup - 1) / kGroup;
  std::int32_t top_bits = 0;
  for (std::size_t g = 0; g < groups; ++g) {
    multipliers[g] = largest_magnitude_bits(x + g * kGroup, least(kGroup, n - g * kGroup));
    top_bits = multipliers[g] > top_bits ? multipliers[g] : top_bits;
  }
  for (std::size_t k = n; k % kColStep != 0; ++k) codes[k] = 0;
  const auto top = same_bits<float>(top_bits);
  if (!(top >= contract::kMinActivation && top < kInfinity)) {
    __builtin_memset(codes, 0, n);
    for (std::size_t g = 0; g < groups; ++g) multipliers[g] = 1;
    return top < contract::kMinActivation ? 0.0F : __builtin_nanf("");
  }
  const float scale = top / (contract::kMaxCode * contract::kMaxMultiplier);
  for (std::size_t g = 0; g < groups; ++g) {
    const float wanted =
        __builtin_ceilf(same_bits<float>(multipliers[g]) / top * contract::kMaxMultiplier);
    const float multiplier = wanted < 1 ? 1 : wanted;
    multipliers[g] = static_cast<std::int32_t>(multiplier);
    const float inverse = 1.0F / (multiplier * scale);
    // No clamp is needed: a few roundings cannot lift 127 to 127.5.
    across(least(kGroup, n - g * kGroup), [=](std::size_t i, auto lanes) {
      const Floats biased = get(x + g * kGroup + i, lanes) * inverse + contract::kRoundingBias;
      put(codes + g * kGroup + i,
          to_chars(same_bits<Ints>(biased) - same_bits<std::int32_t>(contract::kRoundingBias)),
          lanes);
    });
  }
  return scale;
}

inline void add(const float* x, const float* y, float* out, std::size_t n) {
  across(n, [=](std::size_t i, auto lanes) {
    put(out + i, get(x + i, lanes) + get(y + i, lanes), lanes);
  });
}

inline void layer_norm(const float* x, const float* weight, const float* bias, float epsilon,
                       float* out, std::size_t n) {
  const float sum = lane_sum(
      n, [=](Floats total, std::size_t i, auto lanes) { return total + get(x + i, lanes); });
  const float mean = sum / static_cast<float>(n);
  across(n, [=](std::size_t i, auto lanes) { put(out + i, get(x + i, lanes) - mean, lanes); });
  rms_norm(out, weight, epsilon, out, n);
  add(out, bias, out, n);
}

inline void scale(const float* x, float gain, float* out, std::size_t n) {
  across(n, [=](std::size_t i, auto lanes) { put(out + i, get(x + i, lanes) * gain, lanes); });
}

inline void relu(const float* x, float* out, std::size_t n) {
  across(n, [=](std::size_t i, auto lanes) {
    put(out + i, greater(Floats{}, get(x + i, lanes)), lanes);
  });
}

inline void maximum(const float* x, const float* y, float* out, std::size_t n) {
  across(n, [=](std::size_t i, auto lanes) {
    const Floats first = get(x + i, lanes);
    put(out + i, first <= kInfinity ? greater(first, get(y + i, lanes)) : first, lanes);
  });
}

inline void silu_gate(const float* gate, const float* x, float* out, std::size_t n) {
  across(n, [=](std::size_t i, auto lanes) {
    put(out + i, silu(get(gate + i, lanes)) * get(x + i, lanes), lanes);
  });
}

inline void sigmoid_gate(const float* gate, const float* x, float* out, std::size_t n) {
  across(n, [=](std::size_t i, auto lanes) {
    put(out + i, sigmoid(get(gate + i, lanes)) * get(x + i, lanes), lanes);
  });
}

inline void exponentials(const float* x, float* out, std::size_t n) {
  across(n,
         [=](std::size_t i, auto lanes) { put(out + i, exponential(get(x + i, lanes)), lanes); });
}

inline void rope(float* x, const float* cosines, const float* sines, std::size_t pairs) {
  across(pairs, [=](std::size_t i, auto lanes) {
    const Floats a = get(x + i, lanes);
    const Floats b = get(x + pairs + i, lanes);
    const Floats cosine = get(cosines + i, lanes);
    const Floats sine = get(sines + i, lanes);
    put(x + i, fused(a, cosine, -(b * sine)), lanes);
    put(x + pairs + i, fused(b, cosine, a * sine), lanes);
  });
}

inline std::uint32_t argmax(const float* x, std::size_t n) {
  Floats tops = splat(-kInfinity);
  Ints places{};
  across(n, [&](std::size_t i, auto lanes) {
    const Floats value = first_lanes(get(x + i, lanes), lanes, -kInfinity);
    places = value > tops ? lane_numbers() + static_cast<std::int32_t>(i) : places;
    tops = greater(value, tops);
  });
  std::size_t best = 0;
  for (std::size_t lane = 1; lane < kWidth; ++lane) {
    if (tops[lane] > tops[best] || (tops[lane] == tops[best] && places[lane] < places[best]))
      best = lane;
  }
  return places[best];
}

inline void halves(const float* x, std::uint16_t* out, std::size_t n) {
  across(n, [=](std::size_t i, auto lanes) { put(out + i, to_halves(get(x + i, lanes)), lanes); });
}

// sums[r][v] += scalars[r][i] * vectors[i * stride + v * kWidth ...], for i in [begin, end): the
// contract's chain, for Rows x Vectors outputs at once. The last vector has `lanes` lanes. int8
// codes are first multiplied by scale(i, v). With `upcoming`, it asks for as many bytes from there
// as it reads, in order, and not for what lies ahead of `vectors`.
template <std::size_t Rows, std::size_t Vectors, class Stored, class Lanes,
          class Scale = std::nullptr_t, class Upcoming = std::nullptr_t>
PLANGATE_INLINE void chain(Floats (&sums)[Rows][Vectors], const float* const* scalars,
                           const Stored* vectors, std::size_t stride, std::size_t begin,
                           std::size_t end, Lanes lanes, const Scale& scale = {},
                           Upcoming upcoming = {}) {
  for (std::size_t i = begin; i < end; ++i) {
    const Stored* at = vectors + i * stride;
    Floats loaded[Vectors];
    PLANGATE_UNROLL
    for (std::size_t v = 0; v < Vectors; ++v) {
      if (v * kWidth * sizeof(Stored) % 64 == 0) {
        if constexpr (std::is_pointer_v<Upcoming>) {
          prefetch(upcoming + (i * Vectors + v) * kWidth);
        } else {
          prefetch_ahead(at + v * kWidth);
        }
      }
      loaded[v] = v + 1 < Vectors ? get(at + v * kWidth) : get(at + v * kWidth, lanes);
      if constexpr (sizeof(Stored) == 1) loaded[v] *= scale(i, v);
    }
    PLANGATE_UNROLL
    for (std::size_t r = 0; r < Rows; ++r) {
      const Floats scalar = splat(scalars[r][i]);
      PLANGATE_UNROLL
      for (std::size_t v = 0; v < Vectors; ++v) sums[r][v] = fused(scalar, loaded[v], sums[r][v]);
    }
  }
}

inline constexpr std::integral_constant<std::size_t, kWidth> kAllLanes;

template <class Stored, std::size_t Rows>
void float_rows(const FloatPanel& job, std::size_t first_row) {
  constexpr std::size_t kVectors = kWidth == 16 || Rows > 2 ? 2 : 4;
  const float* x[Rows];
  for (std::size_t r = 0; r < Rows; ++r) x[r] = job.x + (first_row + r) * job.cols;
  for (std::size_t first = 0; first < job.outputs; first += kVectors * kWidth) {
    Floats sums[Rows][kVectors] = {};
    chain(sums, x, reinterpret_cast<const Stored*>(job.weights) + first, kPanelRows, 0, job.cols,
          kAllLanes);
    const std::size_t count = least(kVectors * kWidth, job.outputs - first);
    PLANGATE_UNROLL
    for (std::size_t r = 0; r < Rows; ++r) {
      float row[kVectors * kWidth];
      PLANGATE_UNROLL
      for (std::size_t v = 0; v < kVectors; ++v) put(row + v * kWidth, sums[r][v]);
      __builtin_memcpy(job.out + (first_row + r) * job.out_stride + first, row,
                       count * sizeof(float));
    }
  }
}

inline void float_panel(const FloatPanel& job) {
  constexpr std::size_t kMostRows = 6;
  for (std::size_t row = 0; row < job.rows; row += kMostRows) {
    with_count<kMostRows>(job.rows - row, [&](auto rows) {
      if (job.kind == Kind::kF32) return float_rows<float, rows>(job, row);
      if (job.kind == Kind::kF16) return float_rows<Half, rows>(job, row);
      float_rows<Brain, rows>(job, row);
    });
  }
}

}  // namespace
}  // namespace plangate
