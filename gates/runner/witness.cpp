// SPDX-License-Identifier: Apache-2.0
#include "gates/runner/witness.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/target/forwarding.h"

namespace plangate::gates {
namespace {

class WitnessedTarget final : public ForwardingTarget {
 public:
  WitnessedTarget(std::unique_ptr<Target> target, std::size_t& launches)
      : ForwardingTarget(std::move(target)), launches_(launches) {}

  void execute(pg_handle prepared, const pg_arguments& arguments,
               std::span<pg_receipt> receipts) override {
    inner().execute(prepared, arguments, receipts);
    launches_ += std::ranges::count(receipts, 0U, &pg_receipt::fell_back);
  }

 private:
  void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) override {
    inner().submit(ops, receipts);
    launches_ += std::ranges::count(receipts, 0U, &pg_receipt::fell_back);
  }

  std::size_t& launches_;
};

}  // namespace

TargetOpener LaunchWitness::watching(TargetOpener open) {
  return [this, open = std::move(open)](const TargetSetup& setup) {
    return std::make_unique<WitnessedTarget>(open(setup), launches_);
  };
}

void LaunchWitness::attest(Result& result) const {
  if (launches_ != 0 || result.tests != Tested::kTarget || result.outcome() != Outcome::kPass)
    return;
  result.tests = Tested::kPlangate;
  result.summary += "; no launch ran on the target, so this tested only the host";
}

std::vector<std::string> receipt_claims(const Target& target) {
  if (target.code().signing == Signing::kBuiltIn) return {};
  return {"padded rows, and that no op fell back from the device, are from the target's receipts"};
}

bool is_telling(std::span<const float> values) {
  const auto finite = [](float value) { return std::isfinite(value); };
  const auto first = std::ranges::find_if(values, finite);
  return std::any_of(first, values.end(),
                     [&](float value) { return finite(value) && value != *first; });
}

}  // namespace plangate::gates
