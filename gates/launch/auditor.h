// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "engine/target/forwarding.h"
#include "gates/launch/expect.h"
#include "gates/launch/mismatch.h"

namespace plangate::gates {

// Records the launches that an engine really makes, and checks the chosen ones against the oracle.
class Auditor final : public SingleSteps {
 public:
  struct Finding {
    Launch launch;
    Mismatch mismatch;
  };

  // The container that the engine loads from must outlive any finding.
  Auditor(std::unique_ptr<Target> target, std::function<bool(const pg_op&)> choose,
          const Checking& checking, ThreadPool& pool)
      : SingleSteps(std::move(target)),
        choose_(std::move(choose)),
        checking_(checking),
        pool_(pool) {}

  void load_block(const pg_block& block, std::span<pg_handle> handles) override;

  // The first launch that was wrong.
  [[nodiscard]] const std::optional<Finding>& finding() const { return finding_; }

 private:
  void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) override;
  Launch record(pg_op op);
  Buffer state_of(const pg_op& op);

  std::function<bool(const pg_op&)> choose_;
  Checking checking_;
  ThreadPool& pool_;
  std::map<pg_handle, SharedTensor> tensors_;

  std::optional<Finding> finding_;
};

}  // namespace plangate::gates
