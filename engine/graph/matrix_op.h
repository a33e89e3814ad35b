// SPDX-License-Identifier: Apache-2.0
// Convolutions and linear layers: each output pixel is one row of a gemv.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "engine/graph/host_ops.h"
#include "engine/program/ledger.h"
#include "engine/target/target.h"

namespace plangate::graph {

class MatrixOps {
 public:
  // Makes the component's quantised matrices resident. All three must outlive it.
  MatrixOps(const Component& component, const HostOps& host, Target& target, std::size_t max_rows);

  void run(const Node& node, std::span<const float* const> in, float* out);

  LedgerCounts counts;  // Of the target's launches.

 private:
  struct Matrix {
    MatrixView view;
    InputFormat input;
    std::vector<std::uint8_t> encoded;  // For floats that are in no pack.
    std::vector<std::int64_t> zero_point_sums;
    Owned handle;
  };
  struct Job;
  struct Launch;

  void in_floats(const Job& job);
  // Gives the scale of all its rows.
  float quantize_whole(const Job& job);
  void on_target(const Job& job);
  // These three take the rows of one launch in turn. `begin` and `end` count from its first.
  void gather_codes(const Job& job, const Launch& launch, std::size_t begin, std::size_t end);
  void submit(const Job& job, const Launch& launch);
  void deliver(const Job& job, const Launch& launch, std::size_t begin, std::size_t end) const;
  void finish(const Job& job, std::size_t first, std::size_t end) const;

  const Component& component_;
  const HostOps& host_;
  Target& target_;
  std::size_t max_rows_;
  std::map<std::size_t, Matrix> matrices_;  // By value.
  Scratch<float> patches_;
  Scratch<std::int8_t> whole_;
  Scratch<std::int8_t> codes_;
  Scratch<std::int32_t> multipliers_;
  Scratch<float> scales_;
  Scratch<std::int64_t> sums_;
};

}  // namespace plangate::graph
