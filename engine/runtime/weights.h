// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <set>
#include <span>
#include <vector>

#include "engine/plan/pack.h"
#include "engine/program/program.h"
#include "engine/target/target.h"

namespace plangate {

// The tensors that programs read, and which of them their executors hold. If the target can hold
// all of its own, they are loaded once; otherwise one block of the plan's layer_block layers is
// resident at a time.
class Weights {
 public:
  // The pack and both executors must outlive it.
  Weights(const Pack& pack, std::span<const Program> programs, Target& target, Target& host);

  // These go by the plan's tensors. A handle is valid while its block is resident.
  [[nodiscard]] const MatrixView& view(std::size_t tensor) const { return tensors_[tensor].view; }
  [[nodiscard]] pg_handle handle(std::size_t tensor, Executor on) const {
    return on == Executor::kTarget ? tensors_[tensor].on_target : tensors_[tensor].on_host;
  }
  // The embedding and the head are kNoLayer.
  [[nodiscard]] bool is_resident(int layer) {
    return block_of(layer).handles.size() == block_of(layer).tensors.size();
  }
  // Releases every other block.
  void make_resident(int layer);

 private:
  struct Tensor {
    MatrixView view;
    pg_handle on_target = 0;
    pg_handle on_host = 0;
  };
  struct Block {
    std::set<std::size_t> tensors;
    std::vector<Owned> handles;
  };

  [[nodiscard]] Block& block_of(int layer) {
    return layer == kNoLayer ? blocks_.back() : blocks_[layer / pack_.plan.layer_block];
  }
  void load(Block& block, Target& onto, pg_handle Tensor::*handle);

  const Pack& pack_;
  Target& target_;
  std::vector<Tensor> tensors_;
  std::vector<Block> blocks_;
  Block of_host_steps_;
};

}  // namespace plangate
