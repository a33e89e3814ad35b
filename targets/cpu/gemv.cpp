// SPDX-License-Identifier: Apache-2.0
#include "targets/cpu/gemv.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

namespace plangate::cpu {
namespace {

constexpr std::size_t kBlockCols = contract::kActivationGroup;
// Bytes of weights, times passes over them, that make a task: small enough to even out the
// threads' last microseconds, large enough to hide the cost of taking it.
constexpr std::size_t kTaskBytes = 16384;

void prepare_block(const GemvKernelSet& kernels, const Format& format,
                   std::span<const std::int8_t> codes, std::int32_t multiplier, InputBlock& block) {
  if (codes.size() == kBlockCols) {
    std::memcpy(block.codes, codes.data(), kBlockCols);
  } else {
    std::fill(std::copy(codes.begin(), codes.end(), block.codes), std::end(block.codes), 0);
  }
  kernels.prepare(format, multiplier, block);
}

}  // namespace

void Gemv::run(const pg_gemv& op, std::size_t rows, std::span<const MatrixView* const> matrices) {
  for (std::size_t first = 0, end = 0; first < matrices.size(); first = end) {
    const Format& format = matrices[first]->layout.format;
    end = first + 1;
    while (end < matrices.size() && matrices[end]->layout.format == format) ++end;
    prepare(op, rows, format);
    multiply(op, rows, matrices, first, end);
  }
}

void Gemv::prepare(const pg_gemv& op, std::size_t rows, const Format& format) {
  const std::size_t padded = round_up(op.cols, kColStep);
  const std::size_t blocks = ceil_div(op.cols, kBlockCols);
  const std::size_t tile_rows = kernel_for(format.kind).tile_rows;
  InputBlock* inputs = inputs_.reserve(rows * blocks);
  pool_.for_each(ceil_div(rows, tile_rows), [&](std::size_t tile, std::size_t /*thread*/) {
    const std::size_t first = tile * tile_rows;
    const std::size_t count = std::min(tile_rows, rows - first);
    for (std::size_t row = first; row < first + count; ++row) {
      for (std::size_t block = 0; block < blocks; ++block) {
        const std::size_t col = block * kBlockCols;
        prepare_block(kernels_, format,
                      {op.codes + row * padded + col, std::min(kBlockCols, padded - col)},
                      op.multipliers[row * blocks + block],
                      inputs[first * blocks + block * count + row - first]);
      }
    }
  });
}

void Gemv::multiply(const pg_gemv& op, std::size_t rows,
                    std::span<const MatrixView* const> matrices, std::size_t first,
                    std::size_t end) {
  const Layout& shared = matrices[first]->layout;
  const GemvKernel& kernel = kernel_for(shared.format.kind);
  const std::size_t panel_bytes = shared.panel_bytes();
  const std::size_t blocks = ceil_div(op.cols, kBlockCols);
  const std::size_t element = op.exact != 0 ? sizeof(std::int64_t) : sizeof(float);
  const std::size_t task_panels =
      ceil_div(kTaskBytes, panel_bytes * ceil_div(rows, kernel.tile_rows));
  std::array<std::size_t, PG_MAX_MATRICES + 1> first_task{};
  for (std::size_t i = first; i < end; ++i)
    first_task[i + 1] = first_task[i] + ceil_div(matrices[i]->layout.panels(), task_panels);

  pool_.for_each(first_task[end], [&](std::size_t task, std::size_t /*thread*/) {
    std::size_t i = first;
    while (task >= first_task[i + 1]) ++i;
    const MatrixView& matrix = *matrices[i];
    const std::size_t panels = matrix.layout.panels();
    const std::size_t begin = (task - first_task[i]) * task_panels;
    PanelJob job{.padded_cols = shared.padded_cols(),
                 .group = shared.format.group,
                 .bf16_scales = shared.format.scale == ScaleType::kBf16,
                 .out_stride = matrix.layout.rows * element,
                 .exact = op.exact != 0};
    for (std::size_t panel = begin; panel < std::min(panels, begin + task_panels); ++panel) {
      job.tiles = matrix.data + panel * panel_bytes;
      job.exponents = reinterpret_cast<const std::int8_t*>(matrix.data + panels * panel_bytes) +
                      panel * kPanelRows;
      __builtin_prefetch(job.exponents + 128);
      job.outputs = std::min(kPanelRows, matrix.layout.rows - panel * kPanelRows);
      for (std::size_t row = 0; row < rows; row += kernel.max_rows) {
        job.inputs = inputs_.data() + row * blocks;
        job.scales = op.scales + row;
        job.rows = std::min(kernel.max_rows, rows - row);
        job.out = static_cast<std::uint8_t*>(op.out[i]) + row * job.out_stride +
                  panel * kPanelRows * element;
        kernel.run(job);
      }
    }
  });
}

}  // namespace plangate::cpu
