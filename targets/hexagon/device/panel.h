// SPDX-License-Identifier: Apache-2.0
// The HVX kernel: one panel of 32 weight rows, one in each 32-bit lane, times a few activation
// rows. It is integers throughout.
#pragma once

#include <hexagon_types.h>
#include <hvx_hexagon_protos.h>

#include "targets/hexagon/device/kernels.h"

#define HEXAGON_INLINE inline __attribute__((always_inline))
#define HEXAGON_UNROLL _Pragma("clang loop unroll(full)")

namespace hexagon {

using Vector = HVX_Vector;

constexpr size_t kPanelRows = 32;
constexpr size_t kStep = 32;  // Inputs. Widths are padded to a multiple of it.
constexpr size_t kTileSteps = 8;
constexpr size_t kKernelRows = 8;

constexpr size_t bits_of(uint32_t kind) { return kind == PG_T2 ? 2 : kind == PG_I8 ? 8 : 4; }

// One activation row's part in one weight group.
struct alignas(8) Term {
  int32_t start;  // Its codes' sum, times the multiplier, times minus the weights' bias if any.
  int32_t multipliers;  // In both halves.
};

// 64-bit sums.
struct Sums {
  Vector low;
  Vector high;
};

struct PanelJob {
  const Vector* tiles;
  size_t steps;
  size_t group_steps;
  int fraction_bits;  // Of a scale.
  Vector shift_bias;  // In both halves of a lane: what aligns a scale whose exponent field is 1.

  const int8_t* codes;  // [rows][steps * kStep], aligned to 8
  const Term* terms;    // [groups][all_rows], from the first of these rows
  size_t all_rows;
};

// Turns the two 16-bit floats of each lane into the contract's aligned integers.
class Scales {
 public:
  HEXAGON_INLINE Scales(Vector bits, int fraction_bits, Vector shift_bias) : bits_(bits) {
    const Vector magnitudes = Q6_V_vand_VV(bits, Q6_Vh_vsplat_R(0x7fff));
    // One less than the exponent field, and 0 for subnormals too.
    const Vector steps =
        Q6_Vuh_vsub_VuhVuh_sat(Q6_Vuh_vlsr_VuhR(magnitudes, fraction_bits), Q6_Vh_vsplat_R(1));
    significands_ = Q6_Vh_vsub_VhVh(magnitudes, Q6_Vh_vasl_VhR(steps, fraction_bits));
    shifts_ = Q6_Vh_vmax_VhVh(Q6_Vh_vadd_VhVh(steps, shift_bias), Q6_Vh_vsplat_R(-31));
  }

  // A shift reads only its count's low six bits, and goes right for a negative one.
  [[nodiscard]] HEXAGON_INLINE Vector lower() const {
    const Vector significands = Q6_V_vand_VV(significands_, Q6_V_vsplat_R(0xffff));
    return with_sign(Q6_Vw_vasl_VwVw(significands, shifts_), Q6_Vw_vasl_VwR(bits_, 16));
  }
  [[nodiscard]] HEXAGON_INLINE Vector upper() const {
    return with_sign(
        Q6_Vw_vasl_VwVw(Q6_Vuw_vlsr_VuwR(significands_, 16), Q6_Vuw_vlsr_VuwR(shifts_, 16)), bits_);
  }

 private:
  static HEXAGON_INLINE Vector with_sign(Vector magnitudes, Vector top_bits) {
    const Vector negative = Q6_Vw_vasr_VwR(top_bits, 31);
    return Q6_Vw_vsub_VwVw(Q6_V_vxor_VV(magnitudes, negative), negative);
  }

  Vector bits_;
  Vector significands_;
  Vector shifts_;
};

HEXAGON_INLINE void add_product(Sums& sums, Vector a, Vector b) {
  const HVX_VectorPair product = Q6_W_vmpyoacc_WVwVh(Q6_W_vmpye_VwVuh(a, b), a, b);
  sums.low = Q6_Vw_vadd_VwVw(sums.low, Q6_V_lo_W(product));
  const HVX_VectorPred carried = Q6_Q_vcmp_gt_VuwVuw(Q6_V_lo_W(product), sums.low);
  sums.high = Q6_Vw_condacc_QVwVw(carried, Q6_Vw_vadd_VwVw(sums.high, Q6_V_hi_W(product)),
                                  Q6_V_vsplat_R(1));
}

template <uint32_t Kind, size_t Rows>
class Panel {
 public:
  HEXAGON_INLINE explicit Panel(const PanelJob& job)
      : job_(job), weights_(job.tiles), terms_(job.terms) {
    HEXAGON_UNROLL
    for (size_t row = 0; row < Rows; ++row) {
      inputs_[row] = reinterpret_cast<const Eight*>(job.codes + row * job.steps * kStep);
      sums_[row] = {Q6_V_vzero(), Q6_V_vzero()};
    }
  }

  HEXAGON_INLINE void run(Sums* out) {
    size_t left = job_.steps;
    if constexpr (Kind == PG_T2) {
#pragma clang loop unroll(disable)
      for (; left >= kTileSteps; left -= kTileSteps) {
        const Scales scales(weights_[kTileSteps * kBits], job_.fraction_bits, job_.shift_bias);
        add_group<4>(scales.lower(), {});
        add_group<4>(scales.upper(), {});
        ++weights_;
      }
    }
    for (; left > 0; left -= least(left, kTileSteps)) add_tile(least(left, kTileSteps));
    HEXAGON_UNROLL
    for (size_t row = 0; row < Rows; ++row) out[row] = sums_[row];
  }

 private:
  using Eight = int64_t __attribute__((may_alias));

  static constexpr size_t kBits = bits_of(Kind);
  static constexpr size_t kFields = 8 / kBits;
  // One row masks each field where it lies, and shifts that field's own sum once. More rows share
  // the shifts instead, and spare the registers.
  static constexpr size_t kChains = Rows == 1 ? kFields : 1;

  HEXAGON_INLINE void add_tile(size_t steps) {
    const Vector* vector = weights_ + steps * kBits;
    bool upper = false;
    for (size_t first = 0; first < steps; first += job_.group_steps) {
      const Scales scales(*vector, job_.fraction_bits, job_.shift_bias);
      add_group<1>(upper ? scales.upper() : scales.lower(),
                   Kind == PG_I4_OFFSET ? scales.upper() : Vector{},
                   least(job_.group_steps, steps - first));
      vector += Kind == PG_I4_OFFSET || upper ? 1 : 0;
      upper = Kind != PG_I4_OFFSET && !upper;
    }
    weights_ = vector + (upper ? 1 : 0);
  }

  template <size_t Steps, bool First>
  HEXAGON_INLINE void add_steps(Vector (&dots)[Rows][kChains]) {
    constexpr uint32_t kMask = ((1U << kBits) - 1) * 0x01010101U;
    HEXAGON_UNROLL
    for (size_t quad = 0; quad < Steps * kStep / 4; ++quad) {
      const size_t field = quad % kFields;
      Vector codes = weights_[quad / kFields];
      if (kChains == 1 && field != 0) codes = Q6_Vuw_vlsr_VuwR(codes, field * kBits);
      if (kFields > 1)
        codes = Q6_V_vand_VV(codes, Q6_V_vsplat_R(kMask << (field % kChains * kBits)));
      HEXAGON_UNROLL
      for (size_t row = 0; row < Rows; ++row) {
        const auto four = static_cast<int32_t>(inputs_[row][quad / 2] >> (quad % 2 * 32));
        Vector& dot = dots[row][field % kChains];
        dot = First && quad < kChains ? Q6_Vw_vrmpy_VubRb(codes, four)
                                      : Q6_Vw_vrmpyacc_VwVubRb(dot, codes, four);
      }
    }
    weights_ += Steps * kBits;
    HEXAGON_UNROLL
    for (size_t row = 0; row < Rows; ++row) inputs_[row] += Steps * kStep / 8;
  }

  // A group of `runs` times Steps steps.
  template <size_t Steps>
  HEXAGON_INLINE void add_group(Vector scales, Vector offsets, size_t runs = 1) {
    Vector dots[Rows][kChains];
    add_steps<Steps, true>(dots);
#pragma clang loop unroll(disable)
    for (size_t run = 1; run < runs; ++run) add_steps<Steps, false>(dots);
    HEXAGON_UNROLL
    for (size_t row = 0; row < Rows; ++row) {
      Vector dot = dots[row][0];
      HEXAGON_UNROLL
      for (size_t chain = 1; chain < kChains; ++chain)
        dot = Q6_Vw_vasracc_VwVwR(dot, dots[row][chain], chain * kBits);
      const int64_t term = *reinterpret_cast<const Eight*>(terms_ + row);
      const Vector start = Q6_V_vsplat_R(static_cast<int32_t>(term));
      const auto multipliers = static_cast<int32_t>(term >> 32);
      if constexpr (Kind == PG_I4_OFFSET) {
        add_product(sums_[row], Q6_Vw_vmpyi_VwRh(dot, multipliers), scales);
        add_product(sums_[row], start, offsets);
      } else {
        add_product(sums_[row], Q6_Vw_vmpyiacc_VwVwRh(start, dot, multipliers), scales);
      }
    }
    terms_ += job_.all_rows;
  }

  const PanelJob job_;
  const Vector* weights_;
  const Term* terms_;
  const Eight* inputs_[Rows];
  Sums sums_[Rows];
};

}  // namespace hexagon
