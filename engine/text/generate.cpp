// SPDX-License-Identifier: Apache-2.0
#include "engine/text/generate.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "engine/core/portable_math.h"
#include "engine/core/refusal.h"
#include "engine/core/rng.h"

namespace plangate {
namespace {

constexpr std::size_t kLogitRowsAtOnce = 128;

}  // namespace

Token sample(std::span<const float> logits, const Sampling& sampling, std::size_t position) {
  // Tokens under e^-30 of the best could not be drawn once in the life of a program.
  constexpr double kNegligible = -30;
  float top = -std::numeric_limits<float>::infinity();
  for (const float logit : logits) top = std::max(top, logit);
  std::vector<Token> kept;
  for (Token id = 0; id < logits.size(); ++id) {
    if (logits[id] == top || (logits[id] - top) / sampling.temperature > kNegligible)
      kept.push_back(id);
  }
  if (!std::isfinite(top)) return kept.empty() ? 0 : kept.front();
  if (sampling.top_k != 0 || sampling.top_p < 1) {
    const auto likelier = [&](Token a, Token b) {
      return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
    };
    if (sampling.top_k != 0 && sampling.top_k < kept.size()) {
      std::nth_element(kept.data(), kept.data() + sampling.top_k, kept.data() + kept.size(),
                       likelier);
      kept.resize(sampling.top_k);
    }
    std::sort(kept.begin(), kept.end(), likelier);
  }
  std::vector<double> cumulative;
  cumulative.reserve(kept.size());
  double total = 0;
  for (const Token id : kept)
    cumulative.push_back(total += portable_exp((logits[id] - top) / sampling.temperature));
  const auto last =
      std::lower_bound(cumulative.begin(), cumulative.end() - 1, sampling.top_p * total);
  const double draw = Rng(sampling.seed, position).unit() * *last;
  return kept[std::upper_bound(cumulative.begin(), last, draw) - cumulative.begin()];
}

std::vector<Token> generate(Forward& forward, std::span<const Token> prompt,
                            const GenerateOptions& options) {
  const bool greedy = options.sampling.temperature == 0;

  Prediction prediction;
  if (options.on_prompt_logits && !prompt.empty()) {
    for (std::size_t done = 0; done < prompt.size(); done += kLogitRowsAtOnce) {
      prediction = forward.feed(
          prompt.subspan(done, std::min(kLogitRowsAtOnce, prompt.size() - done)), Want::kAllLogits);
      options.on_prompt_logits(prediction.logits);
    }
  } else {
    prediction = forward.feed(prompt, Want::kLastLogits);
  }
  std::vector<Token> tokens;
  while (tokens.size() < options.max_tokens) {
    // NaN logits make token 0 the best, and stay in the state, so after a 0 they are worth a look.
    if (!tokens.empty())
      prediction = forward.feed({&tokens.back(), 1},
                                greedy && tokens.back() != 0 ? Want::kLastBest : Want::kLastLogits);
    const std::span<const float> logits =
        prediction.logits.last(prediction.logits.size() / prediction.best.size());
    const Token best = prediction.best.back();
    if (best < logits.size() && !std::isfinite(logits[best])) {
      refuse(
          Reason::kLogitsNotFinite,
          fmt::format("the best logit at position {} is {}", forward.position() - 1, logits[best]),
          "try --kv f32, in case the cache overflows; otherwise the weights are damaged, or "
          "`plangate gate` will show that the target is wrong");
    }
    tokens.push_back(greedy ? best : sample(logits, options.sampling, forward.position()));
    if (options.on_token) options.on_token(tokens.back());
    if (std::ranges::find(options.stop_tokens, tokens.back()) != options.stop_tokens.end()) break;
  }
  return tokens;
}

}  // namespace plangate
