// SPDX-License-Identifier: Apache-2.0
// What a Forward gave for one sequence, kept so that two can be compared.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "gates/runner/gate.h"

namespace plangate::gates {

// Under a tolerance, logits are held to this mean KL divergence. Any change at all rolls the
// rounding of int8 activations again, which alone gives about 1e-3.
inline constexpr double kToleratedDivergence = 1e-2;

struct Transcript {
  void add(const Prediction& prediction);
  // Feeds the tokens in pieces whose sizes go round `pieces`, keeping every row of logits.
  void feed(Forward& forward, std::span<const Token> tokens,
            std::span<const std::size_t> pieces = {}, Phase phase = Phase::kPrompt);

  std::vector<float> logits;
  std::vector<Token> best;
  std::vector<StateArray> state;
};

// Adds a failure if the two differ, and gives the mean KL divergence between their logits.
double compare_transcripts(const Context& context, const std::string& place,
                           const Transcript& expected, const Transcript& actual, Result& result);

}  // namespace plangate::gates
