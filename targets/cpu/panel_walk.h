// SPDX-License-Identifier: Apache-2.0
// The walk over a panel's tiles and groups, shared by every instruction set. See lanes.h for why
// all of it has internal linkage.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/host/lanes.h"
#include "targets/cpu/gemv_kernels.h"

namespace plangate::cpu {
namespace {

template <Kind kind>
inline constexpr std::size_t kBits = bits_of(kind);
template <Kind kind>
inline constexpr int kBias = bias_of(kind);
template <Kind kind>
inline constexpr std::size_t kFields = 8 / kBits<kind>;  // Codes in one byte.
template <Kind kind>
inline constexpr std::size_t kStepBytes = kBits<kind>* kVectorBytes;  // 32 inputs of 32 rows.

inline constexpr std::size_t kBlockSteps = contract::kActivationGroup / kColStep;
inline constexpr std::size_t kTileSteps = kTileCols / kColStep;

// One weight group of a panel.
struct Group {
  const std::uint8_t* codes;
  std::size_t steps;           // Of 32 inputs.
  const std::uint8_t* scales;  // A vector whose lanes hold two 16-bit floats.
  bool upper;                  // The scale is the upper of the two.
  bool bf16;
  const InputBlock* inputs;  // [rows]
  std::size_t first_step;    // Within the input block.
};

// Exact sums of a panel, with its rows in an order of the instruction set's choosing.
struct alignas(64) PanelSums {
  std::int64_t lanes[kPanelRows];
};

PLANGATE_INLINE float two_to(int exponent) {
  return same_bits<float>(static_cast<std::uint32_t>(exponent + 127) << 23);
}

// The powers of two that make each weight row's scales into integers.
PLANGATE_INLINE void find_alignments(const PanelJob& job, float (&align)[kPanelRows]) {
  for (std::size_t n = 0; n < kPanelRows; ++n)
    align[n] = two_to(contract::kScaleBits - job.exponents[n]);
}

// Writes one row of outputs, for sums that Simd::slot_of orders.
template <class Simd>
PLANGATE_INLINE void finish_lanes(const PanelJob& job, const PanelSums& sums, std::size_t row) {
  std::uint8_t* out = job.out + row * job.out_stride;
  for (std::size_t n = 0; n < job.outputs; ++n) {
    const std::int64_t sum = sums.lanes[Simd::slot_of(n)];
    if (job.exact) {
      __builtin_memcpy(out + n * sizeof sum, &sum, sizeof sum);
    } else {
      const float value = static_cast<float>(sum) *
                          (two_to(job.exponents[n] - contract::kScaleBits) * job.scales[row]);
      __builtin_memcpy(out + n * sizeof value, &value, sizeof value);
    }
  }
}

template <class Simd, Kind kind, std::size_t Rows>
void walk_panel(const PanelJob& job) {
  alignas(64) float align[kPanelRows];
  find_alignments(job, align);
  PanelSums sums[Rows] = {};

  const std::size_t group_steps = kind == Kind::kT2 ? kBlockSteps : job.group / kColStep;
  const bool bf16 = job.bf16_scales;
  const std::uint8_t* tile = job.tiles;
  const InputBlock* inputs = job.inputs;
  for (std::size_t left = job.padded_cols / kColStep; left > 0;) {
    const std::size_t steps = least(left, kTileSteps);
    const std::uint8_t* scales = tile + steps * kStepBytes<kind>;
    const auto add = [&](std::size_t step, std::size_t count, bool upper) PLANGATE_INLINE_LAMBDA {
      prefetch_ahead(scales + (upper ? 64 : 0));
      Simd::template add_group<kind, Rows>(
          {tile + step * kStepBytes<kind>, count, scales, upper, bf16,
           inputs + step / kBlockSteps * Rows, step % kBlockSteps},
          align, sums);
      if (kind == Kind::kI4Offset || upper) scales += kVectorBytes;
    };
    constexpr bool kPaired = kind != Kind::kI4Offset;
    std::size_t step = 0;
    if constexpr (Simd::kUnrollsSmallGroups && (kind == Kind::kI4 || kind == Kind::kI8)) {
      // Groups of 32 are so short that a loop and a branch for each would show.
      for (; group_steps == 1 && step + 2 <= steps; step += 2) {
        add(step, 1, false);
        add(step + 1, 1, true);
      }
    }
    bool upper = false;
    for (; step < steps; step += group_steps, upper = kPaired && !upper)
      add(step, least(group_steps, steps - step), upper);
    tile = scales;
    inputs += kTileSteps / kBlockSteps * Rows;
    left -= steps;
  }
  for (std::size_t row = 0; row < Rows; ++row) Simd::finish(job, sums[row], row);
}

template <class Simd, Kind kind>
void run_panel(const PanelJob& job) {
  with_count<Simd::kMaxRows>(job.rows, [&](auto rows) { walk_panel<Simd, kind, rows>(job); });
}

template <class Simd>
void prepare_groups(const Format& format, std::int32_t multiplier, InputBlock& block) {
  block.multiplier = multiplier;
  std::int32_t* sums = block.starts;
  Simd::sum_codes(block.codes, sums);
  if (format.group >= 64) {
    sums[0] += sums[1];
    sums[2] += sums[3];
  }
  if (format.group == 128) sums[0] += sums[2];
  const std::int32_t factor = format.kind == Kind::kT2   ? -kBias<Kind::kT2>
                              : format.kind == Kind::kI4 ? -kBias<Kind::kI4>
                              : format.kind == Kind::kI8 ? -kBias<Kind::kI8>
                                                         : multiplier;
  for (std::int32_t& start : block.starts) start *= factor;
}

template <class Simd>
constexpr GemvKernelSet kernel_set(Isa isa, const FlatKernel* flat = nullptr) {
  constexpr std::size_t kRows = Simd::kMaxRows;
  return {{{isa, Kind::kT2, kRows, kRows, run_panel<Simd, Kind::kT2>},
           {isa, Kind::kI4, kRows, kRows, run_panel<Simd, Kind::kI4>},
           {isa, Kind::kI4Offset, kRows, kRows, run_panel<Simd, Kind::kI4Offset>},
           {isa, Kind::kI8, kRows, kRows, run_panel<Simd, Kind::kI8>}},
          prepare_groups<Simd>,
          flat};
}

}  // namespace
}  // namespace plangate::cpu
