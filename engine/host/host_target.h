// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/host/attention.h"
#include "engine/host/delta_net.h"
#include "engine/target/target.h"

namespace plangate {

// attn_step and gdn_step on the host, behind the Target interface: what the engine uses where a
// target lacks them, and what the CPU target adds its gemv to. Weights are read in place.
class HostTarget : public Target {
 public:
  HostTarget(const HostKernels& kernels, ThreadPool& pool);

  [[nodiscard]] std::string name() const override { return "host"; }
  [[nodiscard]] const pg_caps& caps() const override { return caps_; }

  void load_block(const pg_block& block, std::span<pg_handle> handles) override;
  void release(pg_handle handle) noexcept override;
  pg_handle alloc(std::size_t bytes) override;
  void read(pg_handle buffer, std::size_t offset, std::span<std::uint8_t> to) override;
  void write(pg_handle buffer, std::size_t offset, Bytes from) override;
  void copy(pg_handle to, std::size_t to_offset, pg_handle from, std::size_t from_offset,
            std::size_t bytes) override;

 protected:
  // Runs one op, whatever the caps say. A receipt of zeros is an ordinary one.
  virtual pg_receipt launch(const pg_op& op);
  [[nodiscard]] std::uint8_t* address(pg_handle buffer, std::size_t offset,
                                      std::size_t bytes) const;
  [[nodiscard]] const MatrixView& tensor(pg_handle handle) const {
    return slots_.at(handle).tensor;
  }

  pg_caps caps_;

 private:
  struct Slot {
    MatrixView tensor;
    Pages buffer;
  };

  void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) override;
  pg_handle add(Slot slot);

  std::vector<Slot> slots_;
  std::vector<pg_handle> vacant_;
  HostAttention attention_;
  HostDeltaNet delta_net_;
};

}  // namespace plangate
