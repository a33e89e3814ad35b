// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "engine/host/host_target.h"
#include "engine/host/ops.h"

namespace plangate {

// Runs whole programs in the host's memory. A subclass supplies the products, through `launch`.
class HostPrograms : public HostTarget {
 public:
  HostPrograms(const HostKernels& kernels, ThreadPool& pool)
      : HostTarget(kernels, pool), ops_(kernels, pool) {}

  [[nodiscard]] bool has_programs() const override { return true; }
  bool supports(const pg_instruction& /*instruction*/) override { return true; }
  pg_handle prepare(const pg_segment& segment) override;
  void execute(pg_handle prepared, const pg_arguments& arguments,
               std::span<pg_receipt> receipts) override;
  void discard(pg_handle prepared) noexcept override { segments_.erase(prepared); }

 protected:
  // Requires that it has rows.
  virtual pg_receipt run_instruction(const pg_instruction& instruction,
                                     const pg_arguments& arguments);

 private:
  HostOps ops_;
  std::map<pg_handle, std::vector<pg_instruction>> segments_;
  pg_handle last_prepared_ = 0;
  std::vector<pg_op> launches_;
};

}  // namespace plangate
