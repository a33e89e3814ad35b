// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "engine/target/target.h"

namespace plangate {

// A target that hands every call to another, for wrappers to override.
class ForwardingTarget : public Target {
 public:
  explicit ForwardingTarget(std::unique_ptr<Target> inner) : inner_(std::move(inner)) {}

  [[nodiscard]] std::string name() const override { return inner_->name(); }
  [[nodiscard]] const pg_caps& caps() const override { return inner_->caps(); }
  [[nodiscard]] Isa host_isa() const override { return inner_->host_isa(); }
  [[nodiscard]] const TargetCode& code() const override { return inner_->code(); }
  [[nodiscard]] std::optional<double> modelled_seconds() const override {
    return inner_->modelled_seconds();
  }
  void load_block(const pg_block& block, std::span<pg_handle> handles) override {
    inner_->load_block(block, handles);
  }
  void release(pg_handle handle) noexcept override { inner_->release(handle); }
  pg_handle alloc(std::size_t bytes) override { return inner_->alloc(bytes); }
  void read(pg_handle buffer, std::size_t offset, std::span<std::uint8_t> to) override {
    inner_->read(buffer, offset, to);
  }
  void write(pg_handle buffer, std::size_t offset, Bytes from) override {
    inner_->write(buffer, offset, from);
  }
  void copy(pg_handle to, std::size_t to_offset, pg_handle from, std::size_t from_offset,
            std::size_t bytes) override {
    inner_->copy(to, to_offset, from, from_offset, bytes);
  }
  [[nodiscard]] bool has_programs() const override { return inner_->has_programs(); }
  bool supports(const pg_instruction& instruction) override {
    return inner_->supports(instruction);
  }
  pg_handle prepare(const pg_segment& segment) override { return inner_->prepare(segment); }
  void execute(pg_handle prepared, const pg_arguments& arguments,
               std::span<pg_receipt> receipts) override {
    inner_->execute(prepared, arguments, receipts);
  }
  void discard(pg_handle prepared) noexcept override { inner_->discard(prepared); }

  [[nodiscard]] Target& inner() const { return *inner_; }

 private:
  void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) override {
    inner_->submit(ops, receipts);
  }

  std::unique_ptr<Target> inner_;
};

// One that runs no programs, so that a wrapper sees every launch.
class SingleSteps : public ForwardingTarget {
 public:
  using ForwardingTarget::ForwardingTarget;
  [[nodiscard]] bool has_programs() const override { return false; }
};

}  // namespace plangate
