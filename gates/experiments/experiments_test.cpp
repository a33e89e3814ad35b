// SPDX-License-Identifier: Apache-2.0
#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "engine/base/output.h"
#include "engine/base/rng.h"
#include "fixtures/models.h"
#include "fixtures/prompts.h"
#include "gates/experiments/greedy.h"
#include "gates/experiments/llm/steps.h"
#include "gates/report/metrics.h"

namespace plangate::experiments {
namespace {

TEST(Metrics, FollowTheirFormulas) {
  ThreadPool pool(2);
  Comparison comparison;
  const std::vector<float> reference{3, 4, 0, 0};
  comparison.add_rows(reference, std::vector<float>{3, 4, 0, 0.5F}, 2, pool);
  EXPECT_DOUBLE_EQ(comparison.value(Metric::kSnr), 20);
  EXPECT_DOUBLE_EQ(comparison.value(Metric::kMse), 0.0625);
  EXPECT_DOUBLE_EQ(comparison.value(Metric::kMae), 0.125);
  EXPECT_DOUBLE_EQ(comparison.value(Metric::kPercentileMax), 0.5);
  EXPECT_NEAR(comparison.value(Metric::kKurtosis), 7.0 / 3, 1e-12);
  EXPECT_NEAR(comparison.value(Metric::kKld), (std::log((1 + std::exp(0.5)) / 2) - 0.25) / 2, 1e-7);
}

TEST(Metrics, AnInfiniteSnrSurvivesJson) {
  ThreadPool pool(1);
  Comparison comparison;
  const std::vector<float> same{1, 2};
  comparison.add_rows(same, same, 2, pool);
  Json object = Json::object();
  put_figure(object, "snr", comparison.value(Metric::kSnr));
  const Json read = Json::parse(object.dump(), "");
  const JsonOrigin origin{"", Reason::kUsage, ""};
  EXPECT_TRUE(read.find("snr")->is_null());
  EXPECT_EQ(figure_in(Field(read, origin), "snr"), INFINITY);
}

TEST(Metrics, CountLabels) {
  Classification counts;
  const std::vector<float> scores{6, 5, 4, 3, 2, 1};
  for (const std::size_t label : {0, 0, 1, 5}) counts.add_row(scores, label);
  EXPECT_DOUBLE_EQ(counts.value(Metric::kTop1), 0.5);
  EXPECT_DOUBLE_EQ(counts.value(Metric::kTop5), 0.75);
  EXPECT_DOUBLE_EQ(counts.value(Metric::kF1), 2.0 / 3 / 3);
}

TEST(Range, GivesZeroAnExactCode) {
  Range range;
  range.cover(std::vector<float>{-1, 4.1F, INFINITY, NAN});
  const InputFormat input = range.format(InputScheme::kI8Static);
  EXPECT_FLOAT_EQ(input.scale, 0.02F);
  EXPECT_EQ(input.zero_point, -78);
  EXPECT_EQ(range.format(InputScheme::kI16Static).zero_point, 0);
  EXPECT_EQ(Range().format(InputScheme::kI8Static).scale, 1);
}

TEST(Grid, LandsWithinHalfAStep) {
  Rng rng(1);
  std::vector<float> weights(3 * 200);
  for (float& weight : weights) weight = rng.uniform(-1, 1);
  for (const Scheme scheme : {Scheme::kW4A8Dynamic, Scheme::kW8A8}) {
    for (const std::int64_t group : {0, 32, 128}) {
      const Grid grid({.scheme = scheme, .group = group});
      const Rounded rounded = grid.round(weights, 200);
      CodeRow stored;
      std::vector<float> decoded(200);
      rounded.to_code_row(2, grid.format(), stored);
      stored.to_floats(grid.format(), decoded);
      // A bf16 scale can be 2^-8 short of covering the largest weight.
      for (std::size_t k = 0; k < decoded.size(); ++k)
        EXPECT_LE(std::abs(decoded[k] - weights[400 + k]),
                  0.53 * rounded.scales[2 * rounded.spans() + k / rounded.span]);
    }
  }
}

// Layer i adds harms[i] to the KLD while it is narrow.
class Additive final : public MixedModel {
 public:
  Additive() {
    for (std::size_t i = 0; i < harms_.size(); ++i)
      layers.push_back({std::to_string(i), 10, i == 3 ? 110U : 20U});
  }
  Quality probe(const std::vector<bool>& wide) override {
    Quality quality;
    for (std::size_t i = 0; i < wide.size(); ++i) quality.kld += wide[i] ? 0 : harms_[i];
    return quality;
  }
  Quality check(const std::vector<bool>& wide) override { return probe(wide); }

 private:
  std::vector<double> harms_{0, 4, 1, 5, 2};
};

TEST(Greedy, StopsAtTheFloorOrTheBudget) {
  Additive model;
  using Names = std::set<std::string>;
  EXPECT_EQ(choose_mix(model, {.greedy = true, .max_kld = 8}).widened, Names{"1"});
  EXPECT_EQ(choose_mix(model, {.greedy = true, .max_bytes = 79}).widened, (Names{"1", "4"}));
  EXPECT_EQ(choose_mix(model, {.greedy = true}).widened, (Names{"1", "4"}));
  EXPECT_EQ(*choose_mix(model, {.greedy = true, .max_kld = 1, .max_bytes = 79}).facts.find("met"),
            Json(false));
}

class Folds : public testing::TestWithParam<const char*> {};

// This is why AWQ's and SmoothQuant's scaling leave the float output unchanged but for rounding.
TEST_P(Folds, KeepTheFloatOutput) {
  ThreadPool pool(2);
  const Source source = fixtures::make_model(GetParam());
  const std::vector<Token> tokens = fixtures::random_tokens(6, source.config.vocabulary, 0);
  const auto logits_of = [&](const Changes& changes) {
    Candidate candidate{source};
    candidate.scale(changes.factors);
    const TempFolder folder;
    write_pack(
        candidate.floats, {WeightChoice::kFloat}, [](Plan& plan) { plan.policy.kv = KvType::kF32; },
        folder.path(), pool);
    return CpuModel(load_pack(folder.path()), pool, tokens.size()).logits(tokens);
  };
  const auto snr_of = [&, reference = logits_of({})](const Changes& changes) {
    Comparison comparison;
    comparison.add_rows(reference, logits_of(changes), source.config.vocabulary, pool);
    return comparison.value(Metric::kSnr);
  };
  Rng rng(2);
  Changes changes;
  for (std::size_t layer = 0; layer < source.config.layers.size(); ++layer) {
    for (const FoldSite& site : fold_sites(source.config, layer)) {
      std::vector<float> scales(site.channels);
      for (float& scale : scales) scale = rng.uniform(0.2F, 5);
      changes.fold(site, scales);
    }
  }
  EXPECT_GT(snr_of(changes), 90);
  changes.factors.erase(layer_tensor(0, "input_layernorm.weight"));
  EXPECT_LT(snr_of(changes), 40);
}

INSTANTIATE_TEST_SUITE_P(Fixtures, Folds, testing::Values("tiny", "tiny-dense", "tiny-moe"));

}  // namespace
}  // namespace plangate::experiments
