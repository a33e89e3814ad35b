// SPDX-License-Identifier: Apache-2.0
// One long-lived target is fed every family's cases in shuffled order.
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/progress.h"
#include "engine/target/worker/client.h"
#include "gates/checks/kernels/case_queue.h"
#include "gates/checks/kernels/families.h"
#include "gates/checks/kernels/space.h"
#include "gates/launch/expect.h"
#include "gates/runner/gate.h"

namespace plangate::gates {
namespace {

constexpr double kSampleAboveProducts = 1e8;
constexpr double kLargestCaseProducts = 2e10;  // At a budget of 1.
constexpr double kSmallCaseProducts = 5e6;
constexpr std::size_t kMostFailures = 3;
constexpr std::size_t kHistoryLaunches = 512;
constexpr std::size_t kHistoryBytes = 128 << 20;

// The budget's share of each family, at least its cheapest case. Above 1, cases come round again
// with new values.
std::vector<KernelCase> within_budget(const std::vector<KernelCase>& all, double budget, Rng& rng,
                                      Result& result) {
  std::map<std::string, std::vector<KernelCase>> families;
  for (const KernelCase& each : all) families[each.family].push_back(each);
  std::vector<KernelCase> chosen;
  for (auto& [name, cases] : families) {
    const auto wanted =
        static_cast<std::size_t>(std::ceil(static_cast<double>(cases.size()) * budget));
    result.coverage[name].planned = std::max(cases.size(), wanted);
    const double ceiling =
        budget >= 1 ? INFINITY
                    : std::max(kLargestCaseProducts * budget * budget,
                               std::ranges::min(cases, {}, &KernelCase::products).products);
    std::erase_if(cases, [&](const KernelCase& each) { return each.products > ceiling; });
    rng.shuffle(cases);
    for (std::size_t i = 0; i < (budget < 1 ? std::min(wanted, cases.size()) : wanted); ++i)
      chosen.push_back(cases[i % cases.size()]);
  }
  rng.shuffle(chosen);
  // Most faults show on small cases, so the first half has only those.
  const auto middle = chosen.begin() + static_cast<std::ptrdiff_t>(chosen.size() / 2);
  std::stable_partition(chosen.begin(), chosen.end(),
                        [](const KernelCase& each) { return each.products < kSmallCaseProducts; });
  std::span later(middle, chosen.end());
  rng.shuffle(later);
  return chosen;
}

// One past each limit, the launch must be refused by name, and never reach a kernel.
void check_past_limits(Target& target, Result& result) {
  const pg_caps& caps = target.caps();
  const auto probe = [&](std::string_view cap, std::uint32_t limit, OpKind kind,
                         const std::function<void(pg_op&)>& set) {
    if (!target.serves(kind) || limit == ~std::uint32_t{0}) return;
    pg_op op = make_op(kind, 1, Component::kDecode, Role::kHead, 0);
    if (kind == OpKind::kAttnStep) op.attn.kv_type = std::countr_zero(caps.kv_types);
    set(op);
    result.count("refusal past each limit", Tested::kPlangate);
    try {
      target.submit(op);
      result.fail(std::string(cap), "a launch past this limit was accepted");
    } catch (const Refusal& refusal) {
      if (refusal.reason() != Reason::kTargetLimit) result.fail(std::string(cap), refusal);
    }
  };
  probe("max_rows", caps.max_rows, OpKind::kGemv, [&](pg_op& op) { op.rows = caps.max_rows + 1; });
  probe("max_inputs", caps.max_inputs, OpKind::kGemv,
        [&](pg_op& op) { op.gemv.cols = caps.max_inputs + 1; });
  probe("max_outputs", caps.max_outputs, OpKind::kGemv,
        [&](pg_op& op) { op.gemv.outputs[op.gemv.matrix_count++] = caps.max_outputs + 1; });
  probe("max_context", caps.max_context, OpKind::kAttnStep,
        [&](pg_op& op) { op.attn.capacity = caps.max_context + 1; });
  probe("max_head_dim", caps.max_head_dim, OpKind::kAttnStep,
        [&](pg_op& op) { op.attn.head_dim = caps.max_head_dim + 1; });
  probe("max_head_dim", caps.max_head_dim, OpKind::kGdnStep,
        [&](pg_op& op) { op.gdn.value_dim = caps.max_head_dim + 1; });
}

class Dealer {
 public:
  Dealer(const Context& context, Result& result) : context_(context), result_(result) { reopen(); }

  [[nodiscard]] Target& target() const { return rig_->target(); }

  [[nodiscard]] std::vector<std::string> find_flushed(const Deck& deck) {
    std::vector<std::string> flushed = flushed_subnormals(deck, rig_.value(), context_.pool);
    reopen();
    return flushed;
  }

  void deal_all(std::span<const KernelCase> cases, std::span<const std::uint64_t> seeds) {
    // One of a chain is left empty, since it continues whatever was dealt before it.
    CaseQueue queue(cases, context_.pool.size(), [&](std::size_t i, ThreadPool& pool) {
      return cases[i].chain == 0 ? make(cases[i], seeds[i], nullptr, pool) : std::vector<Launch>();
    });
    Progress progress("kernels");
    for (std::size_t at = 0; at < cases.size(); ++at) {
      const std::size_t failures = result_.failures.size();
      const bool going_on = deal(cases[at], seeds[at], queue.take());
      if (failures == 0 && !result_.failures.empty())
        context_.options.memory.keep_failed("kernels", std::to_string(seeds[at]));
      if (!going_on) return;
      progress.update(at, cases.size());
    }
  }

  // Under --fail-fast, the case that failed last is tried before all others. If it passes, it
  // leaves no mark, and is dealt again in its place.
  void try_last_failed(std::span<const KernelCase> cases, std::span<const std::uint64_t> seeds) {
    if (!context_.options.stop_at_first_failure) return;
    const std::optional<std::string> failed = context_.options.memory.last_failed("kernels");
    for (std::size_t i = 0; failed && i < cases.size(); ++i) {
      if (std::to_string(seeds[i]) != failed) continue;
      std::vector<Launch> launches = make(cases[i], seeds[i], nullptr, context_.pool);
      const bool fails = rig_->submit(launches).has_value();
      reopen();
      if (fails) deal(cases[i], seeds[i], std::move(launches));
    }
  }

  // On the same target, which by then has a long past.
  void run_soak(const std::vector<Format>& formats) {
    const std::optional<KernelTable>& table = target().code().table;
    if (table && table->has_fixed_shapes()) {
      result_.notes.emplace_back("there was no soak: the kernels have fixed shapes");
    } else if (!has_room_for_small(target().caps())) {
      result_.notes.emplace_back("there was no soak: the target has too little memory");
    } else if (result_.failures.empty()) {
      soaked_ = soak(context_, rig_.value(), formats, result_);
    }
  }

  void summarise() const {
    result_.summary =
        fmt::format("{} launches, and {} in a soak, {}", launches_, soaked_,
                    context_.options.tolerance_bits ? "within derived bounds" : "byte for byte");
    result_.figures["launches"] = launches_;
    result_.figures["soak_launches"] = soaked_;
    if (unlisted_ != 0)
      result_.summary += fmt::format("; {} cases have no kernel in the set", unlisted_);
    if (result_.figures.find("soak_program_tokens") != nullptr)
      result_.summary += "; so is each instruction, alone and in a soak";
    if (launches_ == 0 && result_.failures.empty())
      result_.fail("the target's kernels", "no case reached one");
    if (sampled_ != 0)
      result_.notes.push_back(
          fmt::format("{} large launches were checked on a seeded row of every panel, which "
                      "crosses all its tiles",
                      sampled_));
  }

  void reopen() {
    rig_.reset();
    rig_.emplace(context_.subject.open_target, context_.pool);
    history_.clear();
    history_bytes_ = 0;
  }

 private:
  [[nodiscard]] std::vector<Launch> make(const KernelCase& dealt, std::uint64_t seed,
                                         const Launch* previous, ThreadPool& pool) const {
    Rng rng(seed);
    std::vector<Launch> launches = dealt.make(rng, previous);
    for (Launch& launch : launches) {
      launch.joins_previous = &launch != launches.data();
      fill_expected(launch, {kSampleAboveProducts, seed, context_.options.tolerance_bits}, pool);
    }
    return launches;
  }

  // Makes the launches, if none are given. False once going on would tell nothing new.
  bool deal(const KernelCase& dealt, std::uint64_t seed, std::vector<Launch> launches) {
    if (context_.options.stop_at_first_failure && !result_.failures.empty()) return false;
    if (failed_families_.contains(dealt.family)) return true;
    if (const auto last = chains_.find(dealt.chain); launches.empty())
      launches = make(dealt, seed, last == chains_.end() ? nullptr : &last->second, context_.pool);
    sampled_ += std::ranges::count_if(launches, [](const Launch& launch) {
      return std::ranges::any_of(launch.expected,
                                 [](const Expected& each) { return !each.sampled.empty(); });
    });
    if (dealt.chain != 0) chains_.insert_or_assign(dealt.chain, launches.back());
    const std::optional<Fault> fault = rig_->submit(launches);
    // A set that is built for fixed shapes can be asked only for those.
    const std::optional<KernelTable>& table = target().code().table;
    if (fault && fault->refusal && fault->refusal->reason() == Reason::kKernelMissing && table &&
        table->has_fixed_shapes()) {
      ++unlisted_;
      return true;
    }
    result_.count(dealt.family);
    if (dealt.ran) dealt.ran();
    launches_ += launches.size();
    for (Launch& launch : launches) remember(fault ? Launch(launch) : std::move(launch));
    if (!fault) return true;
    report(dealt.family, launches[fault->launch], *fault);
    reopen();
    return result_.failures.size() < kMostFailures &&
           result_.failures.back().refusal != Reason::kWorkerTimeout;
  }

  void remember(Launch launch) {
    history_bytes_ += history_.emplace_back(std::move(launch)).bytes();
    while (history_.size() > 4 &&
           (history_.size() > kHistoryLaunches || history_bytes_ > kHistoryBytes)) {
      history_bytes_ -= history_.front().bytes();
      history_.pop_front();
    }
  }

  void report(const std::string& family, const Launch& launch, const Fault& fault) {
    failed_families_.insert(family);
    std::string place = fmt::format("{}: {}", family, describe(launch.op));
    for (const SharedTensor& tensor :
         is_product(launch.op) ? launch.weights : std::vector<SharedTensor>())
      place += ", " + describe(tensor->view.layout.format);
    fault.mismatch ? result_.fail(place, *fault.mismatch) : result_.fail(place, *fault.refusal);
    result_.failures.back().where["op"] = kind_of(launch.op);
    rig_.reset();
    attach_replay(context_, {history_.begin(), history_.end()}, result_.failures.back());
  }

  const Context& context_;
  Result& result_;
  std::optional<Rig> rig_;
  std::deque<Launch> history_;
  std::size_t history_bytes_ = 0;
  std::map<std::size_t, Launch> chains_;
  std::set<std::string> failed_families_;
  std::size_t launches_ = 0;
  std::size_t soaked_ = 0;
  std::size_t sampled_ = 0;
  std::size_t unlisted_ = 0;
};

}  // namespace

void kernels_gate(const Context& context, Result& result) {
  const Options& options = context.options;
  Dealer dealer(context, result);
  Deck deck(context.subject.pack, dealer.target().caps(), options.seed, !options.tolerance_bits);
  const std::string flushed =
      options.tolerance_bits ? join(dealer.find_flushed(deck), " and ") : "";
  deck.flushes = !flushed.empty();
  std::future<void> stacked = std::async(std::launch::async, [&] {
    add_product_cases(deck);
    add_step_cases(deck);
    add_product_spaces(deck);
    add_step_spaces(deck);
    if (options.tolerance_bits) add_tolerant_cases(deck, *options.tolerance_bits);
  });
  check_host_math(context.subject.host_math != nullptr ? *context.subject.host_math
                                                       : host_kernels(dealer.target().host_isa()),
                  options.seed, result);
  for (auto& [family, row] : result.coverage) row.tests = Tested::kPlangate;
  check_past_limits(dealer.target(), result);
  try {
    check_buffers(dealer.target(), options, result);
  } catch (const Refusal& refusal) {
    if (is_own_shortage(refusal)) throw;
    result.fail("buffers", refusal);
    dealer.reopen();
  }

  stacked.get();
  result.notes = deck.notes;
  check_programs(context, deck, dealer.target(), result);
  const std::vector<KernelCase> cases = within_budget(deck.cases, options.budget, deck.rng, result);
  const auto seeds = collect(cases, [&](const KernelCase& /*each*/) { return deck.rng.next(); });
  dealer.try_last_failed(cases, seeds);
  dealer.deal_all(cases, seeds);
  dealer.run_soak(deck.formats());
  dealer.summarise();
  if (options.tolerance_bits) result.figures["flushes_subnormals"] = deck.flushes;
  if (deck.flushes)
    result.summary += fmt::format(
        "; the target flushes subnormal {}, so tiny and widely spread scales were left out",
        flushed);
  Json::Array dimensions;
  for (const auto& covering : deck.coverings) {
    dimensions.push_back(covering->to_json());
    std::ranges::move(covering->lines(), std::back_inserter(result.notes));
  }
  result.figures["dimensions"] = dimensions;
}

}  // namespace plangate::gates
