// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/hash.h"
#include "fixtures/models.h"
#include "fixtures/testing.h"
#include "gates/checks/table.h"
#include "gates/launch/shrink.h"
#include "gates/mutants/trial.h"
#include "gates/report/report.h"
#include "targets/cpu/cpu_target.h"

namespace plangate::gates {
namespace {

std::unique_ptr<Target> good(const TargetSetup& setup) {
  return cpu::open_target(best_isa(), setup.pool);
}

TargetOpener mutated(std::string_view id, std::string_view variant = "") {
  const std::vector<Mutant> mutants = all_mutants();
  const auto wrap = std::ranges::find_if(mutants, [&](const Mutant& mutant) {
                      return mutant.id == id && mutant.variant == variant;
                    })->wrap;
  return [wrap](const TargetSetup& setup) { return wrap(good(setup)); };
}

class Gates : public ::testing::Test {
 protected:
  Result run(const std::string& name, const TargetOpener& open,
             const std::optional<SourceRef>& source = {}) {
    const QuietNotices quiet;
    return run_gate(select_gates({name}).front(),
                    {{packed.pack, open, {}, source}, options, packed.pool});
  }

  testing::Packed packed{fixtures::make_model("tiny")};
  const TempFolder cases;
  Options options{.budget = 0.05, .cases_dir = cases.path(), .stop_at_first_failure = true};
};

TEST_F(Gates, AllPassOnEveryInstructionSet) {
  for (const Gate& gate : select_gates({})) {
    const Result result = run(std::string(gate.name), good, fixtures::model_ref("tiny"));
    EXPECT_EQ(result.outcome(), Outcome::kPass) << format_result(result, "cpu", false);
  }
  for (const Isa isa : available_isas()) {
    const Result result = run(
        "kernels", [isa](const TargetSetup& setup) { return cpu::open_target(isa, setup.pool); });
    EXPECT_EQ(result.outcome(), Outcome::kPass) << format_result(result, "cpu", false);
  }
}

TEST_F(Gates, AGateThatRunsNothingDoesNotPass) {
  EXPECT_EQ(run_gate({"idle", "", [](const Context&, Result&) {}},
                     {{packed.pack, good}, options, packed.pool})
                .outcome(),
            Outcome::kSkipped);
}

TEST_F(Gates, CodecFailsAgainstAnotherSource) {
  EXPECT_EQ(run("codec", good, fixtures::model_ref("tiny", 1)).failures.at(0).place,
            "model.embed_tokens.weight");
}

TEST_F(Gates, PlanFailsOnAHoleInItsTable) {
  std::erase_if(packed.pack.plan.ops, [](const Step& step) { return step.op == OpKind::kRope; });
  EXPECT_NE(run("plan", good).failures.at(0).message.find("no executor for rope in attn"),
            std::string::npos);
}

TEST_F(Gates, ForwardNamesTheFirstOpThatDiffers) {
  const Failure failure = run("forward", mutated("F08", "a")).failures.at(0);
  EXPECT_EQ(failure.place, "prompt 0, token 0, layer 0, gemv in gdn_out");
  EXPECT_EQ(failure.mismatch.value().array, "model.layers.0.linear_attn.out_proj.weight");
  EXPECT_TRUE(run_case(load_case(failure.replay), mutated("F08", "a"), packed.pool));
}

TEST_F(Gates, AFaultIsNamedShrunkAndReplayed) {
  const Failure failure = run("kernels", mutated("F09")).failures.at(0);
  EXPECT_EQ(failure.mismatch.value().row, 1U);
  const Case saved = load_case(failure.replay);
  ASSERT_EQ(saved.launches.size(), 1U);
  EXPECT_EQ(describe(saved.launches.front().op), "gemv, 32 rows, 1 input, 1 output");
  EXPECT_TRUE(run_case(saved, mutated("F09"), packed.pool));
  EXPECT_FALSE(run_case(saved, good, packed.pool));
}

TEST_F(Gates, AFaultThatComesAndGoesIsReplayedByRepeating) {
  const Failure failure = run("kernels", mutated("F13", "a")).failures.at(0);
  EXPECT_TRUE(run_case(load_case(failure.replay), mutated("F13", "a"), packed.pool))
      << failure.shrunk;
  EXPECT_FALSE(run_case(load_case(failure.replay), good, packed.pool));
}

TEST_F(Gates, AToleranceForgivesRoundingAndNothingElse) {
  options = {.budget = 0.05, .tolerance_bits = 24, .stop_at_first_failure = true};
  for (const char* gate : {"kernels", "forward"})
    EXPECT_EQ(run(gate, mutated("F04")).outcome(), Outcome::kPass) << gate;
  for (const char* id : {"F02", "F11"})
    EXPECT_EQ(run("kernels", mutated(id)).outcome(), Outcome::kFail) << id;
  EXPECT_EQ(run("kernels", mutated("F08", "a")).outcome(), Outcome::kFail);
}

TEST_F(Gates, StoredCasesStillReplay) {
  for (const auto& [file, open] : {std::pair{"v1-gemv", mutated("F02")},
                                   {"v1-attn_step", mutated("F17")},
                                   {"v1-gdn_step", mutated("F11")}}) {
    const Case stored = load_case(testing::fixture_path(fmt::format("cases/{}.safetensors", file)));
    EXPECT_FALSE(run_case(stored, good, packed.pool)) << file;
    EXPECT_TRUE(run_case(stored, open, packed.pool)) << file;
  }
}

TEST(Mismatch, NamesItsPattern) {
  const auto pattern = [](const std::function<void(std::size_t, std::size_t, float&)>& spoil) {
    const std::vector<float> expected(std::size_t{4} * 70, 1.5F);
    std::vector<float> actual = expected;
    for (std::size_t i = 0; i < actual.size(); ++i) spoil(i / 70, i % 70, actual[i]);
    return compare_exactly("out", Element::kF32, 70, bytes_of(expected), bytes_of(actual))
        .value()
        .pattern;
  };
  EXPECT_EQ(pattern([](auto, auto col, float& x) {
              x = col >= 64 ? std::bit_cast<float>(0x7b7b7b7b) : x;
            }),
            "the last partial tile: unwritten");
  EXPECT_EQ(pattern([](auto row, auto, float& x) { x += row > 0 ? 1 : 0; }),
            "every row after the first");
  EXPECT_EQ(
      pattern([](auto, auto col, float& x) { x = col % 3 == 0 ? std::nextafter(x, 2.0F) : x; }),
      "off by one unit in the last place");
  EXPECT_EQ(pattern([](auto, auto col, float& x) { x = col / 32 == 1 ? 0 : x; }),
            "tile 1 alone: zero");
}

}  // namespace
}  // namespace plangate::gates
