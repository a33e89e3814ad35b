// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>

#include "engine/base/progress.h"
#include "engine/target/worker/client.h"
#include "gates/checks/kernels/families.h"
#include "gates/checks/kernels/make.h"
#include "gates/launch/expect.h"

namespace plangate::gates {
namespace {

constexpr const char* kSoakFamily = "soak, in runs of 256 submissions";
constexpr std::size_t kSoakRun = 256;
constexpr double kSoakRuns = 260;
constexpr double kSoakSeconds = 60;
constexpr std::size_t kRunsToShowALeak = 136;  // The 17 windows of a worker's leak watch.
constexpr std::size_t kSoakVariants = 37;

// What one op adds to a submission. Running it changes nothing that another variant depends on.
struct SoakVariant {
  std::vector<Launch> launches;
  std::vector<pg_op> staged;
};

class VariantMaker {
 public:
  VariantMaker(const Context& context, const pg_caps& caps, Rng& rng)
      : context_(context), caps_(caps), rng_(rng) {}

  // They share a few weights and one state, and differ in rows, labels and inputs.
  std::vector<SoakVariant> make(OpKind kind, const std::vector<Format>& formats) {
    const auto any_format = [&] { return formats[rng_.below(formats.size())]; };
    Launch base = expected(make_small(kind, caps_, any_format(), rng_));
    base.chain = kFirstSpareChain + abi_kind(kind);
    // A kernel may share out its work only when there is more than one panel.
    const Layout panels{any_format(), std::min(caps_.max_outputs, 70U),
                        std::min(caps_.max_inputs, 32U)};
    const std::vector wider =
        is_product(base.op) ? std::vector{make_matrix(panels, {}, rng_)} : base.weights;
    std::vector<SoakVariant> all;
    for (std::size_t i = 0; i < kSoakVariants; ++i) {
      const std::size_t rows = std::min<std::size_t>(1 + i % 2, caps_.max_rows);
      all.push_back({is_product(base.op) ? product(kind, i % 3 == 0 ? wider : base.weights, rows)
                                         : steps(base, rows)});
      for (Launch& launch : all.back().launches)
        launch.op.component = i / 2 % 2 == 0 ? PG_DECODE : PG_PREFILL;
    }
    return all;
  }

 private:
  [[nodiscard]] bool is_exact() const { return !context_.options.tolerance_bits; }
  [[nodiscard]] Launch expected(Launch launch) const {
    fill_expected(launch, {.tolerance_bits = context_.options.tolerance_bits}, context_.pool);
    return launch;
  }

  std::vector<Launch> product(OpKind kind, const std::vector<SharedTensor>& weights,
                              std::size_t rows) {
    const bool other_result = is_exact() && rng_.one_in(4);
    Launch launch =
        make_product(kind, weights, rows, {}, rng_, other_result && kind == OpKind::kGemv);
    if (other_result && kind == OpKind::kLmHead) launch.arrays[kFirstProduct].clear();
    return {expected(std::move(launch))};
  }

  // A commit that cuts the cache back or starts the state afresh, and then a look that depends on
  // it. So the state is checked without being read.
  std::vector<Launch> steps(const Launch& base, std::size_t rows) {
    const std::size_t past = sequence_of(base.op).past;
    if (!is_exact()) return {expected(continue_step(base, {rows, past, StepUse::kLookOnly}, rng_))};
    const std::size_t start = base.op.kind == PG_ATTN_STEP ? past : 0;
    const Launch commit = expected(continue_step(base, {rows, start}, rng_));
    return {commit, expected(continue_step(commit, {1, start + rows, StepUse::kLookOnly}, rng_))};
  }

  const Context& context_;
  const pg_caps& caps_;
  Rng& rng_;
};

class Soak {
 public:
  Soak(const Context& context, Rig& rig, const std::vector<Format>& formats)
      : rig_(rig), rng_(context.options.seed, kSoakVariants) {
    const pg_caps& caps = rig.target().caps();
    for (const OpKind kind : served_ops(caps))
      variants_.push_back(VariantMaker(context, caps, rng_).make(kind, formats));
    chosen_.resize(variants_.size());
  }

  // Each op's variant differs from its last, so that a stale output shows. A fault's number is
  // that of the op.
  std::optional<Fault> submit_next() {
    previous_ = chosen_;
    ops_.clear();
    try {
      if (submissions_ == 0) stage();
      if (++submissions_ % kSoakRun == 0) churn();
      for (std::size_t op = 0; op < chosen_.size(); ++op) {
        chosen_[op] = (chosen_[op] + 1 + rng_.below(kSoakVariants - 1)) % kSoakVariants;
        std::ranges::copy(variant(op).staged, std::back_inserter(ops_));
      }
      receipts_.resize(ops_.size());
      rig_.target().submit(ops_, receipts_);
    } catch (const Refusal& refusal) {
      if (is_own_shortage(refusal)) throw;
      return Fault{0, std::nullopt, refusal};
    }
    launches_ += ops_.size();
    for (std::size_t op = 0, at = 0; op < chosen_.size(); ++op) {
      for (const Launch& launch : variant(op).launches) {
        if (auto found = compare_launch(launch, ops_[at++], launch.expected_state))
          return Fault{op, std::move(found)};
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::size_t launches() const { return launches_; }
  [[nodiscard]] const SoakVariant& variant(std::size_t op) const {
    return variants_[op][chosen_[op]];
  }

  // After a mismatch, of that op alone.
  [[nodiscard]] std::vector<Launch> last_two_submissions(const Fault& fault) const {
    std::vector<Launch> history;
    for (const std::vector<std::size_t>* choice : {&previous_, &chosen_}) {
      const std::size_t first = history.size();
      for (std::size_t op = 0; op < chosen_.size(); ++op) {
        if (fault.mismatch && op != fault.launch) continue;
        for (Launch launch : variants_[op][(*choice)[op]].launches) {
          launch.joins_previous = history.size() != first;
          launch.chain_step = 0;
          history.push_back(std::move(launch));
        }
      }
    }
    return history;
  }

 private:
  void stage() {
    rig_.unload();
    for (std::vector<SoakVariant>& of_one_op : variants_) {
      for (SoakVariant& each : of_one_op) each.staged = rig_.stage(each.launches, storage_);
    }
  }

  // Makes every other call of the ABI, so that a leak in any of them shows.
  void churn() const {
    Target& target = rig_.target();
    const MatrixView& matrix = variant(0).launches.front().weights.front()->view;
    const pg_tensor described = describe_tensor("a passing tensor", matrix.layout, 0);
    static_cast<void>(load_tensors(target, matrix.data, -1, {&described, 1}));
    if (is_product(variants_.back().front().launches.front().op)) return;
    std::array<std::uint8_t, kVectorBytes> bytes{};
    const Owned buffer(target, target.alloc(2 * bytes.size()));
    target.write(buffer.get(), 0, bytes);
    target.copy(buffer.get(), bytes.size(), buffer.get(), 0, bytes.size());
    target.read(buffer.get(), bytes.size(), bytes);
  }

  Rig& rig_;
  Rng rng_;
  std::vector<std::vector<SoakVariant>> variants_;  // By op.
  std::deque<std::vector<Buffer>> storage_;
  std::vector<std::size_t> chosen_;
  std::vector<std::size_t> previous_;
  std::vector<pg_op> ops_;
  std::vector<pg_receipt> receipts_;
  std::size_t submissions_ = 0;
  std::size_t launches_ = 0;
};

void report_soak_fault(const Context& context, const Soak& soaking, const Fault& fault,
                       std::size_t submission, Result& result) {
  const pg_op& op = soaking.variant(fault.launch).launches.front().op;
  const std::string place = fmt::format("soak, submission {}: {}", submission, describe(op));
  fault.mismatch ? result.fail(place, *fault.mismatch) : result.fail(place, fault.refusal.value());
  result.failures.back().where["op"] = kind_of(op);
  const double repeat = 2 * kSoakRuns * kSoakRun * std::max(context.options.budget, 1.0);
  attach_replay(context.options, context.subject.open_target, context.pool,
                soaking.last_two_submissions(fault), result.failures.back(),
                static_cast<std::size_t>(std::min(repeat, 1e6)));
}

}  // namespace

std::size_t soak(const Context& context, Rig& rig, const std::vector<Format>& formats,
                 Result& result) {
  // A small budget means a slow target, so the soak shrinks faster than the other families do.
  const double budget = context.options.budget;
  const auto runs = static_cast<std::size_t>(std::ceil(kSoakRuns * budget * std::min(budget, 1.0)));
  Coverage& counted = result.coverage[kSoakFamily];
  counted.planned = std::max(runs, static_cast<std::size_t>(kSoakRuns));
  Soak soaking(context, rig, formats);
  Progress progress("soak");
  const Stopwatch clock;
  while (counted.run < runs && clock.seconds() < std::max(kSoakSeconds * budget, 10.0)) {
    progress.update(counted.run++, runs);
    for (std::size_t i = 1; i <= kSoakRun; ++i) {
      if (const std::optional<Fault> fault = soaking.submit_next()) {
        report_soak_fault(context, soaking, *fault, (counted.run - 1) * kSoakRun + i, result);
        return soaking.launches();
      }
    }
  }
  if (counted.run < runs)
    result.notes.push_back(fmt::format("the soak's time ran out after {} of {} submissions",
                                       counted.run * kSoakRun, runs * kSoakRun));
  if (counted.run < kRunsToShowALeak)
    result.notes.emplace_back("the soak was too short to show a leak");
  return soaking.launches();
}

}  // namespace plangate::gates
