// SPDX-License-Identifier: Apache-2.0
#include "targets/cpu/flat_gemv.h"

#include <algorithm>

#include "targets/cpu/panel_jobs.h"

namespace plangate::cpu {
namespace {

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

}  // namespace

const FlatGemv::Known& FlatGemv::study(const pg_gemv& op, std::size_t index,
                                       const MatrixView& matrix) {
  if (const auto found = known_.find(op.matrices[index]); found != known_.end())
    return found->second;
  Known known{matrix.layout.format.kind == Kind::kI8 && has_row_scales(matrix)};
  if (known.is_flat && kernel_->sum_weights != nullptr) {
    const PanelJobs jobs(op, index, matrix);
    known.weight_sums.resize(matrix.layout.panels() * kPanelRows);
    pool_.for_each(matrix.layout.panels(), [&](std::size_t panel, std::size_t /*thread*/) {
      kernel_->sum_weights(jobs.at(panel, 0, 0), &known.weight_sums[panel * kPanelRows]);
    });
  }
  return known_[op.matrices[index]] = std::move(known);
}

bool FlatGemv::takes(const pg_gemv& op, std::size_t rows, Matrices matrices) {
  if (kernel_ == nullptr || rows < FlatKernel::kLeastRows || op.cols > FlatKernel::kMaxInputs ||
      !std::all_of(op.multipliers,
                   op.multipliers + rows * ceil_div(op.cols, contract::kActivationGroup),
                   [](std::int32_t multiplier) { return multiplier == 1; }) ||
      !kernel_->suits(op.codes + rows / 2 * round_up(op.cols, kColStep), op.cols))
    return false;
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    if (!study(op, i, *matrices[i]).is_flat) return false;
  }
  return true;
}

void FlatGemv::run(const pg_gemv& op, std::size_t rows, Matrices matrices) {
  const std::size_t padded = round_up(op.cols, kColStep);
  const std::size_t tile_rows = kernel_->tile_rows;
  const std::size_t tiles = ceil_div(rows, tile_rows);
  const std::size_t slot_bytes = round_up(kernel_->tile_bytes(padded), kVectorBytes);
  std::uint8_t* slots = tiles_.reserve(std::max(tiles, pool_.size()) * slot_bytes);
  const auto rows_of = [&](std::size_t tile) {
    return std::min(tile_rows, rows - tile * tile_rows);
  };
  const auto prepare = [&](std::size_t tile, std::size_t slot) {
    kernel_->prepare(op.codes + tile * tile_rows * padded, rows_of(tile), padded,
                     slots + slot * slot_bytes);
  };
  for (std::size_t i = 0; i < matrices.size(); ++i) {
    const PanelJobs jobs(op, i, *matrices[i]);
    const std::vector<std::int32_t>& sums = study(op, i, *matrices[i]).weight_sums;
    const std::size_t panels = matrices[i]->layout.panels();
    const auto multiply = [&](std::size_t panel, std::size_t tile, std::size_t slot) {
      kernel_->run(jobs.at(panel, tile * tile_rows, rows_of(tile)),
                   {op.codes + tile * tile_rows * padded, slots + slot * slot_bytes,
                    sums.empty() ? nullptr : &sums[panel * kPanelRows]});
    };
    // Threads share the smaller operand, and each keeps its part of the other in its own cache.
    if (matrices[i]->layout.rows <= rows) {
      pool_.for_each(tiles, [&](std::size_t tile, std::size_t thread) {
        prepare(tile, thread);
        for (std::size_t panel = 0; panel < panels; ++panel) multiply(panel, tile, thread);
      });
      continue;
    }
    pool_.for_each(tiles, [&](std::size_t tile, std::size_t /*thread*/) { prepare(tile, tile); });
    pool_.for_each(panels * tiles, [&](std::size_t task, std::size_t /*thread*/) {
      multiply(task / tiles, task % tiles, task % tiles);
    });
  }
}

}  // namespace plangate::cpu
