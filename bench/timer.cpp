// SPDX-License-Identifier: Apache-2.0
#include "bench/timer.h"

#include <fmt/core.h>

#include <ctime>
#include <optional>
#include <set>
#include <span>
#include <string_view>
#include <utility>

#include "bench/limits.h"
#include "engine/base/hash.h"
#include "engine/base/progress.h"
#include "engine/base/rng.h"
#include "fixtures/prompts.h"

namespace plangate::bench {
namespace {

// Up to this many products, the oracle computes the whole run.
constexpr double kOracleProducts = 2e10;
constexpr std::size_t kAuditedLaunches = 48;
// Short tests are repeated within a round, so that one hiccup is not the whole sample.
constexpr double kLeastSampleSeconds = 0.25;

double cpu_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

Phase phase_of(const Test& test) { return test.decode ? Phase::kGeneration : Phase::kPrompt; }

std::uint64_t digest_of(const Prediction& last) {
  return hash_bytes(bytes_of(last.logits)) ^ last.best.back();
}

// Prompts run the head for their last token only, as llama-bench does.
void add_costs(const Plan& plan, Row& row) {
  const Test& test = row.test;
  const auto tokens = static_cast<double>(test.tokens);
  const auto passes = static_cast<double>(
      test.decode ? test.tokens : ceil_div(test.tokens, plan.policy.prefill_rows));
  const double heads = test.decode ? tokens : 1;
  const Layout head = plan.tensor(plan.head.tensors.front()).layout();
  const double pass_bytes =
      static_cast<double>(plan.weight_bytes_per_token() - head.bytes() +
                          plan.recurrent_state_bytes()) +
      static_cast<double>(plan.kv_bytes(test.depth) + plan.kv_bytes(test.depth + test.tokens)) / 2;
  row.bytes_per_token = (passes * pass_bytes + heads * static_cast<double>(head.bytes())) / tokens;
  const auto head_weights = static_cast<double>(head.rows * head.cols);
  row.products_per_token =
      static_cast<double>(plan.weights_per_token()) - head_weights * (1 - heads / tokens);
}

}  // namespace

Timer::Timer(const Pack& pack, const ModelOptions& options, const Services& services,
             const Audit& audit, std::size_t context)
    : pack_(pack),
      labels_{.model = options.model,
              .weights = weights_label(*pack.container, recipe_of(pack, options)),
              .kv = pack.plan.policy.kv,
              .target = "oracle",
              .target_spec = options.target,
              .threads = options.threads},
      services_(services),
      pool_(options.threads),
      tokens_(fixtures::random_tokens(context, pack.plan.model.vocabulary, options.seed)) {
  if (options.target == "oracle") {
    forward_ = services.oracle(pack, pool_);
    return;
  }
  std::unique_ptr<Target> target = services.target(
      options.target, options.target_options())({pool_, &pack.plan, pack.folder / "kernels"});
  if (target->has_programs() && pack.plan.version > 1) whole_ = target.get();
  stepped_ = {pack.folder, pack.container, in_single_steps(pack.plan)};
  audited_ = audit(
      std::move(target), [this](const pg_op& op) { return choose_ && choose_(op); }, pool_);
  use_engine(false);
}

void Timer::use_engine(bool single_steps) {
  Target* wanted = single_steps || whole_ == nullptr ? audited_.target.get() : whole_;
  if (wanted == in_use_) return;
  snapshots_.clear();
  forward_.reset();
  auto engine = std::make_unique<Engine>(single_steps && whole_ != nullptr ? stepped_ : pack_,
                                         *wanted, pool_, tokens_.size());
  engine_ = engine.get();
  forward_ = std::move(engine);
  in_use_ = wanted;
}

// Every test reads the same tokens at the same positions, so a cache that is cut back is still
// right.
void Timer::go_to(std::size_t depth) {
  // With twins, the tokens before `depth` must have been read as a prompt.
  const bool restores = pack_.plan.model.has(Mixer::kGdn) || pack_.plan.model.has_window() ||
                        pack_.plan.components_differ();
  if (engine_ != nullptr && !restores && forward_->position() >= depth)
    return engine_->truncate(depth);
  if (snapshots_.contains(depth)) return engine_->restore(snapshots_.at(depth));
  forward_->reset();
  if (depth == 0) return;
  forward_->feed(std::span(tokens_).first(depth), Want::kNothing);
  if (engine_ != nullptr && restores) snapshots_.emplace(depth, engine_->snapshot());
}

Timer::Run Timer::run(const Test& test, Forward& forward) const {
  const auto tokens = std::span(tokens_).subspan(test.depth, test.tokens);
  const std::size_t step = test.decode ? 1 : tokens.size();
  Prediction last;
  const double cpu_start = cpu_seconds();
  // A model's own running time means nothing, so its figure is its clock's.
  const auto modelled = [&] {
    return &forward == engine_ ? audited_.target->modelled_seconds() : std::nullopt;
  };
  const std::optional<double> model_start = modelled();
  const Stopwatch clock;
  for (std::size_t done = 0; done < tokens.size(); done += step)
    last = forward.feed(tokens.subspan(done, step), Want::kLastLogits, phase_of(test));
  const double waited = modelled().value_or(0) - model_start.value_or(0);
  return {waited > 0 ? waited : clock.seconds(), cpu_seconds() - cpu_start, digest_of(last)};
}

std::string Timer::check(const Test& test, Row& row) {
  const bool is_small = static_cast<double>(pack_.plan.weights_per_token()) *
                            static_cast<double>(test.depth + test.tokens) <=
                        kOracleProducts;
  use_engine(!is_small);
  go_to(test.depth);
  if (is_small || engine_ == nullptr) {
    row.verified_by = "logits";
    digests_[test] = run(test, *forward_).digest;
    const std::unique_ptr<Forward> oracle = services_.oracle(pack_, pool_);
    if (test.depth != 0) oracle->feed(std::span(tokens_).first(test.depth), Want::kNothing);
    const Prediction expected = oracle->feed(std::span(tokens_).subspan(test.depth, test.tokens),
                                             Want::kLastLogits, phase_of(test));
    return digest_of(expected) == digests_[test]
               ? ""
               : "its logits are not the oracle's; `plangate gate` shows where they part";
  }
  // The first launch of each role, and a seeded scatter of the rest.
  const std::size_t launches =
      5 * pack_.plan.layers.size() *
      (test.decode ? test.tokens : ceil_div(test.tokens, pack_.plan.policy.prefill_rows));
  Rng rng(test.tokens);
  std::set<std::string_view> roles;
  std::size_t chosen = 0;
  choose_ = [&](const pg_op& op) {
    const bool take =
        roles.insert(op.role).second || rng.one_in(ceil_div(launches, kAuditedLaunches));
    chosen += take ? 1 : 0;
    return take;
  };
  digests_[test] = run(test, *forward_).digest;
  choose_ = nullptr;
  row.verified_by = fmt::format("{} launches", chosen);
  return audited_.first_problem();
}

Row Timer::verify(const Test& test) {
  Row row = labels_;
  row.test = test;
  if (engine_ != nullptr) {
    row.target = audited_.target->name();
    row.basis = audited_.target->basis();
  }
  add_costs(pack_.plan, row);
  row.problem = check(test, row);
  return row;
}

void Timer::time(Row& row, Bytes memory) {
  if (!row.problem.empty()) return;
  use_engine(false);
  // Another device's limits are not this processor's.
  const bool on_cpu = row.target.starts_with("cpu");
  row.read_limits.push_back(on_cpu ? read_limit(memory, pool_) : 0);
  row.compute_limits.push_back(on_cpu ? compute_limit(audited_.target->host_isa(), pool_) : 0);
  Run total;
  double tokens = 0;
  while ((tokens == 0 || (total.seconds < kLeastSampleSeconds && row.basis != Basis::kModelled)) &&
         tokens < 64.0 * static_cast<double>(row.test.tokens)) {
    go_to(row.test.depth);
    const Run timed = run(row.test, *forward_);
    if (timed.digest != digests_.at(row.test))
      row.problem = "a timed run did not give the bits of the verified run";
    total = {total.seconds + timed.seconds, total.cpu_seconds + timed.cpu_seconds};
    tokens += static_cast<double>(row.test.tokens);
  }
  row.tokens_per_second.push_back(tokens / total.seconds);
  row.cpu_seconds_per_token.push_back(total.cpu_seconds / tokens);
}

void Timer::profile(Row& row) {
  if (!row.problem.empty() || engine_ == nullptr) return;
  use_engine(true);
  go_to(row.test.depth);
  engine_->model.start_profile();
  static_cast<void>(run(row.test, *engine_));
  row.profile = engine_->model.take_profile();
}

}  // namespace plangate::bench
