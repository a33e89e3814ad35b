// SPDX-License-Identifier: Apache-2.0
// Exact counts of the packets that the kernels run, from the emulator's trace of small launches.
// Copies into VTCM are left out: on a device they are DMA.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "targets/hexagon/hexagon_target.h"

namespace plangate::hexagon {

// A product's count is linear in its panels and in its blocks of 128 inputs.
struct ProductPackets {
  double fixed;
  double per_input_block;  // Preparing the activations.
  double per_panel;        // Rounding and storing the outputs.
  double per_block;        // The inner loop, for 32 x 128 weights and all the rows.

  [[nodiscard]] double total(double panels, double blocks) const {
    return fixed + per_input_block * blocks + (per_panel + per_block * blocks) * panels;
  }
};

class PacketCounter {
 public:
  explicit PacketCounter(const TargetOptions& options) : kernels_(options) {}

  [[nodiscard]] const ProductPackets& product(const Format& format, std::size_t rows);
  // What lm_head adds to gemv, for each logit.
  [[nodiscard]] double search();
  // For one row through one head, at each position that it sees.
  [[nodiscard]] double attention(std::size_t head_dim, KvType type);
  // For one row through one value head.
  [[nodiscard]] double delta_net(const GdnConfig& config);
  // For each element that an instruction on rows writes, or each product of a float matrix.
  [[nodiscard]] double element(pg_instruction instruction);

 private:
  // What `work` runs in a fresh worker, with its start and its end.
  double count(const std::function<void(Target&)>& work) const;
  [[nodiscard]] double count_product(OpKind op, const Layout& layout, std::size_t rows) const;

  Kernels kernels_;
  std::map<std::string, ProductPackets> products_;
  std::map<std::string, double> elements_;
};

}  // namespace plangate::hexagon
