// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/base/pages.h"
#include "engine/base/thread_pool.h"
#include "engine/container/tiles.h"
#include "engine/include/plangate/plangate_target.h"
#include "targets/cpu/gemv_kernels.h"

namespace plangate::cpu {

// Finds the launches that a FlatKernel can run, and shares them among the threads.
class FlatGemv {
 public:
  using Matrices = std::span<const MatrixView* const>;

  // With no kernel, it takes nothing.
  FlatGemv(const FlatKernel* kernel, ThreadPool& pool) : kernel_(kernel), pool_(pool) {}

  [[nodiscard]] bool takes(const pg_gemv& op, std::size_t rows, Matrices matrices);
  // Requires a launch that it takes.
  void run(const pg_gemv& op, std::size_t rows, Matrices matrices);
  // The handle may come to mean another matrix.
  void forget(pg_handle matrix) noexcept { known_.erase(matrix); }

 private:
  struct Known {
    bool is_flat = false;
    std::vector<std::int32_t> weight_sums;  // [panels][32], if the kernel wants them.
  };

  const Known& study(const pg_gemv& op, std::size_t index, const MatrixView& matrix);

  const FlatKernel* kernel_;
  ThreadPool& pool_;
  std::unordered_map<pg_handle, Known> known_;
  Scratch<std::uint8_t> tiles_;
};

}  // namespace plangate::cpu
