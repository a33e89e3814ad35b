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

// Tiles of nearly equal size, since a last one of a row or two would be slow for each of them.
std::size_t tile_rows_for(const GemvKernel& kernel, std::size_t rows) {
  return rows > kernel.max_rows ? kernel.tile_rows
                                : ceil_div(rows, ceil_div(rows, kernel.tile_rows));
}

// Requires i8. Says whether every group of a row has the same scale.
bool has_row_scales(const MatrixView& matrix) {
  const Layout& layout = matrix.layout;
  const std::size_t padded = layout.padded_cols();
  const std::size_t panel_bytes = layout.panel_bytes();
  const std::size_t tile_bytes = layout.tile_bytes(kTileCols);
  std::uint32_t differences = 0;
  for (std::size_t panel = 0; panel < layout.panels() && differences == 0; ++panel) {
    const std::uint8_t* tile = matrix.data + panel * panel_bytes;
    const std::uint8_t* first = tile + std::min(kTileCols, padded) * kPanelRows;
    for (std::size_t col = 0; col < padded; col += kTileCols, tile += tile_bytes) {
      const std::size_t cols = std::min(kTileCols, padded - col);
      const std::uint8_t* pairs = tile + cols * kPanelRows;
      for (std::size_t done = 0; done < cols;
           done += 2 * layout.format.group, pairs += kVectorBytes) {
        const std::uint32_t used = done + layout.format.group < cols ? ~0U : 0xffff;
        for (std::size_t at = 0; at < kVectorBytes; at += sizeof used) {
          const std::uint32_t scale = load<std::uint32_t>(first + at) & 0xffff;
          differences |= (load<std::uint32_t>(pairs + at) ^ (scale << 16 | scale)) & used;
        }
      }
    }
  }
  return differences == 0;
}

// Makes the jobs of one of a launch's matrices, but for their inputs.
class PanelJobs {
 public:
  PanelJobs() = default;
  PanelJobs(const pg_gemv& op, std::size_t index, const MatrixView& matrix)
      : panel_bytes_(matrix.layout.panel_bytes()),
        element_(op.exact != 0 ? sizeof(std::int64_t) : sizeof(float)),
        first_{.tiles = matrix.data,
               .exponents = reinterpret_cast<const std::int8_t*>(
                   matrix.data + matrix.layout.panels() * panel_bytes_),
               .padded_cols = matrix.layout.padded_cols(),
               .group = matrix.layout.format.group,
               .bf16_scales = matrix.layout.format.scale == ScaleType::kBf16,
               .scales = op.scales,
               .out = static_cast<std::uint8_t*>(op.out[index]),
               .out_stride = matrix.layout.rows * element_,
               .outputs = matrix.layout.rows,
               .exact = op.exact != 0} {}

  [[nodiscard]] PanelJob at(std::size_t panel, std::size_t row, std::size_t rows) const {
    PanelJob job = first_;
    job.tiles += panel * panel_bytes_;
    job.exponents += panel * kPanelRows;
    job.scales += row;
    job.rows = rows;
    job.out += row * job.out_stride + panel * kPanelRows * element_;
    job.outputs = std::min(kPanelRows, first_.outputs - panel * kPanelRows);
    __builtin_prefetch(job.exponents + 128);
    return job;
  }

 private:
  std::size_t panel_bytes_ = 0;
  std::size_t element_ = 0;
  PanelJob first_{};
};

}  // namespace

void Gemv::run(const pg_gemv& op, std::size_t rows, std::span<const MatrixView* const> matrices) {
  if (is_flat(op, rows, matrices)) return multiply_flat(op, rows, matrices);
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

bool Gemv::is_flat(const pg_gemv& op, std::size_t rows,
                   std::span<const MatrixView* const> matrices) const {
  return kernels_.flat != nullptr && rows >= FlatKernel::kMaxRows &&
         op.cols <= FlatKernel::kMaxInputs &&
         std::all_of(op.multipliers, op.multipliers + rows * ceil_div(op.cols, kBlockCols),
                     [](std::int32_t multiplier) { return multiplier == 1; }) &&
         std::ranges::all_of(matrices, [](const MatrixView* matrix) {
           return matrix->layout.format.kind == Kind::kI8 && has_row_scales(*matrix);
         });
}

void Gemv::multiply_flat(const pg_gemv& op, std::size_t rows,
                         std::span<const MatrixView* const> matrices) {
  constexpr std::size_t kRows = FlatKernel::kMaxRows;
  const FlatKernel& kernel = *kernels_.flat;
  const std::size_t padded = round_up(op.cols, kColStep);
  const std::size_t tiles = ceil_div(rows, kRows);
  std::int32_t* starts = starts_.reserve(rows);
  const auto start = [&](std::size_t tile) {
    for (std::size_t row = tile * kRows; row < std::min(rows, (tile + 1) * kRows); ++row)
      starts[row] = kernel.start(op.codes + row * padded, padded);
  };
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    const PanelJobs jobs(op, i, *matrices[i]);
    const std::size_t panels = matrices[i]->layout.panels();
    const auto multiply = [&](std::size_t panel, std::size_t tile) {
      const std::size_t row = tile * kRows;
      kernel.run(jobs.at(panel, row, std::min(kRows, rows - row)), op.codes + row * padded,
                 starts + row);
    };
    // Threads share the smaller operand, and each keeps its part of the other in its own cache.
    if (matrices[i]->layout.rows <= rows) {
      pool_.for_each(tiles, [&](std::size_t tile, std::size_t /*thread*/) {
        start(tile);
        for (std::size_t panel = 0; panel < panels; ++panel) multiply(panel, tile);
      });
      continue;
    }
    pool_.for_each(tiles, [&](std::size_t tile, std::size_t /*thread*/) { start(tile); });
    pool_.for_each(panels * tiles, [&](std::size_t task, std::size_t /*thread*/) {
      multiply(task / tiles, task % tiles);
    });
  }
}

}  // namespace plangate::cpu
