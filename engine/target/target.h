// SPDX-License-Identifier: Apache-2.0
// The C++ face of plangate_target.h and plangate_program.h, whose comments are the contract.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/files.h"
#include "engine/base/isa.h"
#include "engine/base/thread_pool.h"
#include "engine/include/plangate/plangate_program.h"
#include "engine/plan/plan.h"
#include "engine/target/kernel_table.h"
#include "engine/target/options.h"

namespace plangate {

enum class Basis { kMeasured, kEmulated, kModelled };
constexpr auto enum_names(Basis /*unused*/) { return names("measured", "emulated", "modelled"); }

// Failures are refusals.
class Target {
 public:
  Target() = default;
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  virtual ~Target() = default;

  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] virtual const pg_caps& caps() const = 0;
  // The instruction set for the host's share of the work.
  [[nodiscard]] virtual Isa host_isa() const { return best_isa(); }
  [[nodiscard]] virtual const TargetCode& code() const;
  // For a model of a device: how long that device would have worked so far.
  [[nodiscard]] virtual std::optional<double> modelled_seconds() const { return std::nullopt; }

  virtual void load_block(const pg_block& block, std::span<pg_handle> handles) = 0;
  virtual void release(pg_handle handle) noexcept = 0;
  virtual pg_handle alloc(std::size_t bytes) = 0;
  virtual void read(pg_handle buffer, std::size_t offset, std::span<std::uint8_t> to) = 0;
  virtual void write(pg_handle buffer, std::size_t offset, Bytes from) = 0;
  virtual void copy(pg_handle to, std::size_t to_offset, pg_handle from, std::size_t from_offset,
                    std::size_t bytes) = 0;

  [[nodiscard]] virtual bool has_programs() const { return false; }
  // These four require that it has.
  virtual bool supports(const pg_instruction& instruction);
  virtual pg_handle prepare(const pg_segment& segment);
  virtual void execute(pg_handle prepared, const pg_arguments& arguments,
                       std::span<pg_receipt> receipts);
  virtual void discard(pg_handle /*prepared*/) noexcept {}

  // Refuses ops past the caps, and runs the rest. Fills in a receipt for each.
  void submit(std::span<const pg_op> ops, std::span<pg_receipt> receipts);
  pg_receipt submit(const pg_op& op);

  [[nodiscard]] bool serves(OpKind op) const;
  [[nodiscard]] bool serves(Kind kind) const {
    return (caps().kinds & PG_BIT(static_cast<unsigned>(kind))) != 0;
  }
  [[nodiscard]] bool serves(KvType type) const {
    return (caps().kv_types & PG_BIT(static_cast<unsigned>(type))) != 0;
  }
  [[nodiscard]] Basis basis() const { return static_cast<Basis>(caps().basis); }

 private:
  virtual void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) = 0;
};

// What a target is opened with.
struct TargetSetup {
  ThreadPool& pool;  // Must outlive the target.
  const Plan* plan = nullptr;
  Path kernels_dir;
};

using TargetOpener = std::function<std::unique_ptr<Target>(const TargetSetup&)>;

// Releases a tensor or a buffer. The target must outlive it.
class Owned {
 public:
  Owned() = default;
  Owned(Target& target, pg_handle handle) : target_(&target), handle_(handle) {}
  Owned(Owned&& other) noexcept
      : target_(std::exchange(other.target_, nullptr)), handle_(other.handle_) {}
  Owned& operator=(Owned&& other) noexcept {
    std::swap(target_, other.target_);
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Owned() {
    if (target_ != nullptr) target_->release(handle_);
  }

  [[nodiscard]] pg_handle get() const { return handle_; }

 private:
  Target* target_ = nullptr;
  pg_handle handle_ = 0;
};

// `name` must outlive the result.
[[nodiscard]] pg_tensor describe_tensor(const char* name, const Layout& layout, std::size_t offset);
[[nodiscard]] Layout layout_of(const pg_tensor& tensor);
[[nodiscard]] std::vector<Owned> load_tensors(Target& target, const std::uint8_t* base, int fd,
                                              std::span<const pg_tensor> tensors);

// The plan as a plug-in or a worker is given it: in version 1, which every release of theirs can
// read.
[[nodiscard]] std::string plan_for_target(const Plan* plan);

// Refuses `value` above `limit`, which is the cap called `cap`.
void check_limit(const Target& target, std::string_view cap, std::size_t value, std::size_t limit,
                 std::string_view remedy);

}  // namespace plangate
