// SPDX-License-Identifier: Apache-2.0
// What the two Arm kernels share. A register holds 4 weight rows. The dot instructions are signed,
// so an int8 code gets its bias taken off; narrower codes fit as they are.
#pragma once

#include <cstddef>
#include <cstdint>

#include "targets/cpu/panel_walk.h"

namespace plangate::cpu {
namespace {

// Dots gives the dots of one group for `Parts` registers of weight rows, from register `first`.
template <class Dots>
struct Neon {
  static constexpr std::size_t kMaxRows = 4;
  static constexpr bool kUnrollsSmallGroups = false;
  static constexpr std::size_t kParts = 4;

  static constexpr std::size_t slot_of(std::size_t lane) { return lane; }

  static void sum_codes(const std::int8_t* codes, std::int32_t* sums) {
    for (std::size_t step = 0; step < 4; ++step)
      sums[step] =
          vaddlvq_s8(vld1q_s8(codes + 32 * step)) + vaddlvq_s8(vld1q_s8(codes + 32 * step + 16));
  }

  static PLANGATE_INLINE int32x4_t aligned_scales(const Group& group, std::size_t part, bool upper,
                                                  const float* align) {
    const uint32x4_t pairs = vreinterpretq_u32_u8(vld1q_u8(group.scales + 16 * part));
    const uint16x4_t bits = upper ? vshrn_n_u32(pairs, 16) : vmovn_u32(pairs);
    const float32x4_t scales = group.bf16 ? vreinterpretq_f32_u32(vshll_n_u16(bits, 16))
                                          : vcvt_f32_f16(vreinterpret_f16_u16(bits));
    return vcvtq_s32_f32(vmulq_f32(scales, vld1q_f32(align + 4 * part)));
  }

  static PLANGATE_INLINE void accumulate(std::int64_t* lanes, int32x4_t dots, int32x4_t scales) {
    vst1q_s64(lanes, vmlal_s32(vld1q_s64(lanes), vget_low_s32(dots), vget_low_s32(scales)));
    vst1q_s64(lanes + 2, vmlal_high_s32(vld1q_s64(lanes + 2), dots, scales));
  }

  template <Kind kind, std::size_t Rows>
  static PLANGATE_INLINE void add_group(const Group& group, const float* align, PanelSums* sums) {
    for (std::size_t first = 0; first < kPanelRows / 4; first += kParts) {
      int32x4_t dots[Rows][kParts] = {};
      Dots::template compute<kind>(group, first, dots);
      PLANGATE_UNROLL
      for (std::size_t part = 0; part < kParts; ++part) {
        const int32x4_t scales = aligned_scales(group, first + part, group.upper, align);
        PLANGATE_UNROLL
        for (std::size_t row = 0; row < Rows; ++row) {
          const int32x4_t start = vdupq_n_s32(group.inputs[row].starts[group.first_step]);
          const int32x4_t dot = kind == Kind::kT2 || kind == Kind::kI4
                                    ? vaddq_s32(dots[row][part], start)
                                    : dots[row][part];
          std::int64_t* lanes = sums[row].lanes + 4 * (first + part);
          accumulate(lanes, vmulq_n_s32(dot, group.inputs[row].multiplier), scales);
          if constexpr (kind == Kind::kI4Offset)
            accumulate(lanes, start, aligned_scales(group, first + part, true, align));
        }
      }
    }
  }

  static void finish(const PanelJob& job, const PanelSums& sums, std::size_t row) {
    finish_lanes<Neon>(job, sums, row);
  }
};

// Inputs 4 * quad to 4 * quad + 3 of a group, for the four weight rows of register `part`.
template <Kind kind>
PLANGATE_INLINE int8x16_t weights_at(const Group& group, std::size_t step, std::size_t quad,
                                     std::size_t part) {
  const std::uint8_t* at =
      group.codes + step * kStepBytes<kind> + quad / kFields<kind> * kVectorBytes + 16 * part;
  if (quad % kFields<kind> == 0 && part % 4 == 0) prefetch_ahead(at);
  const uint8x16_t packed = vld1q_u8(at);
  if constexpr (kind == Kind::kI8) return vreinterpretq_s8_u8(veorq_u8(packed, vdupq_n_u8(0x80)));
  return vreinterpretq_s8_u8(
      vandq_u8(packed >> (quad % kFields<kind> * kBits<kind>), vdupq_n_u8((1 << kBits<kind>)-1)));
}

struct Sdot {
  template <Kind kind, std::size_t Rows, std::size_t Parts>
  static PLANGATE_INLINE void compute(const Group& group, std::size_t first,
                                      int32x4_t (&dots)[Rows][Parts]) {
    for (std::size_t step = 0; step < group.steps; ++step) {
      PLANGATE_UNROLL
      for (std::size_t half = 0; half < 2; ++half) {
        PLANGATE_UNROLL
        for (std::size_t part = 0; part < Parts; ++part) {
          int8x16_t weights[4];
          PLANGATE_UNROLL
          for (std::size_t quad = 0; quad < 4; ++quad)
            weights[quad] = weights_at<kind>(group, step, 4 * half + quad, first + part);
          PLANGATE_UNROLL
          for (std::size_t row = 0; row < Rows; ++row) {
            const int8x16_t inputs = vld1q_s8(group.inputs[row].codes +
                                              (group.first_step + step) * kColStep + 16 * half);
            int32x4_t& dot = dots[row][part];
            dot =
                vdotq_laneq_s32(vdotq_laneq_s32(dot, weights[0], inputs, 0), weights[1], inputs, 1);
            dot =
                vdotq_laneq_s32(vdotq_laneq_s32(dot, weights[2], inputs, 2), weights[3], inputs, 3);
          }
        }
      }
    }
  }
};

}  // namespace
}  // namespace plangate::cpu
