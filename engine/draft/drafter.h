// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "engine/plan/plan.h"
#include "engine/runtime/drafting.h"

namespace plangate {

class Sequence;

// The best token, with its probability for a confidence. Nothing unless its logit is finite.
[[nodiscard]] std::optional<Draft> likeliest(std::span<const float> logits);

// Takes what followed the longest earlier match of the sequence's end, and of equals the latest. A
// match of n tokens has a confidence of n / (n + 2).
[[nodiscard]] std::unique_ptr<Drafter> ngram_drafter();
// Its confidence is the draft's probability. The head must outlive it, and serve only it.
[[nodiscard]] std::unique_ptr<Drafter> mtp_drafter(DraftHead& head, const ModelConfig& config);
// A smaller model, which drafts only tokens under `vocabulary`. Its sequence and its plan must
// outlive it. It stops drafting where its context ends.
[[nodiscard]] std::unique_ptr<Drafter> model_drafter(Sequence& own, const Plan& plan,
                                                     std::size_t vocabulary);
// For measuring and checking drafting. It knows the `answers`, which are the whole sequence, and
// asks the script what to draft at a position and depth. R is right, W is wrong, L is wrong with a
// right runner-up, and U is right but unsure. Any other letter is no draft.
using DraftScript = std::function<char(std::size_t position, std::size_t depth)>;
[[nodiscard]] std::unique_ptr<Drafter> scripted_drafter(std::vector<Token> answers,
                                                        std::size_t vocabulary, DraftScript script);
// The plan's. Requires that it has one.
[[nodiscard]] std::unique_ptr<Drafter> drafter_for(const Plan& plan, DraftHead& head);

}  // namespace plangate
