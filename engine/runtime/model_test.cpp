// SPDX-License-Identifier: Apache-2.0
#include "engine/runtime/model.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "engine/draft/draft_loop.h"
#include "engine/target/forwarding.h"
#include "fixtures/models.h"
#include "fixtures/prompts.h"
#include "fixtures/testing.h"
#include "oracle/exact/oracle.h"
#include "targets/cpu/cpu_target.h"

namespace plangate {
namespace {

using Tokens = std::vector<Token>;

std::vector<float> copied(const Prediction& prediction) {
  return {prediction.logits.begin(), prediction.logits.end()};
}

struct FailingTarget final : ForwardingTarget {
  using ForwardingTarget::ForwardingTarget;
  void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) override {
    if (submissions_left-- == 0) refuse(Reason::kTargetFailed, "the device was lost", "try again");
    inner().submit(ops, receipts);
  }
  void execute(pg_handle prepared, const pg_arguments& arguments,
               std::span<pg_receipt> receipts) override {
    inner().execute(prepared, arguments, receipts);
    if (submissions_left-- == 0) refuse(Reason::kTargetFailed, "the device was lost", "try again");
  }
  std::size_t submissions_left = ~std::size_t{0};
};

TEST(Model, NoSequenceGoesOnFromAHalfFinishedStep) {
  testing::Packed packed(fixtures::make_model("tiny"));
  packed.pack.plan = in_single_steps(packed.pack.plan);
  FailingTarget target(cpu::open_target(best_isa(), packed.pool));
  Model model(packed.pack, target, packed.pool);
  Sequence first(model, 200);
  Sequence second(model, 200);
  Sequence waiting(model, 200);
  const Tokens two{1, 2};
  const Tokens many = fixtures::random_tokens(130, 509, 0);
  first.feed(two, Want::kNothing);
  const Snapshot snapshot = first.snapshot();

  target.submissions_left = 3;
  EXPECT_REFUSED(model.step(std::vector<Feed>{{&first, two, Want::kLastBest},
                                              {&second, many, Want::kLastBest},
                                              {&waiting, two, Want::kLastBest}}),
                 "target-failed");
  EXPECT_REFUSED(first.feed(two, Want::kNothing), "sequence-spoilt");
  EXPECT_REFUSED(static_cast<void>(second.snapshot()), "sequence-spoilt");
  EXPECT_REFUSED(static_cast<void>(second.state()), "sequence-spoilt");
  EXPECT_EQ(copied(waiting.feed(two, Want::kAllLogits)), packed.logits(two));

  second.reset();
  EXPECT_EQ(copied(second.feed(two, Want::kAllLogits)), packed.logits(two));
  first.restore(snapshot);
  EXPECT_EQ(copied(first.feed(two, Want::kAllLogits)), copied(second.feed(two, Want::kAllLogits)));

  first.look(two, std::vector{-1, 0}, false);
  target.submissions_left = 1;
  EXPECT_REFUSED(first.commit(std::vector<std::size_t>{0}), "target-failed");
  EXPECT_REFUSED(first.feed(two, Want::kNothing), "sequence-spoilt");
}

TEST(Model, NoSequenceGoesOnFromAProgramThatFailed) {
  testing::Packed packed(fixtures::make_model("tiny"));
  FailingTarget target(cpu::open_target(best_isa(), packed.pool));
  Model model(packed.pack, target, packed.pool);
  Sequence sequence(model, 8);
  const Tokens two{1, 2};
  target.submissions_left = 0;
  EXPECT_REFUSED(sequence.feed(two, Want::kLastBest), "target-failed");
  EXPECT_REFUSED(sequence.feed(two, Want::kLastBest), "sequence-spoilt");
  sequence.reset();
  EXPECT_EQ(copied(sequence.feed(two, Want::kAllLogits)), packed.logits(two));
}

TEST(Model, EightSequencesTakeOneTokensSubmissions) {
  testing::Packed packed(fixtures::make_model("tiny"));
  const auto target = cpu::open_target(best_isa(), packed.pool);
  Model model(packed.pack, *target, packed.pool);
  const Tokens tokens{1, 2, 3, 4, 5, 6, 7, 8};
  std::vector<std::unique_ptr<Sequence>> sequences;
  std::vector<Feed> feeds;
  for (const Token& token : tokens) {
    sequences.push_back(std::make_unique<Sequence>(model, 1));
    feeds.push_back({sequences.back().get(), {&token, 1}, Want::kLastLogits});
  }
  const std::vector<float> last = copied(model.step(feeds).back());
  EXPECT_EQ(model.take_ledger().submissions, 1U);
  EXPECT_EQ(last, packed.logits(Tokens{8}));
}

TEST(Model, ATwinPackReadsPrefillsWeightsForEveryRowOfAPrompt) {
  const TempFolder folder;
  ThreadPool pool(2);
  const Pack pack = fixtures::twinned_pack(folder.path() / "pack", pool);
  const auto target = cpu::open_target(best_isa(), pool);
  Model model(pack, *target, pool);
  const auto alone = [&](Component component, const Tokens& tokens) {
    return copied(
        oracle::open(component_alone(pack, component), pool)->feed(tokens, Want::kAllLogits));
  };
  for (const std::size_t count : {1, 16, 17, 131}) {
    const Tokens tokens = fixtures::random_tokens(count, 509, count);
    Sequence prompt(model, count);
    Sequence generated(model, count);
    const auto predictions =
        model.step(std::vector<Feed>{{&prompt, tokens, Want::kAllLogits},
                                     {&generated, tokens, Want::kAllLogits, Phase::kGeneration}});
    EXPECT_NE(copied(predictions[0]), copied(predictions[1]));
    EXPECT_EQ(copied(predictions[0]), alone(Component::kPrefill, tokens)) << count;
    EXPECT_EQ(copied(predictions[1]), alone(Component::kDecode, tokens)) << count;
  }
}

TEST(Model, ASnapshotCarriesTheDraftersState) {
  for (const DraftSource head : {DraftSource::kMtp, DraftSource::kNgram}) {
    Pack pack = load_pack(testing::fixture_path("demo"));
    pack.plan.policy.drafter = {.head = head, .tau = 0.3};
    ThreadPool pool(2);
    const auto target = cpu::open_target(best_isa(), pool);
    Model model(pack, *target, pool);
    const auto turn = [&](Sequence& sequence, const Tokens& prompt) {
      const auto drafter = drafter_for(pack.plan, sequence);
      DraftLoop loop(sequence, *drafter, pack.plan.policy.drafter);
      const Tokens tokens = loop.generate(prompt, {.max_tokens = 60});
      EXPECT_NE(loop.counts().drafted, 0U);
      return std::pair{tokens, loop.counts().to_json().dump()};
    };
    Sequence first(model, 128);
    Sequence second(model, 128);
    const Tokens next{turn(first, {5, 6, 5, 6}).first.back()};
    turn(second, {9, 8, 9, 8, 9});
    second.restore(first.snapshot());
    EXPECT_EQ(turn(second, next), turn(first, next)) << name_of(head);
  }
}

}  // namespace
}  // namespace plangate
