// SPDX-License-Identifier: Apache-2.0
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <numeric>

#include "targets/cpu/panel_walk.h"

namespace plangate::cpu {
namespace {

struct Scalar {
  static constexpr std::size_t kMaxRows = 8;
  static constexpr bool kUnrollsSmallGroups = false;

  static constexpr std::size_t slot_of(std::size_t lane) { return lane; }

  static void sum_codes(const std::int8_t* codes, std::int32_t* sums) {
    for (std::size_t step = 0; step < contract::kActivationGroup / kColStep; ++step) {
      sums[step] = std::accumulate(codes + step * kColStep, codes + (step + 1) * kColStep, 0);
    }
  }

  static std::int64_t aligned_scale(const Group& group, std::size_t lane, bool upper, float align) {
    const auto bits = load<std::uint16_t>(group.scales + 4 * lane + (upper ? 2 : 0));
    return std::lrint(std::trunc((group.bf16 ? from_bf16(bits) : from_f16(bits)) * align));
  }

  template <Kind kind, std::size_t Rows>
  static void add_group(const Group& group, const float* align, PanelSums* sums) {
    constexpr std::uint32_t kMask = ((1U << kBits<kind>)-1) * 0x01010101U;
    const std::size_t count = group.steps * kColStep;
    std::int16_t inputs[Rows][contract::kActivationGroup];
    for (std::size_t row = 0; row < Rows; ++row)
      std::copy_n(group.inputs[row].codes + group.first_step * kColStep, count, inputs[row]);
    for (std::size_t lane = 0; lane < kPanelRows; ++lane) {
      std::uint8_t weights[contract::kActivationGroup];
      for (std::size_t vector = 0; vector < group.steps * kBits<kind>; ++vector) {
        const auto word = load<std::uint32_t>(group.codes + vector * kVectorBytes + 4 * lane);
        for (std::size_t field = 0; field < kFields<kind>; ++field) {
          store(weights + 4 * (vector * kFields<kind> + field),
                (word >> (field * kBits<kind>)) & kMask);
        }
      }
      const std::int64_t scale = aligned_scale(group, lane, group.upper, align[lane]);
      for (std::size_t row = 0; row < Rows; ++row) {
        std::int32_t dot = 0;
        for (std::size_t k = 0; k < count; ++k)
          dot += static_cast<std::int16_t>(weights[k]) * inputs[row][k];
        const std::int32_t start = group.inputs[row].starts[group.first_step];
        if constexpr (kind == Kind::kI4Offset) {
          sums[row].lanes[lane] += start * aligned_scale(group, lane, true, align[lane]);
        } else {
          dot += start;
        }
        sums[row].lanes[lane] += std::int64_t{dot} * group.inputs[row].multiplier * scale;
      }
    }
  }

  static void finish(const PanelJob& job, const PanelSums& sums, std::size_t row) {
    finish_lanes<Scalar>(job, sums, row);
  }
};

}  // namespace

extern const GemvKernelSet kScalarKernels = kernel_set<Scalar>(Isa::kScalar);

}  // namespace plangate::cpu
