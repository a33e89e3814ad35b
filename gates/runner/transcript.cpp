// SPDX-License-Identifier: Apache-2.0
#include "gates/runner/transcript.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/text/perplexity.h"

namespace plangate::gates {

void Transcript::add(const Prediction& prediction) {
  logits.insert(logits.end(), prediction.logits.begin(), prediction.logits.end());
  best.insert(best.end(), prediction.best.begin(), prediction.best.end());
}

void Transcript::feed(Forward& forward, std::span<const Token> tokens,
                      std::span<const std::size_t> pieces, Phase phase) {
  for (std::size_t turn = 0; !tokens.empty(); ++turn) {
    const std::size_t count =
        pieces.empty() ? tokens.size() : std::min(tokens.size(), pieces[turn % pieces.size()]);
    add(forward.feed(tokens.first(count), Want::kAllLogits, phase));
    tokens = tokens.subspan(count);
  }
  state = forward.state();
}

double compare_transcripts(const Context& context, const std::string& place,
                           const Transcript& expected, const Transcript& actual, Result& result) {
  const std::size_t words = context.plan().model.vocabulary;
  const auto logits = compare_exactly("logits", Element::kF32, words, bytes_of(expected.logits),
                                      bytes_of(actual.logits));
  double divergence = 0;
  for (std::size_t at = 0; logits && at < expected.logits.size(); at += words) {
    divergence += kl_divergence(std::span(expected.logits).subspan(at, words),
                                std::span(actual.logits).subspan(at, words)) /
                  static_cast<double>(expected.best.size());
  }
  if (context.options.tolerance_bits) {
    if (!(divergence <= kToleratedDivergence))
      result.fail(place, fmt::format("the mean KL divergence is {:.3g}, over the tolerated {}",
                                     divergence, kToleratedDivergence));
    return divergence;
  }
  if (logits) {
    result.fail(fmt::format("{}, token {}", place, logits->row), *logits);
    result.failures.back().where["token"] = logits->row;
  } else if (const auto best = compare_exactly("the best token", Element::kI32, 1,
                                               bytes_of(expected.best), bytes_of(actual.best))) {
    result.fail(fmt::format("{}, token {}, lm_head", place, best->row), *best);
  } else {
    for (std::size_t i = 0; i < expected.state.size(); ++i) {
      const StateArray& array = expected.state[i];
      const auto found = compare_exactly(array.name, state_element(array.element_bytes),
                                         array.row_elements, array.bytes, actual.state.at(i).bytes);
      if (!found) continue;
      result.fail(fmt::format("{}, the state of layer {}", place, array.layer), *found);
      result.failures.back().where["layer"] = array.layer;
      break;
    }
  }
  return divergence;
}

}  // namespace plangate::gates
