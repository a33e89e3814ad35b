// SPDX-License-Identifier: Apache-2.0
// What keeps a gate that compares two runs from passing with nothing to compare.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "gates/runner/gate.h"

namespace plangate::gates {

// Counts the launches that really ran on a target. It must outlive the targets that it watches.
class LaunchWitness {
 public:
  [[nodiscard]] TargetOpener watching(TargetOpener open);
  // With no launch, a gate of the target has tested only plangate, and its result then says so.
  void attest(Result& result) const;

 private:
  std::size_t launches_ = 0;
};

// What a gate that reads receipts takes on trust. A built-in target's are plangate's own.
[[nodiscard]] std::vector<std::string> receipt_claims(const Target& target);

// Whether there are two finite values that differ. Any broken target might match the oracle on
// results that are all NaN, or all alike.
[[nodiscard]] bool is_telling(std::span<const float> values);

}  // namespace plangate::gates
