// SPDX-License-Identifier: Apache-2.0
// The table of gemv kernels, which dispatch, tests and benchmarks all read. A kernel computes one
// panel for a few activation rows; it does not allocate, schedule or keep state.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/base/isa.h"
#include "engine/container/format.h"
#include "engine/contract/contract.h"

namespace plangate::cpu {

// 128 inputs of one activation row, made ready for one weight format.
struct alignas(32) InputBlock {
  std::int8_t codes[contract::kActivationGroup];
  // At the first 32 inputs of each weight group: what its dot starts from, to cancel the bias of
  // the stored codes. For i4_offset, the sum of the group's codes times the multiplier. AVX2's
  // 16-bit sums have a form of their own for both fields, and AVX-512 uses t2's spare starts.
  std::int32_t starts[contract::kActivationGroup / kColStep];
  std::int32_t multiplier;
};

struct PanelJob {
  const std::uint8_t* tiles;
  const std::int8_t* exponents;
  std::size_t padded_cols;
  std::size_t group;
  bool bf16_scales;

  const InputBlock* inputs;  // [tiles][blocks][rows of the tile]
  const float* scales;       // [rows]
  std::size_t rows;          // From 1 to the kernel's max_rows.

  std::uint8_t* out;
  std::size_t out_stride;  // In bytes.
  std::size_t outputs;     // At most 32.
  bool exact;
  std::size_t tile_rows = 0;  // The last tile may have fewer.
};

struct GemvKernel {
  Isa isa;
  Kind kind;
  std::size_t tile_rows;  // At most.
  std::size_t max_rows;   // A multiple of tile_rows.
  void (*run)(const PanelJob& job);
  std::size_t planes = 1;          // `prepare` makes each block into this many, side by side.
  std::size_t lone_tile_rows = 0;  // A launch of no more rows is one tile, even past tile_rows.
};

struct FlatInputs {
  const std::int8_t* codes;  // The tile's rows, where the launch has them.
  const void* tile;          // What `prepare` made of them.
  const std::int32_t* weight_sums;
};

// For i8 with one scale in each row of weights, and multipliers that are all 1, as in a
// convolution. An output is then one 32-bit dot.
struct FlatKernel {
  static constexpr std::size_t kLeastRows = 8;
  static constexpr std::size_t kMaxInputs = 65536;

  std::size_t tile_rows;
  // Whether it beats the general kernel on rows like this one. It is right on any.
  bool (*suits)(const std::int8_t* codes, std::size_t cols);
  std::size_t (*tile_bytes)(std::size_t padded_cols);
  void (*prepare)(const std::int8_t* codes, std::size_t rows, std::size_t padded_cols, void* tile);
  // Does not read job.inputs.
  void (*run)(const PanelJob& job, const FlatInputs& inputs);
  // The sum of each row's codes in a panel. Null if `run` does not read them.
  void (*sum_weights)(const PanelJob& job, std::int32_t* sums) = nullptr;
};

// One instruction set's row of the table.
struct GemvKernelSet {
  GemvKernel by_kind[4];
  // Fills in the rest of a block that has its codes.
  void (*prepare)(const Format& format, std::int32_t multiplier, InputBlock& block);
  const FlatKernel* flat = nullptr;
};

// Requires an available instruction set.
[[nodiscard]] const GemvKernelSet& gemv_kernels(Isa isa);

}  // namespace plangate::cpu
