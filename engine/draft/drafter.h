// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "engine/plan/plan.h"
#include "engine/runtime/drafting.h"

namespace plangate {

// Takes what followed the longest earlier match of the sequence's end, and of equals the latest. A
// match of n tokens has a confidence of n / (n + 2).
[[nodiscard]] std::unique_ptr<Drafter> ngram_drafter();
// Its confidence is the draft's probability. The head must outlive it, and serve only it.
[[nodiscard]] std::unique_ptr<Drafter> mtp_drafter(DraftHead& head, const ModelConfig& config);
// The plan's. Requires that it has one.
[[nodiscard]] std::unique_ptr<Drafter> drafter_for(const Plan& plan, DraftHead& head);

}  // namespace plangate
