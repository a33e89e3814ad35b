// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/base/pages.h"
#include "engine/base/thread_pool.h"
#include "engine/host/kernels.h"
#include "engine/target/op.h"

namespace plangate {

// attn_step on host memory.
class HostAttention {
 public:
  HostAttention(const HostKernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  // With a window, the cache is a ring. If it wraps, its capacity must be whole blocks.
  void run(const pg_op& op, std::uint8_t* cache, std::size_t window);

 private:
  // Rows at consecutive positions.
  struct Run {
    [[nodiscard]] std::size_t position_of(std::size_t query) const {
      return first_position + query / (op.heads / op.kv_heads);
    }
    [[nodiscard]] std::size_t first_seen(std::size_t query) const {
      const std::size_t end = position_of(query) + 1;
      return window != 0 && end > window ? end - window : 0;
    }

    const pg_attn& op;
    std::uint8_t* cache;
    std::size_t window;
    std::size_t first_row;
    std::size_t rows;
    std::size_t first_position;
  };

  void store(const Run& run, std::size_t head) const;
  void attend(const Run& run);
  // Queries are numbered by row, then by head within the group that shares `head`.
  void attend_block(const Run& run, std::size_t head, std::size_t first_query, std::size_t count,
                    std::size_t block, float* partials) const;

  const HostKernels& kernels_;
  ThreadPool& pool_;
  Scratch<float> partials_;
};

}  // namespace plangate
