// SPDX-License-Identifier: Apache-2.0
// Every op of a graph but the matrix op. docs/numerics.md defines each to the bit.
#pragma once

#include <algorithm>
#include <cstddef>
#include <span>

#include "engine/base/thread_pool.h"
#include "engine/graph/graph.h"
#include "engine/host/kernels.h"

namespace plangate::graph {

class HostOps {
 public:
  HostOps(const HostKernels& host_math, ThreadPool& threads) : kernels(host_math), pool(threads) {}

  // Requires a node with no problem. `out` must not overlap an input.
  void run(const Component& component, const Node& node, std::span<const float* const> in,
           float* out) const;
  // On this thread. `out` may be `x`.
  void unary(Fn fn, const float* x, float* out, std::size_t n) const;

  // Calls body(first, end) for runs of `count` items of `size` elements each, on the pool if that
  // is worthwhile.
  template <class Body>
  void in_runs(std::size_t count, std::size_t size, const Body& body) const {
    const std::size_t step = ceil_div(kTaskElements, size);
    if (count <= step) return body(0, count);
    pool.for_each(ceil_div(count, step), [&](std::size_t task, std::size_t /*thread*/) {
      body(task * step, std::min(count, (task + 1) * step));
    });
  }

  const HostKernels& kernels;
  ThreadPool& pool;

 private:
  static constexpr std::size_t kTaskElements = 4096;
};

// Between NHWC and NCHW: turns each [rows][cols] of `x` into [cols][rows].
template <class T>
void transpose_each(std::span<const T> x, std::size_t rows, std::size_t cols, T* out) {
  for (std::size_t first = 0; first < x.size(); first += rows * cols) {
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t col = 0; col < cols; ++col)
        out[first + col * rows + row] = x[first + row * cols + col];
    }
  }
}

}  // namespace plangate::graph
