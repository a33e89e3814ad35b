// SPDX-License-Identifier: Apache-2.0
#include "gates/kernels/soak.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <deque>

#include "engine/core/progress.h"
#include "engine/target/worker/client.h"
#include "gates/kernels/make.h"
#include "gates/launch/expect.h"

namespace plangate::gates {
namespace {

constexpr const char* kSoakFamily = "soak, in runs of 256 submissions";
constexpr std::size_t kSoakRun = 256;
constexpr double kSoakRuns = 260;
constexpr double kSoakSeconds = 60;
// Of each op. They share their weights and their state, and differ in rows and inputs.
constexpr std::size_t kSoakVariants = 37;

// A step only looks, so that its state stays as it was staged.
std::vector<Launch> soak_variants(const Context& context, OpKind kind, const pg_caps& caps,
                                  const Format& format, Rng& rng) {
  std::vector<Launch> all{make_small(kind, caps, format, rng)};
  all.front().chain = kFirstSpareChain + abi_kind(kind);
  for (std::size_t i = 0; i < kSoakVariants; ++i) {
    const std::size_t rows = std::min<std::size_t>(1 + i % 2, caps.max_rows);
    if (i != 0)
      all.push_back(
          is_product(all.front().op)
              ? make_product(kind, all.front().weights, rows, {}, rng)
              : continue_step(all.back(),
                              {rows, sequence_of(all.front().op).past, StepUse::kLookOnly}, rng));
    if (kind == OpKind::kLmHead && i % 4 == 3 && !context.options.tolerance_bits)
      all.back().arrays[kFirstProduct].clear();
    fill_expected(all.back(), {.tolerance_bits = context.options.tolerance_bits}, context.pool);
  }
  return all;
}

class Soak {
 public:
  Soak(const Context& context, Rig& rig, const std::vector<Format>& formats)
      : rig_(rig), rng_(context.options.seed, kSoakVariants) {
    const pg_caps& caps = rig.target().caps();
    for (const OpKind kind : served_ops(caps))
      std::ranges::move(
          soak_variants(context, kind, caps, formats[rng_.below(formats.size())], rng_),
          std::back_inserter(launches_));
    chosen_.resize(launches_.size() / kSoakVariants);
    receipts_.resize(chosen_.size());
  }

  // Each launch differs from the last of its op, so that a stale output shows.
  std::optional<Fault> submit_next() {
    previous_ = chosen_;
    try {
      if (staged_.empty()) staged_ = rig_.stage(launches_, storage_);
      if (++submissions_ % kSoakRun == 0) churn();
      ops_.clear();
      for (std::size_t& variant : chosen_) {
        variant = (variant + 1 + rng_.below(kSoakVariants - 1)) % kSoakVariants;
        ops_.push_back(staged_[ops_.size() * kSoakVariants + variant]);
      }
      rig_.target().submit(ops_, receipts_);
    } catch (const Refusal& refusal) {
      if (is_own_shortage(refusal)) throw;
      return Fault{0, std::nullopt, refusal};
    }
    for (std::size_t i = 0; i < ops_.size(); ++i) {
      if (auto found = compare_launch(launch(i), ops_[i], launch(i).expected_state))
        return Fault{i, std::move(found)};
    }
    return std::nullopt;
  }

  [[nodiscard]] std::size_t width() const { return chosen_.size(); }
  [[nodiscard]] const Launch& launch(std::size_t op) const {
    return launches_[op * kSoakVariants + chosen_[op]];
  }

  // After a mismatch, of that op alone.
  [[nodiscard]] std::vector<Launch> last_two_submissions(const Fault& fault) const {
    std::vector<Launch> history;
    for (const std::vector<std::size_t>* choice : {&previous_, &chosen_}) {
      for (std::size_t op = 0; op < width(); ++op) {
        if (fault.mismatch && op != fault.launch) continue;
        Launch& each = history.emplace_back(launches_[op * kSoakVariants + (*choice)[op]]);
        each.joins_previous = !fault.mismatch && op != 0;
        each.chain_step = 0;
      }
    }
    return history;
  }

 private:
  // Takes a tensor and a buffer and gives them back, so that a leak of either shows.
  void churn() const {
    Target& target = rig_.target();
    const MatrixView& matrix = launches_.front().weights.front()->view;
    const pg_tensor described = describe_tensor("a passing tensor", matrix.layout, 0);
    static_cast<void>(load_tensors(target, matrix.data, -1, {&described, 1}));
    if (!is_product(launches_.back().op)) const Owned buffer(target, target.alloc(kVectorBytes));
  }

  Rig& rig_;
  Rng rng_;
  std::size_t submissions_ = 0;
  std::vector<Launch> launches_;  // By op, and then by variant.
  std::deque<std::vector<Buffer>> storage_;
  std::vector<pg_op> staged_;
  std::vector<std::size_t> chosen_;
  std::vector<std::size_t> previous_;
  std::vector<pg_op> ops_;
  std::vector<pg_receipt> receipts_;
};

}  // namespace

std::size_t soak(const Context& context, Rig& rig, const std::vector<Format>& formats,
                 Result& result) {
  // A small budget means a slow target, so the soak shrinks faster than the other families do.
  const double budget = context.options.budget;
  const auto runs = static_cast<std::size_t>(std::ceil(kSoakRuns * budget * std::min(budget, 1.0)));
  result.coverage[kSoakFamily].planned = std::max(runs, static_cast<std::size_t>(kSoakRuns));
  Soak soaking(context, rig, formats);
  Progress progress("soak");
  const Stopwatch clock;
  std::size_t done = 0;
  for (; done < runs * kSoakRun; ++done) {
    if (done % kSoakRun == 0) {
      if (done != 0 && clock.seconds() > std::max(kSoakSeconds * budget, 10.0)) {
        result.notes.push_back(fmt::format("the soak's time ran out after {} of {} submissions",
                                           done, runs * kSoakRun));
        break;
      }
      result.count(kSoakFamily);
      progress.update(done, runs * kSoakRun);
    }
    const std::optional<Fault> fault = soaking.submit_next();
    if (!fault) continue;
    const pg_op& op = soaking.launch(fault->launch).op;
    const std::string place = fmt::format("soak, submission {}: {}", done + 1, describe(op));
    fault->mismatch ? result.fail(place, *fault->mismatch) : result.fail(place, *fault->refusal);
    result.failures.back().where["op"] = kind_of(op);
    attach_replay(
        context.options, context.subject.open_target, context.pool,
        soaking.last_two_submissions(*fault), result.failures.back(),
        std::min<std::size_t>(2 * kSoakRuns * kSoakRun * std::max(budget, 1.0), 1'000'000));
    break;
  }
  return done * soaking.width();
}

}  // namespace plangate::gates
