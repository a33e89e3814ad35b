// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "engine/container/tiles.h"
#include "engine/include/plangate/plangate_target.h"
#include "targets/cpu/gemv_kernels.h"

namespace plangate::cpu {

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

}  // namespace plangate::cpu
