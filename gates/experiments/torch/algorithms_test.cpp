// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/torch/algorithms.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <string>

#include "fixtures/models.h"

namespace plangate::experiments {
namespace {

// On white noise nothing beats rounding to nearest, so these have a power-law spectrum.
Tensor correlated(Size rows, Size cols) {
  at::manual_seed(1);
  const Tensor mixing = at::randn({cols, cols}) / at::arange(1, cols + 1, at::kFloat).unsqueeze(1);
  return at::randn({rows, cols}).mm(mixing);
}

double error_of(const Tensor& expected, const Tensor& actual) {
  return (at::mse_loss(actual, expected) / expected.square().mean()).item<double>();
}

TEST(Gptq, WithADiagonalHessianIsRoundToNearest) {
  const Tensor weights = at::randn({40, 300});
  for (const std::int64_t group : {0, 32}) {
    for (const bool act_order : {false, true}) {
      const Grid grid({.group = group});
      EXPECT_TRUE(gptq(grid, weights, (at::rand({300}) + 0.1).diag(),
                       {.clip = false, .act_order = act_order}) == round_to_nearest(grid, weights));
    }
  }
}

TEST(Gptq, BeatsRoundToNearestOnUnseenInputs) {
  const Tensor inputs = correlated(4096, 256);
  const Tensor seen = inputs.slice(0, 0, 2048);
  const Tensor unseen = inputs.slice(0, 2048);
  const Tensor weights = at::randn({256, 256});
  const Grid grid({.group = 0});
  const auto error = [&](const Rounded& rounded) {
    return error_of(unseen.mm(weights.t()), unseen.mm(decode(rounded).t()));
  };
  EXPECT_LT(error(gptq(grid, weights, seen.t().mm(seen), {.clip = false})),
            0.15 * error(round_to_nearest(grid, weights)));
}

class OnABlock : public testing::Test {
 protected:
  static constexpr Size kLength = 16;

  // The fixture's weights are ternary, which plain rounding already suits.
  [[nodiscard]] Block fresh() const {
    Block block(candidate, 0, kLength);
    at::manual_seed(2);
    for (const std::string& name : block.matrices) {
      Tensor& weights = block.weights.at(name);
      weights = at::randn_like(weights) * weights.std();
    }
    return block;
  }
  // Of the block's output, with its changes' codes or else those nearest.
  [[nodiscard]] double error_once_rounded(Block block) const {
    for (const std::string& name : block.matrices)
      block.weights[name] = decode(block.changes.rounded.contains(name)
                                       ? block.changes.rounded.at(name)
                                       : round_to_nearest(grid, block.weights[name]));
    return error_of(targets, block.run(inputs, 16));
  }

  const Candidate candidate{fixtures::make_model("tiny-dense")};
  const Size hidden = of(candidate.floats.config.hidden);
  const Grid grid{{.group = 0}};
  const Tensor inputs =
      (correlated(16 * kLength, hidden) * at::randn({hidden}).exp()).view({16, kLength, hidden});
  const Tensor targets = fresh().run(inputs, 16);
};

TEST_F(OnABlock, AutoRoundWithNoStepsIsRoundToNearest) {
  Block block = fresh();
  auto_round(block, grid, inputs, targets, {.steps = 0});
  const Block original = fresh();
  ASSERT_EQ(block.changes.rounded.size(), 7);
  for (const auto& [name, rounded] : block.changes.rounded)
    EXPECT_TRUE(rounded == round_to_nearest(grid, original.weights.at(name))) << name;
}

TEST_F(OnABlock, AutoRoundLowersTheError) {
  Block block = fresh();
  auto_round(block, grid, inputs, targets, {.batch = 8, .steps = 50});
  EXPECT_LT(error_once_rounded(block), 0.5 * error_once_rounded(fresh()));
}

TEST_F(OnABlock, AwqAndSmoothQuantScalesKeepTheFloatOutput) {
  for (const bool awq : {true, false}) {
    Block block = fresh();
    static_cast<void>(block.observe(inputs, 16, true));
    for (const FoldSite& site : fold_sites(candidate.floats.config, 0))
      block.fold(site, awq ? awq_scales(block, site, grid) : smoothing_scales(block, site, 0.5));
    const std::string name = layer_tensor(0, "self_attn.q_proj.weight");
    EXPECT_GT(error_of(fresh().weights.at(name), block.weights.at(name)), 1e-2);
    EXPECT_LT(error_of(targets, block.run(inputs, 16)), 1e-10);
    if (awq) {
      EXPECT_LT(error_once_rounded(block), error_once_rounded(fresh()));
    }
  }
}

}  // namespace
}  // namespace plangate::experiments
