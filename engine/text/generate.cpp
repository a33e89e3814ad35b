// SPDX-License-Identifier: Apache-2.0
#include "engine/text/generate.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "engine/base/portable_math.h"
#include "engine/base/refusal.h"
#include "engine/base/rng.h"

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
  if (sampling.top_k != 0 || sampling.top_p < 1 || sampling.min_p > 0) {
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
  auto last = std::lower_bound(cumulative.begin(), cumulative.end() - 1, sampling.top_p * total);
  while (last != cumulative.begin() && *last - last[-1] < sampling.min_p) --last;
  const double draw = Rng(sampling.seed, position).unit() * *last;
  return kept[std::upper_bound(cumulative.begin(), last, draw) - cumulative.begin()];
}

std::uint32_t random_seed() { return std::random_device()(); }

bool GenerateOptions::stops_at(Token token) const {
  return std::ranges::count(stop_tokens, token) != 0;
}

Prediction feed_prompt(Forward& forward, std::span<const Token> prompt,
                       const GenerateOptions& options) {
  if (!options.on_prompt_logits || prompt.empty()) return forward.feed(prompt, Want::kLastLogits);
  Prediction prediction;
  for (std::size_t done = 0; done < prompt.size(); done += kLogitRowsAtOnce) {
    prediction = forward.feed(
        prompt.subspan(done, std::min(kLogitRowsAtOnce, prompt.size() - done)), Want::kAllLogits);
    options.on_prompt_logits(prediction.logits);
  }
  return prediction;
}

// NaN logits make token 0 the best, and stay in the state, so after a 0 they are worth a look.
bool TokenChooser::needs_logits_after(Token token) const {
  return options_.sampling.temperature != 0 || adjusts_logits() || token == 0 || options_.on_logits;
}

bool TokenChooser::adjusts_logits() const {
  return options_.repetition_penalty != 1 || options_.presence_penalty != 0 ||
         options_.frequency_penalty != 0 || !options_.logit_bias.empty();
}

std::vector<float> TokenChooser::adjusted(std::span<const float> logits) const {
  std::vector<float> result(logits.begin(), logits.end());
  const auto penalty = static_cast<float>(options_.repetition_penalty);
  for (const std::span<const Token> seen : {options_.history, std::span<const Token>(tokens_)}) {
    for (const Token id : seen)
      result[id] = logits[id] < 0 ? logits[id] * penalty : logits[id] / penalty;
  }
  std::vector<bool> present(logits.size());
  for (const Token id : tokens_) {
    result[id] -= static_cast<float>(options_.frequency_penalty +
                                     (present[id] ? 0 : options_.presence_penalty));
    present[id] = true;
  }
  for (const auto& [id, bias] : options_.logit_bias) result[id] += bias;
  return result;
}

Token TokenChooser::pick(std::span<const float> logits, Token best, std::size_t position) const {
  std::vector<float> changed;
  if (adjusts_logits()) {
    changed = adjusted(logits);
    logits = changed;
    best = static_cast<Token>(std::ranges::max_element(changed) - changed.begin());
  }
  return options_.sampling.temperature == 0 ? best : sample(logits, options_.sampling, position);
}

Token TokenChooser::choose(const Prediction& prediction, std::size_t row, std::size_t position) {
  const std::size_t words = prediction.logits.size() / prediction.best.size();
  const std::span<const float> logits = prediction.logits.subspan(row * words, words);
  const Token best = prediction.best[row];
  if (best < logits.size() && !std::isfinite(logits[best])) {
    refuse(Reason::kLogitsNotFinite,
           fmt::format("the best logit at position {} is {}", position - 1, logits[best]),
           "try --kv f32, in case the cache overflows; otherwise the weights are damaged, or "
           "`plangate gate` will show that the target is wrong");
  }
  if (options_.on_logits) options_.on_logits(logits);
  tokens_.push_back(pick(logits, best, position));
  if (options_.on_token) options_.on_token(tokens_.back());
  return tokens_.back();
}

bool TokenChooser::done() const {
  return tokens_.size() == options_.max_tokens ||
         (options_.is_cancelled && options_.is_cancelled()) ||
         (!tokens_.empty() && options_.stops_at(tokens_.back()));
}

std::vector<Token> generate(Forward& forward, std::span<const Token> prompt,
                            const GenerateOptions& options) {
  Prediction prediction = feed_prompt(forward, prompt, options);
  TokenChooser chooser(options);
  while (!chooser.done()) {
    const Token token = chooser.choose(prediction, prediction.best.size() - 1, forward.position());
    if (!chooser.done())
      prediction = forward.feed(
          {&token, 1}, chooser.needs_logits_after(token) ? Want::kLastLogits : Want::kLastBest,
          Phase::kGeneration);
  }
  return chooser.tokens();
}

}  // namespace plangate
