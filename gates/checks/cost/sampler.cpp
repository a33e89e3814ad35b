// SPDX-License-Identifier: Apache-2.0
#include "gates/checks/cost/sampler.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <optional>
#include <set>
#include <span>

#include "engine/base/progress.h"
#include "engine/base/rng.h"
#include "engine/target/forwarding.h"
#include "fixtures/prompts.h"
#include "gates/runner/witness.h"

namespace plangate::gates {
namespace {

constexpr double kSeconds = 30;  // At a budget of 1.
constexpr std::size_t kLeastRounds = 6;
constexpr std::size_t kDepth = 64;

// Sums the time spent waiting for the target, by role.
class TimedTarget final : public ForwardingTarget {
 public:
  struct Total {
    double submissions = 0;
    double rows = 0;
    double seconds = 0;
  };

  using ForwardingTarget::ForwardingTarget;

  std::map<Role, Total> totals;
  double wall_seconds = 0;

 private:
  void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) override {
    const std::optional<double> before = modelled_seconds();
    const Stopwatch clock;
    inner().submit(ops, receipts);
    const double wall = clock.seconds();
    wall_seconds += wall;
    Total& total = totals[parse_enum<Role>(ops.front().role).value()];
    ++total.submissions;
    total.seconds += before ? modelled_seconds().value() - *before : wall;
    for (const pg_receipt& receipt : receipts) total.rows += receipt.kernel_rows;
  }
};

// Work that no change to a target can touch, as wide as a kernel's so that it feels the same
// neighbours.
double time_yardstick(ThreadPool& pool) {
  static const std::vector<std::uint64_t> words(1 << 14, 3);
  const Stopwatch clock;
  pool.for_each(16 * pool.size(), [](std::size_t task, std::size_t /*thread*/) {
    std::array<std::uint64_t, 4> sums{task};
    for (std::size_t i = 0; i < words.size(); i += sums.size()) {
      for (std::size_t lane = 0; lane < sums.size(); ++lane)
        sums[lane] += words[i + lane] ^ (sums[lane] >> 7);
    }
    asm volatile("" : : "r"(sums[0] + sums[1] + sums[2] + sums[3]));
  });
  return clock.seconds();
}

// A modelled clock has no noise, and a model is slow, so it gets the two shapes that settle a line.
std::vector<CostSamples::Shape> shapes_for(const Context& context, bool modelled) {
  const Plan& plan = context.plan();
  const std::size_t decode = plan.policy.decode_rows;
  const std::size_t most =
      std::min(plan.max_rows(), context.affordable_tokens(2e10, decode + 1, plan.max_rows()));
  const std::set<std::size_t> rows = modelled
                                         ? std::set<std::size_t>{1, decode + 1}
                                         : std::set<std::size_t>{1, 4, decode, 2 * decode, most};
  std::vector<CostSamples::Shape> shapes;
  for (const std::size_t depth : {std::size_t{0}, kDepth}) {
    for (const std::size_t count : rows) {
      if (count <= most && depth + count <= plan.model.context && (depth == 0 || !modelled))
        shapes.push_back({count, depth});
    }
  }
  return shapes;
}

}  // namespace

CostSamples sample_costs(const Context& context) {
  const Pack pack{context.subject.pack.folder, context.subject.pack.container,
                  in_single_steps(context.plan())};
  TimedTarget target(
      context.subject.open_target({context.pool, &pack.plan, pack.folder / "kernels"}));
  const bool modelled = target.modelled_seconds().has_value();
  CostSamples samples{.shapes = shapes_for(context, modelled),
                      .basis = target.basis(),
                      .claims = receipt_claims(target)};
  if (!samples.claims.empty())
    samples.claims.push_back(fmt::format(
        "that its times are {} is the target's word{}", name_of(samples.basis),
        samples.basis == Basis::kMeasured ? ", and is also what one that sets no basis says" : ""));
  const std::size_t positions = std::min(kDepth + pack.plan.max_rows(), pack.plan.model.context);
  const std::vector<Token> tokens =
      fixtures::random_tokens(positions, pack.plan.model.vocabulary, 0);
  Engine engine(pack, target, context.pool, positions);
  std::map<std::size_t, Snapshot> starts;
  for (const CostSamples::Shape& shape : samples.shapes) {
    if (shape.depth > engine.position())
      engine.feed(std::span(tokens).first(shape.depth), Want::kNothing);
    if (!starts.contains(shape.depth)) starts.emplace(shape.depth, engine.snapshot());
  }
  // Gives the host's share of the time.
  const auto pass = [&](const CostSamples::Shape& shape) {
    engine.restore(starts.at(shape.depth));
    static_cast<void>(engine.take_ledger());
    target.totals.clear();
    target.wall_seconds = 0;
    const Stopwatch clock;
    engine.feed(std::span(tokens).subspan(shape.depth, shape.rows), Want::kAllLogits,
                phase_of(pack.plan.component_for(shape.rows)));
    return clock.seconds() - target.wall_seconds;
  };
  // The first pass of each shape warms the caches, and gives the counts.
  for (const CostSamples::Shape& shape : samples.shapes) {
    pass(shape);
    samples.ledgers.push_back(engine.take_ledger());
  }

  const bool shares_cores = target.name().starts_with("cpu:");
  const std::size_t asked = context.options.rounds;
  const auto most = asked != 0 ? asked
                    : modelled ? 2
                               : static_cast<std::size_t>(std::max<double>(
                                     kLeastRounds, bench::kCostRounds * context.options.budget));
  std::vector<std::size_t> order(samples.shapes.size());
  std::iota(order.begin(), order.end(), 0);
  Rng rng(context.options.seed);
  Progress progress("cost");
  const Stopwatch clock;
  for (std::size_t round = 0; round < most && (asked != 0 || round < kLeastRounds ||
                                               clock.seconds() < kSeconds * context.options.budget);
       ++round) {
    rng.shuffle(order);
    double log_yardstick = 0;
    for (const std::size_t index : order) {
      if (shares_cores) log_yardstick += std::log(time_yardstick(context.pool));
      const double host = pass(samples.shapes[index]);
      double waiting = 0;
      for (const auto& [role, total] : target.totals) {
        bench::Timings& timings = samples.by_role[role];
        timings.resize(round + 1, std::vector<bench::Timing>(order.size()));
        timings[round][index] = {total.rows / total.submissions, total.seconds / total.submissions};
        waiting += total.seconds;
        if (index == 0) samples.submissions[role] = total.submissions;
      }
      if (index != 0) continue;
      samples.waiting_seconds.push_back(waiting);
      samples.host_seconds.push_back(host);
    }
    if (shares_cores)
      samples.yardstick.push_back(std::exp(log_yardstick / static_cast<double>(order.size())));
    progress.update(round + 1, most);
  }
  return samples;
}

std::optional<ProgramCosts> sample_programs(const Context& context, const CostSamples& samples) {
  const Pack& pack = context.subject.pack;
  const std::unique_ptr<Target> target =
      context.subject.open_target({context.pool, &pack.plan, pack.folder / "kernels"});
  if (!target->has_programs() || pack.plan.version == 1) return std::nullopt;
  Engine engine(pack, *target, context.pool, 1);
  ProgramCosts costs;
  // The first prepares the segments.
  for (std::size_t round = 0; round <= samples.waiting_seconds.size(); ++round) {
    engine.reset();
    const double yardstick = samples.yardstick.empty() ? 0 : time_yardstick(context.pool);
    const std::optional<double> before = target->modelled_seconds();
    const Stopwatch clock;
    engine.feed(std::array{Token{0}}, Want::kAllLogits, Phase::kGeneration);
    const double seconds = before ? target->modelled_seconds().value() - *before : clock.seconds();
    costs.submissions = engine.take_ledger().submissions;
    if (round == 0) continue;
    costs.seconds.push_back(seconds);
    if (yardstick != 0) costs.yardstick.push_back(yardstick);
  }
  return costs;
}

}  // namespace plangate::gates
