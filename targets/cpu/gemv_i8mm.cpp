// SPDX-License-Identifier: Apache-2.0
// smmla multiplies two activation rows by two weight rows, over eight inputs.
#include <cstddef>

#include "targets/cpu/neon.h"

namespace plangate::cpu {
namespace {

struct Smmla {
  template <Kind kind, std::size_t Rows, std::size_t Parts>
  static PLANGATE_INLINE void compute(const Group& group, std::size_t first,
                                      int32x4_t (&dots)[Rows][Parts]) {
    // One row would leave half of each multiplication idle.
    if constexpr (Rows == 1) return Sdot::compute<kind>(group, first, dots);
    constexpr std::size_t kPairs = (Rows + 1) / 2;
    int32x4_t squares[kPairs][Parts][2] = {};
    for (std::size_t step = 0; step < group.steps; ++step) {
      PLANGATE_UNROLL
      for (std::size_t octet = 0; octet < 4; ++octet) {
        const std::size_t input = (group.first_step + step) * kColStep + 8 * octet;
        PLANGATE_UNROLL
        for (std::size_t part = 0; part < Parts; ++part) {
          const int32x4_t early =
              vreinterpretq_s32_s8(weights_at<kind>(group, step, 2 * octet, first + part));
          const int32x4_t late =
              vreinterpretq_s32_s8(weights_at<kind>(group, step, 2 * octet + 1, first + part));
          PLANGATE_UNROLL
          for (std::size_t pair = 0; pair < kPairs; ++pair) {
            const int8x16_t inputs =
                vcombine_s8(vld1_s8(group.inputs[2 * pair].codes + input),
                            vld1_s8(group.inputs[least(2 * pair + 1, Rows - 1)].codes + input));
            squares[pair][part][0] = vmmlaq_s32(squares[pair][part][0], inputs,
                                                vreinterpretq_s8_s32(vzip1q_s32(early, late)));
            squares[pair][part][1] = vmmlaq_s32(squares[pair][part][1], inputs,
                                                vreinterpretq_s8_s32(vzip2q_s32(early, late)));
          }
        }
      }
    }
    PLANGATE_UNROLL
    for (std::size_t row = 0; row < Rows; ++row) {
      PLANGATE_UNROLL
      for (std::size_t part = 0; part < Parts; ++part) {
        const int32x4_t* square = squares[row / 2][part];
        dots[row][part] = row % 2 == 0
                              ? vcombine_s32(vget_low_s32(square[0]), vget_low_s32(square[1]))
                              : vcombine_s32(vget_high_s32(square[0]), vget_high_s32(square[1]));
      }
    }
  }
};

}  // namespace

extern const GemvKernelSet kI8mmKernels = kernel_set<Neon<Smmla>>(Isa::kI8mm);

}  // namespace plangate::cpu
