// SPDX-License-Identifier: Apache-2.0
#include <gtest/gtest.h>
#include <plangate/plangate.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/output.h"
#include "fixtures/models.h"
#include "fixtures/source_files.h"

namespace plangate::api {
namespace {

using Ids = std::vector<std::uint32_t>;
constexpr const char* kDemo = "fixtures/demo";

std::string refusal_name(const std::function<void()>& act) {
  try {
    act();
    return "accepted";
  } catch (const Refusal& refusal) {
    return refusal.name;
  }
}

TEST(Library, AStepGivesEachSequenceTheOraclesLogits) {
  Model model(kDemo);
  Sequence one(model);
  Sequence two(model);
  const Ids first = model.tokenize("Once upon a time");
  const Ids second = model.tokenize("The little dog ran to the");
  const auto predictions = model.step(
      std::vector<Feed>{{&one, first, Want::kAllLogits}, {&two, second, Want::kAllLogits}});
  LanguageModel oracle(kDemo, {.target = "oracle"});
  EXPECT_TRUE(std::ranges::equal(predictions[0].logits, oracle.logits(first)));
  EXPECT_TRUE(std::ranges::equal(predictions[1].logits, oracle.logits(second)));
  EXPECT_TRUE(std::ranges::equal(two.ids(), second));
}

TEST(Library, StreamingSamplingAndSteppingByHandAgree) {
  Model model(kDemo);
  Sequence sequence(model);
  const Ids prompt = model.tokenize("Once upon");
  const Sampling sampling{.temperature = 1.5, .top_k = 40, .seed = 7};
  std::string streamed;
  const Generated whole =
      sequence.generate(prompt, {12, sampling, true, [&](std::uint32_t, std::string_view text) {
                                   streamed += text;
                                   return true;
                                 }});
  ASSERT_EQ(whole.ids.size(), 12U);
  EXPECT_EQ(streamed, model.detokenize(whole.ids));
  EXPECT_EQ(streamed, whole.text);

  sequence.reset();
  Ids unread = prompt;
  for (const std::uint32_t expected : whole.ids) {
    const Prediction last = model.step(std::vector<Feed>{{&sequence, unread}}).front();
    unread = {sample(last.logits, sampling, sequence.ids().size())};
    EXPECT_EQ(unread.front(), expected);
  }
  sequence.reset();
  EXPECT_NE(sequence.generate(prompt, {12, {}, true}).ids, whole.ids);
  sequence.reset();
  EXPECT_EQ(sequence
                .generate(prompt, {12, sampling, true,
                                   [](std::uint32_t, std::string_view) { return false; }})
                .ids,
            Ids{whole.ids.front()});
}

TEST(Library, ASnapshotOutlivesItsSequenceAndServesOnlyItsModel) {
  std::optional<Model> model(std::in_place, kDemo);
  const Ids prompt = model->tokenize("Once upon a time");
  Sequence second(*model);
  std::optional<Sequence> first(std::in_place, *model);
  const Ids next{first->generate(prompt, {3}).ids.back()};
  const Snapshot snapshot = first->snapshot();
  const Ids expected = first->generate(next, {8}).ids;
  first.reset();
  model.reset();
  second.restore(snapshot);
  EXPECT_EQ(second.generate(next, {8}).ids, expected);
  EXPECT_EQ(refusal_name([&] { Sequence(Model(kDemo)).restore(snapshot); }), "usage");
}

TEST(Library, AStepMayBeFedTheLastStepsBest) {
  Model model(kDemo);
  Sequence sequence(model);
  Ids expected = model.tokenize("Once upon");
  const Ids prompt = expected;
  const Ids reply = sequence.generate(prompt, {6, {}, true}).ids;
  expected.insert(expected.end(), reply.begin(), reply.end());
  sequence.reset();
  std::span<const std::uint32_t> unread = prompt;
  for (int i = 0; i < 7; ++i)
    unread = model.step(std::vector<Feed>{{&sequence, unread, Want::kLastBest}}).front().best;
  EXPECT_TRUE(std::ranges::equal(sequence.ids(), expected));
}

TEST(Library, TheModelCannotBeRunFromInsideItsCallback) {
  Model model(kDemo);
  Sequence first(model);
  Sequence second(model);
  const Ids one{1};
  first.generate(
      one,
      {1, {}, true, [&](std::uint32_t, std::string_view) {
         EXPECT_EQ(refusal_name([&] { model.step(std::vector<Feed>{{&second, one}}); }), "usage");
         EXPECT_EQ(refusal_name([&] { first.reset(); }), "usage");
         return true;
       }});
  EXPECT_EQ(second.generate(one, {2, {}, true}).ids.size(), 2U);
}

TEST(Library, BadInputIsRefusedAndChangesNothing) {
  Model model(kDemo);
  Sequence good(model);
  Sequence small(model, 2);
  const Ids three{1, 2, 3};
  const auto step = [&](const Feed& other) {
    return refusal_name([&] { model.step(std::vector<Feed>{{&good, three}, other}); });
  };
  EXPECT_EQ(step({&small, three}), "context-exceeded");
  EXPECT_EQ(step({&small, {}}), "prompt-empty");
  EXPECT_EQ(step({&small, Ids{1U << 30}}), "token-out-of-range");
  EXPECT_EQ(step({&good, three}), "usage");
  EXPECT_EQ(step({nullptr, three}), "usage");
  EXPECT_EQ(refusal_name([&] { good.generate(three, {1, {.temperature = -1}}); }), "usage");
  EXPECT_EQ(refusal_name([&] { small.generate(Ids{1}, {3}); }), "context-exceeded");
  EXPECT_TRUE(good.ids().empty() && small.ids().empty());
}

TEST(Library, AnUnknownKeyMayBeAccepted) {
  const TempFolder scratch;
  setenv("XDG_CACHE_HOME", scratch.path().c_str(), 1);
  fixtures::Checkpoint checkpoint(fixtures::make_model("tiny-dense"));
  checkpoint.config["odd"] = 1;
  const std::string folder = scratch.path() / "model";
  checkpoint.write(folder);
  EXPECT_EQ(Model(folder, {}, {"odd"}).tokenize("a"),
            LanguageModel(folder, {}, 8, {"odd"}).tokenize("a"));
  EXPECT_TRUE(gate_accepting(folder, {}, {"codec"}, {"odd"}).passed);
  EXPECT_EQ(refusal_name([&] { Model(folder, {}, {"even"}); }), "feature-unsupported");
  EXPECT_EQ(refusal_name([&] { LanguageModel(folder, {}); }), "feature-unsupported");
  unsetenv("XDG_CACHE_HOME");
}

}  // namespace
}  // namespace plangate::api
