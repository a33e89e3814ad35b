// SPDX-License-Identifier: Apache-2.0
#include <cmath>
#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/progress.h"
#include "engine/text/perplexity.h"
#include "gates/experiments/llm/steps.h"
#include "gates/report/metrics.h"

namespace plangate::experiments {
namespace {

// A checkpoint, and a component if its two differ.
using Variant = std::pair<Stage, std::string>;

// Takes every checkpoint through each sequence in turn, so that none is run twice.
class Scorer {
 public:
  Scorer(const Setup& setup, std::size_t length) : setup_(setup), length_(length) {
    for (std::size_t i = 0; i < setup.settings.evaluate.size(); ++i) {
      const Evaluation& asked = setup.settings.evaluate[i];
      const bool compares = is_comparison(asked.metric);
      const bool split = differs(asked.model.stage) || (compares && differs(asked.baseline.stage));
      for (const std::string& component :
           split ? setup.meta.components : std::vector<std::string>{""}) {
        const Variant own = open(asked.model.stage, component);
        wanted_.push_back(
            {i, component, own, compares ? open(asked.baseline.stage, component) : own});
        if (compares) {
          comparisons_[{wanted_.back().baseline, own}];
        } else {
          surprises_[own];
        }
      }
    }
  }

  void add(std::span<const Token> sequence) {
    const std::size_t first = length_ / 2;
    const std::size_t rows = length_ - 1 - first;
    std::map<Variant, std::vector<float>> logits;
    for (auto& [variant, model] : models_)
      logits[variant] = model.logits(sequence.first(length_ - 1), first);
    const std::size_t words = logits.begin()->second.size() / rows;
    for (auto& [pair, comparison] : comparisons_)
      comparison.add_rows(logits.at(pair.first), logits.at(pair.second), words, setup_.pool);
    for (auto& [variant, surprise] : surprises_) {
      for (std::size_t row = 0; row < rows; ++row) {
        const auto own = std::span(logits.at(variant)).subspan(row * words, words);
        surprise += log_partition(own) - own[sequence[first + row + 1]];
      }
    }
    rows_ += static_cast<double>(rows);
  }

  [[nodiscard]] std::vector<Score> scores() const {
    std::vector<Score> all;
    for (const Wanted& each : wanted_) {
      const Metric metric = setup_.settings.evaluate[each.evaluation].metric;
      all.push_back({each.evaluation, each.component,
                     is_comparison(metric)
                         ? comparisons_.at({each.baseline, each.model}).value(metric)
                         : std::exp(surprises_.at(each.model) / rows_)});
    }
    return all;
  }

 private:
  struct Wanted {
    std::size_t evaluation;
    std::string component;
    Variant model;
    Variant baseline;
  };

  const Pack& pack(Stage stage) {
    if (!packs_.contains(stage)) packs_.emplace(stage, load_pack(setup_.checkpoint(stage)));
    return packs_.at(stage);
  }
  bool differs(Stage stage) { return pack(stage).plan.components_differ(); }
  Variant open(Stage stage, const std::string& component) {
    Variant variant{stage, differs(stage) ? component : ""};
    if (!models_.contains(variant))
      models_.try_emplace(
          variant,
          differs(stage) ? component_alone(pack(stage), parse_enum<Component>(component).value())
                         : pack(stage),
          setup_.pool, length_);
    return variant;
  }

  const Setup& setup_;
  std::size_t length_;
  std::map<Stage, Pack> packs_;
  std::map<Variant, CpuModel> models_;
  std::vector<Wanted> wanted_;
  std::map<std::pair<Variant, Variant>, Comparison> comparisons_;  // By baseline and model.
  std::map<Variant, double> surprises_;
  double rows_ = 0;
};

}  // namespace

std::vector<Score> score_checkpoints(const Setup& setup, const Sequences& sequences) {
  Scorer scorer(setup, sequences.front().size());
  Progress progress("evaluating");
  for (std::size_t done = 0; const std::vector<Token>& sequence : sequences) {
    scorer.add(sequence);
    progress.update(++done, sequences.size());
  }
  return scorer.scores();
}

}  // namespace plangate::experiments
