// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <utility>
#include <vector>

#include "engine/graph/matrix_op.h"

namespace plangate::graph {

// Runs a component's nodes, in memory that is planned once.
class Executor {
 public:
  using Observer = std::function<void(const Node& node, Floats output)>;

  // The component, the target and the pool must outlive it.
  Executor(const Component& component, Target& target, ThreadPool& pool, std::size_t max_rows);

  // The values of ports and edges keep their memory. Requires one that is not a constant.
  [[nodiscard]] std::span<float> slot(std::size_t value) {
    return {slots_[value], elements(component_.shape(value))};
  }
  [[nodiscard]] Floats read(std::size_t value) const;
  void run(Part part);

  [[nodiscard]] LedgerCounts take_counts() { return std::exchange(matrices_.counts, {}); }

  Observer observer;

  [[nodiscard]] const HostOps& host() const { return host_; }

 private:
  void plan_memory();

  const Component& component_;
  HostOps host_;
  MatrixOps matrices_;
  std::vector<Pages> buffers_;
  std::vector<float*> slots_;
};

}  // namespace plangate::graph
