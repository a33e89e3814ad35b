// SPDX-License-Identifier: Apache-2.0
#include <gtest/gtest.h>

#include <optional>
#include <span>
#include <vector>

#include "engine/container/safetensors.h"
#include "engine/draft/draft_loop.h"
#include "engine/import/open.h"
#include "engine/runtime/engine.h"
#include "fixtures/testing.h"
#include "targets/cpu/cpu_target.h"

namespace plangate {
namespace {

TEST(NgramDrafter, FollowsTheLongestMatchAndOffersAnotherToken) {
  const auto after = [](const std::vector<Token>& sequence) {
    return ngram_drafter()->next(sequence, 0);
  };
  const Draft draft = after({1, 2, 3, 7, 9, 3, 8, 1, 2, 3}).value();
  EXPECT_EQ(draft.token, 7U);
  EXPECT_EQ(draft.confidence, 0.6);
  EXPECT_EQ(draft.runner_up, std::optional<Token>(8));
  EXPECT_EQ(after({5, 1, 5, 2, 5}).value().token, 2U);
  EXPECT_FALSE(after({5, 0, 5}).value().runner_up);
  EXPECT_FALSE(after({1, 2, 3}));
  EXPECT_FALSE(after({1}));
}

TEST(DraftHead, GivesTheGoldenLogits) {
  SKIP_WITHOUT_GOLDENS();
  const Path folder = testing::golden_path("models/qwen3_5");
  testing::Packed packed(open_source(folder, {}), {WeightChoice::kFloat});
  packed.pack.plan.policy.kv = KvType::kF32;
  packed.pack.plan.policy.drafter.head = DraftSource::kMtp;
  const Json json = read_json(folder / "expected.json");
  const JsonOrigin origin{"expected.json", Reason::kFileCorrupt, ""};
  const SafetensorsFile stored(folder / "expected.safetensors");
  const auto target = cpu::open_target(best_isa(), packed.pool);
  const std::size_t width = packed.pack.plan.model.hidden;
  std::size_t checked = 0;
  for (const Field& prompt : Field(json, origin).at("prompts").items()) {
    std::vector<Token> tokens;
    for (const std::size_t id : prompt.at("ids").sizes()) tokens.push_back(id);
    Engine engine(packed.pack, *target, packed.pool, tokens.size());
    engine.feed(tokens, Want::kNothing);
    const std::vector<float> hidden = engine.take_hidden();
    tokens.push_back(prompt.at("greedy").sizes().front());
    const SafeTensor& tensor = *stored.find(prompt.at("name").string() + ".mtp_logits");
    const std::vector<float> expected =
        float_tensor(tensor.shape, Kind::kF32, tensor.bytes, nullptr).all_floats();
    for (std::size_t row = 0; row < tensor.shape.front(); ++row) {
      const std::size_t count = tokens.size() - tensor.shape.front() + row;
      const std::span<const float> logits =
          engine
              .draft(std::span(hidden).first(count * width), std::span(tokens).subspan(1, count), 0)
              .logits;
      for (std::size_t i = 0; i < logits.size(); ++i, ++checked)
        ASSERT_NEAR(logits[i], expected[row * logits.size() + i], 2e-4);
    }
  }
  EXPECT_GT(checked, 5000U);
}

}  // namespace
}  // namespace plangate
