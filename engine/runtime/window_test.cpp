// SPDX-License-Identifier: Apache-2.0
// Sliding windows, in sequences long enough that their caches wrap.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstddef>
#include <span>
#include <vector>

#include "engine/runtime/engine.h"
#include "fixtures/models.h"
#include "fixtures/prompts.h"
#include "fixtures/testing.h"
#include "oracle/exact/oracle.h"
#include "targets/cpu/cpu_target.h"

namespace plangate {
namespace {

constexpr std::size_t kWindowWords = 260;
constexpr std::size_t kPastTheRing = 830;

// Its one layer has the window.
Source windowed(std::size_t window) {
  return fixtures::make_model(
      {.family = "mistral",
       .vocabulary = kWindowWords,
       .hidden = 8,
       .ffn = 8,
       .context = kMaxContext,
       .layers = {Mixer::kAttn},
       .attention = {.heads = 2, .kv_heads = 1, .head_dim = 4, .rotary_dims = 4},
       .window = {.size = window, .layers = {0}}},
      false, 1);
}

TEST(Window, GivesTheOraclesLogitsAndStateInAnyChunks) {
  const std::vector<Token> tokens = fixtures::random_tokens(kPastTheRing, kWindowWords, 0);
  for (const auto& [window, kv] :
       {std::pair{1, KvType::kF32}, std::pair{37, KvType::kF16}, std::pair{300, KvType::kInt8}}) {
    testing::Packed packed(windowed(window));
    packed.pack.plan.policy.kv = kv;
    const auto reference = oracle::open(packed.pack, packed.pool);
    const std::span<const float> expected = reference->feed(tokens, Want::kAllLogits).logits;
    ThreadPool pool(2);
    const auto target = cpu::open_target(best_isa(), pool);
    Engine engine(packed.pack, *target, pool, tokens.size());
    for (const std::size_t chunk : {1, 13, 128}) {
      engine.reset();
      for (std::size_t at = 0; at < tokens.size(); at += chunk) {
        const auto part = std::span(tokens).subspan(at, std::min(chunk, tokens.size() - at));
        ASSERT_TRUE(
            std::ranges::equal(engine.feed(part, Want::kAllLogits).logits,
                               expected.subspan(at * kWindowWords, part.size() * kWindowWords)))
            << "a window of " << window << ", in chunks of " << chunk << ", at " << at;
      }
      EXPECT_EQ(collect(engine.state(), &StateArray::bytes),
                collect(reference->state(), &StateArray::bytes));
    }
  }
}

TEST(Window, BoundsTheCacheAndRefusesToCutBackPastIt) {
  testing::Packed packed(windowed(37));
  const auto target = cpu::open_target(best_isa(), packed.pool);
  Engine engine(packed.pack, *target, packed.pool, kMaxContext);
  const std::vector<Token> tokens = fixtures::random_tokens(kPastTheRing, kWindowWords, 0);
  const std::vector<float> expected = packed.logits(tokens);
  const auto ends_rightly = [&] {
    return std::ranges::equal(
        engine.feed(std::span(tokens).subspan(engine.position()), Want::kLastLogits).logits,
        std::span(expected).last(kWindowWords));
  };
  engine.feed(std::span(tokens).first(820), Want::kNothing);
  const Snapshot snapshot = engine.snapshot();
  EXPECT_EQ(snapshot.states.front().shape.attn.capacity, 512U);

  EXPECT_REFUSED(engine.truncate(820 - 512 + 36), "state-not-truncatable: a window's cache");
  engine.feed(fixtures::random_tokens(256, kWindowWords, 1), Want::kNothing);
  engine.truncate(820);
  EXPECT_TRUE(ends_rightly());

  engine.feed(fixtures::random_tokens(600, kWindowWords, 2), Want::kNothing);
  EXPECT_REFUSED(engine.truncate(820), "state-not-truncatable");
  engine.restore(snapshot);
  EXPECT_TRUE(ends_rightly());
}

}  // namespace
}  // namespace plangate
