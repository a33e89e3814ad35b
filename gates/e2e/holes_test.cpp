// SPDX-License-Identifier: Apache-2.0
// Ways in which a gate could pass while proving less than it says.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <string>
#include <vector>

#include "engine/graph/import/open.h"
#include "fixtures/models.h"
#include "fixtures/testing.h"
#include "gates/checks/cost/sampler.h"
#include "gates/checks/graph/graph_gates.h"
#include "gates/checks/table.h"
#include "gates/mutants/catalogue.h"
#include "gates/runner/trace.h"
#include "targets/cpu/cpu_target.h"

namespace plangate::gates {
namespace {

// launch(target, op, receipt) runs each op in place of the CPU.
using Planted = std::function<void(Target&, pg_op, pg_receipt&)>;

TargetOpener planted(const Planted& launch) {
  struct Wrapper : Tamperer {
    Wrapper(std::unique_ptr<Target> target, Planted given)
        : Tamperer(std::move(target)), own(std::move(given)) {}
    void launch(pg_op op, pg_receipt& receipt) override { own(inner(), op, receipt); }
    Planted own;
  };
  return [launch](const TargetSetup& setup) {
    return std::make_unique<Wrapper>(cpu::open_target(best_isa(), setup.pool), launch);
  };
}

void honestly(Target& target, pg_op op, pg_receipt& /*receipt*/) { target.submit(op); }

void spoil_sums(const pg_op& op) {
  for (std::int64_t& sum : std::span(static_cast<std::int64_t*>(op.gemv.out[0]),
                                     op.rows * op.gemv.outputs[0] / (op.gemv.exact != 0 ? 1 : 2)))
    sum = -sum;
}

Result run_on(const Pack& pack, const std::string& gate, const Planted& launch) {
  ThreadPool pool(2);
  const QuietNotices quiet;
  return run_gate(select_gates({gate}).front(), {{pack, planted(launch)}, {.budget = 0.05}, pool});
}

TEST(Trace, AnOpThatOnlyOneSideReportsIsAGap) {
  const std::vector<float> values{1, 2};
  const OpTrace norm{0, Role::kFfnIn, OpKind::kRmsNorm, "", 4, 2, values};
  const OpTrace sum{0, Role::kFfnOut, OpKind::kAdd, "", 4, 2, values};
  Trace trace;
  trace.record(norm);
  EXPECT_EQ(trace.first_gap().value().place, "token 4, layer 0, rms_norm in ffn_in");
  trace.check(norm);
  EXPECT_FALSE(trace.first_gap());
  trace.check(sum);
  EXPECT_EQ(trace.first_gap().value().place, "token 4, layer 0, add in ffn_out");
  EXPECT_EQ(trace.rows_compared(), 1U);
}

TEST(Holes, ARunWithNoLaunchOnTheTargetHasNotTestedIt) {
  const testing::Packed packed(fixtures::make_model("tiny-dense"));
  EXPECT_GT(run_on(packed.pack, "forward", honestly).target_cases(), 0U);
  const Result result =
      run_on(packed.pack, "forward", [](Target& target, pg_op op, pg_receipt& receipt) {
        target.submit(op);
        receipt.fell_back = 1;
      });
  EXPECT_EQ(result.outcome(), Outcome::kPass);
  EXPECT_EQ(result.target_cases(), 0U);
}

TEST(Holes, LogitsThatAnyTargetWouldMatchProveNothing) {
  for (const float gain : {0.0F, 3e38F}) {
    Source source = fixtures::make_model("tiny-dense");
    SourceTensor& norm = source.tensors.at("model.norm.weight");
    norm = float_tensor(norm.shape, std::vector<float>(norm.cols(), gain));
    const testing::Packed packed(source);
    for (const char* gate : {"forward", "invariance"})
      EXPECT_EQ(run_on(packed.pack, gate, honestly).outcome(), Outcome::kInconclusive) << gain;
  }
}

TEST(Holes, TheHarnessRunningOutOfMemoryIsNoVerdictOnTheTarget) {
  const testing::Packed packed(fixtures::make_model("tiny-dense"));
  for (const char* gate : {"kernels", "forward"}) {
    EXPECT_REFUSED(
        run_on(packed.pack, gate,
               [](Target&, pg_op, pg_receipt&) { const Pages all(std::size_t{1} << 62); }),
        "out-of-memory");
    const Result result = run_on(packed.pack, gate, [](Target&, pg_op, pg_receipt&) {
      refuse(Reason::kOutOfMemory, "target mine failed submit with status 3", "ask for less");
    });
    EXPECT_EQ(result.failures.at(0).refusal, Reason::kOutOfMemory);
  }
}

TEST(Holes, KvFailsOnACacheThatLosesItsValues) {
  const testing::Packed packed(fixtures::make_model("tiny-dense"));
  EXPECT_EQ(run_on(packed.pack, "kv", honestly).outcome(), Outcome::kPass);
  const Result result = run_on(packed.pack, "kv", [](Target& target, pg_op op, pg_receipt&) {
    if (op.kind == PG_ATTN_STEP && op.attn.kv_type == PG_KV_INT8) op.attn.values = op.attn.keys;
    target.submit(op);
  });
  EXPECT_EQ(result.failures.at(0).place, "short context");
}

class GraphHoles : public ::testing::Test {
 protected:
  Result run(const std::string& gate, const Planted& launch,
             const std::function<void(graph::Delivered&)>& spoil = {}) {
    return run_graph_gate(select_gates({gate}).front(),
                          {model, path, {}, planted(launch), {}, options, pool, spoil});
  }

  Path path = testing::fixture_path("graphs/v1");
  graph::Model model = graph::open_graph(path);
  Options options{.budget = 0.25};
  ThreadPool pool{2};
};

TEST_F(GraphHoles, AllPassWithNoFault) {
  for (const char* gate : {"forward", "invariance", "launches", "edges"})
    EXPECT_EQ(run(gate, honestly).outcome(), Outcome::kPass);
}

TEST_F(GraphHoles, AMismatchSeenOnceNamesItsNode) {
  bool first = true;
  const Result result = run("forward", [&](Target& target, pg_op op, pg_receipt&) {
    target.submit(op);
    if (std::exchange(first, false)) spoil_sums(op);
  });
  EXPECT_NE(result.failures.at(0).place.find(", node "), std::string::npos);
}

TEST_F(GraphHoles, InvarianceFailsOnAKernelForOneRowCount) {
  const Result result = run("invariance", [](Target& target, pg_op op, pg_receipt&) {
    target.submit(op);
    if (op.rows == 13) spoil_sums(op);
  });
  EXPECT_NE(result.failures.at(0).place.find("13 rows a launch"), std::string::npos);
}

TEST_F(GraphHoles, LaunchesFailsOnPaddingAndOnAFallback) {
  for (const pg_receipt told : {pg_receipt{4096, 0}, pg_receipt{0, 1}}) {
    const Result result = run("launches", [&](Target& target, pg_op op, pg_receipt& receipt) {
      target.submit(op);
      receipt = {std::max(op.rows, told.kernel_rows), told.fell_back};
    });
    EXPECT_EQ(result.outcome(), Outcome::kFail) << told.fell_back;
  }
}

TEST_F(GraphHoles, EdgesFailsOnAWrongZeroPoint) {
  const Result result = run("edges", honestly, [](graph::Delivered& tensor) {
    if (tensor.quant) ++tensor.quant->zero_point;
  });
  EXPECT_EQ(result.outcome(), Outcome::kFail);
}

// seconds(rows) is a submission's time, and padded(rows) its receipt.
std::vector<std::string> contradictions_of(double (*seconds)(double), double (*padded)(double),
                                           Basis basis = Basis::kMeasured) {
  CostSamples samples{.basis = basis};
  std::vector<bench::Timing> round;
  for (const std::size_t rows : {1, 4, 16, 32, 128}) {
    samples.shapes.push_back({rows, 0});
    round.push_back({padded(static_cast<double>(rows)), seconds(static_cast<double>(rows))});
  }
  samples.by_role[Role::kFfnIn] = {round, round};
  samples.submissions[Role::kFfnIn] = 1;
  return contradictions(samples, 1e6);
}

TEST(Claims, TimesAreHeldToReceiptsAndBasis) {
  const auto unpadded = [](double rows) { return rows; };
  const auto padded = [](double /*rows*/) { return 128.0; };
  const auto linear = [](double rows) { return 1e-4 + 1e-4 * rows; };
  const auto flat = [](double /*rows*/) { return 1e-2; };
  const auto hidden_fallback = [](double rows) { return 1e-4 * (rows == 4 ? 100 : rows); };
  const auto crawling = [](double rows) { return 0.1 * rows; };
  EXPECT_TRUE(contradictions_of(linear, unpadded).empty());
  EXPECT_TRUE(contradictions_of(flat, padded).empty());
  EXPECT_TRUE(contradictions_of(crawling, unpadded, Basis::kEmulated).empty());
  EXPECT_NE(contradictions_of(flat, unpadded).at(0).find("is padded"), std::string::npos);
  EXPECT_NE(contradictions_of(linear, padded).at(0).find("not padded"), std::string::npos);
  EXPECT_NE(contradictions_of(hidden_fallback, unpadded).at(0).find("slower"), std::string::npos);
  EXPECT_NE(contradictions_of(crawling, unpadded).at(0).find("emulator"), std::string::npos);
}

}  // namespace
}  // namespace plangate::gates
