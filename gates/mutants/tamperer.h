// SPDX-License-Identifier: Apache-2.0
// The means of planting a fault: a wrapper round a good target. Production code has no switches.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <utility>

#include "engine/target/forwarding.h"
#include "gates/launch/launch.h"

namespace plangate::gates {

// One weight group's share of a product, for a mutant to get wrong.
struct GroupTerm {
  std::span<const std::int8_t> weights;
  std::span<const std::int8_t> inputs;
  Kind kind;
  float scale;  // The weights' scale times the activations'.
};

class Tamperer : public SingleSteps {
 public:
  // Runs one op in a faulty way. A fault that needs a memory is a subclass instead.
  using Launcher = void (*)(Tamperer& target, pg_op op);

  explicit Tamperer(std::unique_ptr<Target> target, Launcher fault = run_plainly)
      : SingleSteps(std::move(target)), fault_(fault) {}

  void load_block(const pg_block& block, std::span<pg_handle> handles) override;

  // Computes a product in plain loops, with the given dot and the given conversion to float.
  void multiply(const pg_op& op, const std::function<std::int32_t(const GroupTerm&)>& dot,
                const std::function<float(std::int64_t)>& to_float = {}) const;
  [[nodiscard]] Buffer read_state(const pg_op& op);
  // Writes bytes [first, end) of `state` back.
  void write_state(const pg_op& op, const Buffer& state, std::size_t first, std::size_t end);

 protected:
  // Runs one op, which it may change first.
  virtual void launch(pg_op op, pg_receipt& /*receipt*/) { fault_(*this, op); }

  Launcher fault_;
  std::map<pg_handle, MatrixView> tensors_;

 private:
  static void run_plainly(Tamperer& target, pg_op op) { target.inner().submit(op); }
  void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) final;
};

[[nodiscard]] std::int32_t plain_dot(const GroupTerm& term);

}  // namespace plangate::gates
