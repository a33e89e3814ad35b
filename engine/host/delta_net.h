// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>

#include "engine/base/pages.h"
#include "engine/base/thread_pool.h"
#include "engine/host/kernels.h"
#include "engine/target/op.h"

namespace plangate {

struct DeltaNetWeights {
  const float* conv;
  const float* decay_rate;
  const float* decay_bias;
};

// gdn_step on host memory.
class HostDeltaNet {
 public:
  HostDeltaNet(const HostKernels& kernels, ThreadPool& pool) : kernels_(kernels), pool_(pool) {}

  void run(const pg_op& op, const DeltaNetWeights& weights, float* state);

 private:
  void prepare_row(const pg_gdn& op, const DeltaNetWeights& weights, const float* history,
                   std::size_t row, std::size_t key_head) const;
  void run_head(const pg_op& op, float* state, std::size_t head, float* scratch) const;

  const HostKernels& kernels_;
  ThreadPool& pool_;
  Scratch<float> mixed_;  // [rows][channels]: queries, keys and values after the convolution.
  Scratch<float> gates_;  // [rows][2][value_heads]: alpha, then beta.
  Scratch<float> zeros_;  // Never written.
  Scratch<float> work_;
};

}  // namespace plangate
