// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>

#include "engine/runtime/model.h"

namespace plangate {

// A base, so that the model is made before the sequence and outlives it.
struct OwnModel {
  Model model;
};

// A model with one sequence. The pack, the target and the pool must outlive it.
class Engine final : public OwnModel, public Sequence {
 public:
  Engine(const Pack& pack, Target& target, ThreadPool& pool, std::size_t context)
      : Engine(pack, target, pool, context, host_kernels(target.host_isa())) {}
  Engine(const Pack& pack, Target& target, ThreadPool& pool, std::size_t context,
         const HostKernels& kernels)
      : OwnModel{{pack, target, pool, kernels}}, Sequence(model, context) {}

  [[nodiscard]] Ledger take_ledger() { return model.take_ledger(); }
};

}  // namespace plangate
