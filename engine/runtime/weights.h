// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "engine/host/frame.h"
#include "engine/plan/pack.h"
#include "engine/target/target.h"

namespace plangate {

// The tensors that programs read, and which of them their executors hold. If the target can hold
// all of its own, they are loaded once; otherwise one block of the plan's layer_block layers is
// resident at a time.
class Weights {
 public:
  // The pack and both executors must outlive it.
  Weights(const Pack& pack, std::span<const Program> programs, Target& target, Target& host);

  // As the plan's tensors.
  [[nodiscard]] std::span<const Weight> all() const { return weights_; }
  // The head is kNoLayer.
  void make_resident(int layer);

 private:
  struct Block {
    std::map<std::size_t, Executor> tensors;
    std::vector<Owned> handles;
  };

  [[nodiscard]] Block& block_of(int layer) {
    return layer == kNoLayer ? blocks_.back() : blocks_[layer / pack_.plan.layer_block];
  }
  void load(Block& block);

  const Pack& pack_;
  Target& target_;
  Target& host_;
  std::vector<Weight> weights_;
  std::vector<Block> blocks_;
};

}  // namespace plangate
