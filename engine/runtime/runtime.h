// SPDX-License-Identifier: Apache-2.0
// What every layer needs while a pass runs: where ops go, the rows in hand, and the bookkeeping.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/progress.h"
#include "engine/contract/forward.h"
#include "engine/host/host_target.h"
#include "engine/program/ledger.h"
#include "engine/runtime/weights.h"

namespace plangate {

class Runtime {
 public:
  Runtime(const Pack& pack, Target& device, ThreadPool& threads, const HostKernels& host_math);

  // Adds its lifetime to the profile, if one is being kept.
  class Timed {
   public:
    Timed(Runtime& runtime, Role role, OpKind op)
        : total_(runtime.profile ? &(*runtime.profile)[{role, op}] : nullptr) {
      if (total_ != nullptr) clock_.emplace();
    }
    Timed(const Timed&) = delete;
    Timed& operator=(const Timed&) = delete;
    ~Timed() {
      if (clock_) *total_ += clock_->seconds();
    }

   private:
    double* total_;
    std::optional<Stopwatch> clock_;
  };

  // The rows that ops now work on.
  void set_rows(std::size_t position, std::size_t count);
  // The same for a tree, which steps will not commit.
  void set_tree(std::size_t position, std::span<const std::int32_t> parents);
  [[nodiscard]] bool commits() const { return commits_; }
  // The weight, or its twin in a prefill pass.
  [[nodiscard]] const Weight& in_pass(const Weight& weight) const {
    return weight.twin != nullptr && pass_ == Component::kPrefill ? *weight.twin : weight;
  }
  [[nodiscard]] std::size_t position_of(std::size_t row) const { return positions_[row]; }
  // Narrows the rows in hand to those that one expert serves, for its lifetime.
  class Subset {
   public:
    Subset(Runtime& runtime, std::string_view label, std::span<const std::uint32_t> members)
        : runtime_(runtime), all_rows_(std::exchange(runtime.rows, members.size())) {
      runtime.subset_label_ = label;
      runtime.subset_ = members;
    }
    Subset(const Subset&) = delete;
    Subset& operator=(const Subset&) = delete;
    ~Subset() {
      runtime_.rows = all_rows_;
      runtime_.subset_ = {};
    }

   private:
    Runtime& runtime_;
    std::size_t all_rows_;
  };

  // The target, or the host where the plan sends an optional op there.
  [[nodiscard]] Target& executor(Role role, OpKind op);
  [[nodiscard]] pg_op make(OpKind op, Role role) const {
    return make_op(op, rows, plan.component_for(rows), role, layer);
  }
  // How the rows continue the state in `buffer`.
  [[nodiscard]] pg_sequence sequence(pg_handle buffer) const;

  // One submission. weight_bytes[i] is what ops[i] reads.
  void submit(Target& to, Role role, std::span<const pg_op> ops,
              std::span<const std::size_t> weight_bytes);
  void count_host_launch(Role role, OpKind op, std::size_t weight_bytes);

  // Calls body(row) for each row, on the pool if rows of `cols` elements make that worthwhile.
  template <class Body>
  void for_rows(Role role, OpKind op, std::size_t cols, const Body& body) {
    const Timed timed(*this, role, op);
    if (rows * cols >= kParallelElements)
      return pool.for_each(rows, [&](std::size_t row, std::size_t /*thread*/) { body(row); });
    for (std::size_t row = 0; row < rows; ++row) body(row);
  }

  // Normalises each run of weight-many of the `cols` elements of every row.
  void rms_norm(Role role, const Weight& weight, const float* x, float* out, std::size_t cols);
  void silu_gate(Role role, const float* gate, float* x, std::size_t cols);
  void add_residual(Role role, float* x, const float* update);
  void trace(Role role, OpKind op, std::string_view label, const float* values,
             std::size_t cols) const;

  const Plan& plan;
  Target& target;
  ThreadPool& pool;
  const HostKernels& kernels;
  HostTarget host;
  Weights weights;

  Ledger ledger;
  std::optional<Profile> profile;
  Forward::Observer observer;

  int layer = kNoLayer;
  std::size_t first_position = 0;
  std::size_t rows = 0;

 private:
  static constexpr std::size_t kParallelElements = 16384;

  void count(const LedgerKey& key, const LedgerCounts& launch);

  Component pass_ = Component::kDecode;
  bool commits_ = true;
  std::string_view subset_label_;
  std::span<const std::uint32_t> subset_;

  std::vector<std::int32_t> parents_;
  std::vector<std::int32_t> positions_;
  std::vector<pg_receipt> receipts_;
};

}  // namespace plangate
