// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <span>

#include "engine/base/pages.h"
#include "engine/base/thread_pool.h"
#include "engine/include/plangate/plangate_target.h"
#include "targets/cpu/flat_gemv.h"
#include "targets/cpu/gemv_kernels.h"

namespace plangate::cpu {

// Lays out a launch's activations for the kernels, and shares its panels among the threads.
class Gemv {
 public:
  Gemv(Isa isa, ThreadPool& pool)
      : kernels_(gemv_kernels(isa)), pool_(pool), flat_(kernels_.flat, pool) {}

  // `matrices` stand for op.matrices.
  void run(const pg_gemv& op, std::size_t rows, std::span<const MatrixView* const> matrices);
  void forget(pg_handle matrix) noexcept { flat_.forget(matrix); }

 private:
  [[nodiscard]] const GemvKernel& kernel_for(Kind kind) const {
    return kernels_.by_kind[static_cast<std::size_t>(kind)];
  }
  void prepare(const pg_gemv& op, std::size_t rows, const Format& format);
  void multiply(const pg_gemv& op, std::size_t rows, std::span<const MatrixView* const> matrices,
                std::size_t first, std::size_t end);

  const GemvKernelSet& kernels_;
  ThreadPool& pool_;
  Scratch<InputBlock> inputs_;  // As PanelJob takes them.
  FlatGemv flat_;
};

}  // namespace plangate::cpu
