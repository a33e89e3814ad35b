// SPDX-License-Identifier: Apache-2.0
#include "targets/cpu/gemv.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "targets/cpu/panel_jobs.h"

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

// Tiles of nearly equal size, since a last one of a row or two would be slow for each of them.
std::size_t tile_rows_for(const GemvKernel& kernel, std::size_t rows) {
  if (rows <= kernel.lone_tile_rows) return rows;
  return rows > kernel.max_rows ? kernel.tile_rows
                                : ceil_div(rows, ceil_div(rows, kernel.tile_rows));
}

}  // namespace

void Gemv::run(const pg_gemv& op, std::size_t rows, std::span<const MatrixView* const> matrices) {
  if (flat_.takes(op, rows, matrices)) return flat_.run(op, rows, matrices);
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
  const std::size_t tile_rows = tile_rows_for(kernel_for(format.kind), rows);
  const std::size_t planes = kernel_for(format.kind).planes;
  InputBlock* inputs = inputs_.reserve(rows * blocks * planes);
  pool_.for_each(ceil_div(rows, tile_rows), [&](std::size_t tile, std::size_t /*thread*/) {
    const std::size_t first = tile * tile_rows;
    const std::size_t count = std::min(tile_rows, rows - first);
    for (std::size_t row = first; row < first + count; ++row) {
      for (std::size_t block = 0; block < blocks; ++block) {
        const std::size_t col = block * kBlockCols;
        prepare_block(kernels_, format,
                      {op.codes + row * padded + col, std::min(kBlockCols, padded - col)},
                      op.multipliers[row * blocks + block],
                      inputs[(first * blocks + block * count + row - first) * planes]);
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
  const std::size_t tile_rows = tile_rows_for(kernel, rows);
  const std::size_t task_panels =
      ceil_div(kTaskBytes, panel_bytes * ceil_div(rows, kernel.tile_rows));
  std::array<std::size_t, PG_MAX_MATRICES + 1> first_task{};
  std::array<PanelJobs, PG_MAX_MATRICES> jobs{};
  for (std::size_t i = first; i < end; ++i) {
    first_task[i + 1] = first_task[i] + ceil_div(matrices[i]->layout.panels(), task_panels);
    jobs[i] = {op, i, *matrices[i]};
  }

  pool_.for_each(first_task[end], [&](std::size_t task, std::size_t /*thread*/) {
    std::size_t i = first;
    while (task >= first_task[i + 1]) ++i;
    const std::size_t panels = matrices[i]->layout.panels();
    const std::size_t begin = (task - first_task[i]) * task_panels;

    for (std::size_t panel = begin; panel < std::min(panels, begin + task_panels); ++panel) {
      for (std::size_t row = 0; row < rows; row += kernel.max_rows) {
        PanelJob job = jobs[i].at(panel, row, std::min(kernel.max_rows, rows - row));
        job.inputs = inputs_.data() + row * blocks * kernel.planes;
        job.tile_rows = tile_rows;
        kernel.run(job);
      }
    }
  });
}

}  // namespace plangate::cpu
