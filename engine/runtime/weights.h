// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string_view>
#include <tuple>
#include <vector>

#include "engine/plan/pack.h"
#include "engine/plan/tensor_table.h"
#include "engine/target/target.h"

namespace plangate {

struct Weight {
  TensorSpec spec;
  MatrixView view;
  pg_handle handle = 0;          // Valid while its block is resident.
  const float* signs = nullptr;  // For a matrix that takes a rotated input.
  InputFormat input;
  std::vector<std::int64_t> zero_point_sums;
  const Weight* twin = nullptr;  // What prefill reads in its place, if anything.

  [[nodiscard]] const float* floats() const { return view.floats().data(); }
};

// The container's tensors, and which of them the target holds. If it can hold them all, they are
// loaded once; otherwise one block of the plan's layer_block layers is resident at a time.
class Weights {
 public:
  // `gdn` is whichever runs gdn_step. Both must outlive this.
  Weights(const Pack& pack, Target& target, Target& gdn);

  [[nodiscard]] const Weight* find(std::string_view name) const;
  [[nodiscard]] const Weight& at(std::string_view name) const;
  // The matrices of one role, in the order of tensor_table.
  [[nodiscard]] std::vector<const Weight*> matrices(int layer, Role role,
                                                    std::optional<std::size_t> expert) const;

  // The head is kNoLayer.
  void make_resident(int layer);

 private:
  struct Block {
    std::vector<Weight*> matrices;
    std::vector<Weight*> gdn_parameters;
    std::vector<Owned> handles;
    bool resident = false;
  };

  [[nodiscard]] Block& block_of(int layer) {
    return layer == kNoLayer ? blocks_.back() : blocks_[layer / layer_block_];
  }
  void load(Block& block);

  const Container& container_;
  Target& target_;
  Target& gdn_;
  std::size_t layer_block_;
  std::deque<Weight> weights_;
  std::map<std::string_view, const Weight*> by_name_;
  std::map<std::tuple<int, Role, std::optional<std::size_t>>, std::vector<const Weight*>> by_place_;
  std::vector<Block> blocks_;
};

}  // namespace plangate
