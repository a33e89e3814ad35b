// SPDX-License-Identifier: Apache-2.0
#include "gates/checks/math/closeness.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <span>

#include "engine/base/progress.h"
#include "engine/text/perplexity.h"

namespace plangate::gates {
namespace {

// A NaN must fail every bound, and must not upset a sort or a maximum.
double or_infinity(double value) { return std::isnan(value) ? INFINITY : value; }

class Tally {
 public:
  explicit Tally(std::size_t layers) : squared_errors_(layers) {}

  void add_stream(std::size_t layer, std::span<const float> expected,
                  std::span<const float> actual) {
    double error = 0;
    double value = 0;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      error += std::pow(static_cast<double>(actual[i]) - expected[i], 2);
      value += std::pow(expected[i], 2);
    }
    // Each token counts alike: a first token's stream can be a hundred times the others'.
    squared_errors_[layer] += error == 0 ? 0 : or_infinity(error / value);
  }

  void add_logits(std::span<const float> expected, std::span<const float> actual,
                  std::optional<Token> next) {
    for (std::size_t i = 0; i < expected.size(); ++i) {
      worst_ = std::max(worst_, or_infinity(std::abs(actual[i] - expected[i])));
      largest_ = std::max<double>(largest_, std::abs(expected[i]));
    }
    divergences_.push_back(or_infinity(kl_divergence(expected, actual)));
    const auto best = [](std::span<const float> row) {
      return std::ranges::max_element(row) - row.begin();
    };
    agreed_ += best(expected) == best(actual) ? 1 : 0;
    if (!next) return;
    surprise_ += log_partition(actual) - actual[*next];
    float_surprise_ += log_partition(expected) - expected[*next];
    ++scored_;
  }

  Closeness finish() {
    std::sort(divergences_.begin(), divergences_.end());
    const auto count = static_cast<double>(divergences_.size());
    Closeness result{
        .tokens = divergences_.size(),
        .worst_logit = worst_ == 0 ? 0 : or_infinity(worst_ / largest_),
        .mean_kld = std::accumulate(divergences_.begin(), divergences_.end(), 0.0) / count,
        .p99_kld = divergences_[ceil_div(99 * divergences_.size(), 100) - 1],
        .top1_agreement = agreed_ / count,
        .perplexity = std::exp(surprise_ / std::max(scored_, 1.0)),
        .float_perplexity = std::exp(float_surprise_ / std::max(scored_, 1.0))};
    for (const double error : squared_errors_)
      result.layer_errors.push_back(std::sqrt(error / count));
    return result;
  }

 private:
  std::vector<double> squared_errors_;

  std::vector<double> divergences_;
  double worst_ = 0;
  double largest_ = 0;
  double agreed_ = 0;
  double surprise_ = 0;
  double float_surprise_ = 0;
  double scored_ = 0;
};

bool ends_a_layer(const OpTrace& op) {
  return op.label == "residual" && (op.role == Role::kFfnOut || op.role == Role::kExpertOut);
}

}  // namespace

// Independent errors add as squares.
std::size_t Closeness::steepest_layer() const {
  std::vector<double> growth(layer_errors.size());
  for (std::size_t i = 0; i < growth.size(); ++i) {
    if (!std::isfinite(layer_errors[i])) return i;
    growth[i] = std::pow(layer_errors[i], 2) - (i == 0 ? 0 : std::pow(layer_errors[i - 1], 2));
  }
  return std::ranges::max_element(growth) - growth.begin();
}

Json Closeness::to_json() const {
  return Json::object({{"tokens", tokens},
                       {"max_relative_error", worst_logit},
                       {"mean_kld", mean_kld},
                       {"p99_kld", p99_kld},
                       {"top1_agreement", top1_agreement},
                       {"perplexity", perplexity},
                       {"float_perplexity", float_perplexity},
                       {"layer_errors", Json::array(layer_errors)},
                       {"steepest_layer", steepest_layer()}});
}

Closeness measure_closeness(Forward& forward, const ModelConfig& model, const Baseline& baseline,
                            const Sequences& sequences, std::size_t most_tokens) {
  Tally tally(model.layers.size());
  std::size_t done = 0;
  forward.observe([&](const OpTrace& op) {
    for (std::size_t row = 0; ends_a_layer(op) && row < op.values.size() / op.cols; ++row)
      tally.add_stream(op.layer, baseline.stream(op.layer, done + op.first_position + row),
                       op.values.subspan(row * op.cols, op.cols));
  });
  Progress progress("exact oracle");
  for (std::size_t i = 0; i < sequences.size() && done < most_tokens; ++i) {
    const auto tokens =
        std::span(sequences[i]).first(std::min(sequences[i].size(), most_tokens - done));
    forward.reset();
    const std::span<const float> logits = forward.feed(tokens, Want::kAllLogits).logits;
    for (std::size_t row = 0; row < tokens.size(); ++row)
      tally.add_logits(baseline.logits(done + row),
                       logits.subspan(row * model.vocabulary, model.vocabulary),
                       row + 1 < tokens.size() ? std::optional(tokens[row + 1]) : std::nullopt);
    done += tokens.size();
    progress.update(i + 1, sequences.size());
  }
  forward.observe({});
  return tally.finish();
}

}  // namespace plangate::gates
