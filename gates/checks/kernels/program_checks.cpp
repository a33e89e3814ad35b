// SPDX-License-Identifier: Apache-2.0
// A target's programs against the oracle: each instruction alone, and then a soak of prepared
// segments.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <optional>
#include <vector>

#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/import/packer.h"
#include "engine/target/fit.h"
#include "engine/target/guarded.h"
#include "fixtures/models.h"
#include "fixtures/prompts.h"
#include "gates/checks/kernels/instruction_cases.h"
#include "gates/runner/segments.h"

namespace plangate::gates {
namespace {

constexpr double kCasesOfAnOp = 40;
constexpr double kSoakTokens = 4000;
constexpr std::size_t kSoakSequences = 4;

void report_fault(const std::string& family, const ProgramJudge& judge, const Scenario& scenario,
                  const ProgramFault& fault, const Context& context, Result& result) {
  fault.mismatch ? result.fail(family, *fault.mismatch)
                 : result.fail(family, fault.refusal.value());
  fault.locate(result.failures.back());
  judge.attach_case(scenario, fault, context.options, result.failures.back());
}

bool is_offered(Target& target, const SegmentCase& each) {
  const pg_instruction& instruction = each.instructions.front();
  return runs_in_program(target, instruction) &&
         std::ranges::max(each.buffers) <= target.caps().max_buffer_bytes &&
         (instruction.op != PG_DO_ATTN_STEP ||
          each.runs.front().arguments.states.front().capacity <= target.caps().max_context);
}

void check_instructions(const Context& context, const Deck& deck, Result& result) {
  const ProgramJudge judge(context.subject.open_target, context.pool, {}, true);
  const auto wanted = static_cast<std::size_t>(std::ceil(kCasesOfAnOp * context.options.budget));
  std::optional<SegmentCase> in_hand;
  const std::optional<ProgramFault> fault = judge.first_fault([&](const TargetOpener& open) {
    const std::unique_ptr<Target> target = with_poisoned_buffers(with_guards(open({context.pool})));
    for (std::size_t turn = 0; turn < wanted; ++turn) {
      for (const OpRow& row : kOps) {
        if (row.op == OpKind::kRoute) continue;
        Rng rng(context.options.seed, turn * kOps.size() + static_cast<std::size_t>(row.op));
        // A small budget strides through the turns, so that it still meets wide rows.
        in_hand =
            make_instruction_case(row.op, wanted < kCasesOfAnOp ? turn * 7 % 40 : turn, deck, rng);
        if (!is_offered(*target, *in_hand)) continue;
        const std::string family = fmt::format("{} alone, in a program", row.name);
        result.count(family);
        result.coverage[family].planned = std::max<std::size_t>(
            result.coverage[family].run, wanted < kCasesOfAnOp ? kCasesOfAnOp : 0);
        in_hand->play(*target);
      }
    }
  });
  if (!fault) return;
  const Scenario alone = [&](const TargetOpener& open) {
    in_hand.value().play(*with_poisoned_buffers(with_guards(open({context.pool}))));
  };
  const bool may_repeat =
      fault->mismatch || (fault->refusal.value().reason() != Reason::kWorkerTimeout &&
                          fault->refusal.value().reason() != Reason::kDeviceTimeout);
  const std::optional<ProgramFault> again = may_repeat ? judge.first_fault(alone) : std::nullopt;
  ProgramFault shown = again.value_or(*fault);
  if (!again) shown.where = {in_hand.value().runs.size() - 1, 0, in_hand.value().instructions};
  report_fault("in a program: " + describe(in_hand.value().instructions.front()), judge, alone,
               shown, context, result);
}

// A hybrid that is small enough for the oracle to follow for thousands of tokens.
Pack soak_pack(const Path& folder, const Target& target, ThreadPool& pool) {
  const ModelConfig config{
      .family = "qwen3_5",
      .vocabulary = 260,
      .hidden = 32,
      .ffn = 40,
      .context = 1024,
      .norm_epsilon = 1e-6F,
      .layers = {Mixer::kGdn, Mixer::kAttn},
      .attention = {.heads = 2,
                    .kv_heads = 1,
                    .head_dim = 8,
                    .rotary_dims = 4,
                    .qk_norm = true,
                    .output_gate = true},
      .gdn = {.key_heads = 1, .value_heads = 2, .key_dim = 8, .value_dim = 8, .conv_taps = 4}};
  const QuietNotices quiet;
  const WeightChoice weights = target.serves(Kind::kT2)   ? WeightChoice::kAuto
                               : target.serves(Kind::kI8) ? WeightChoice::kI8
                                                          : WeightChoice::kI4;
  write_pack(fixtures::make_model(config, true, 0), {weights}, {}, folder, pool);
  Pack pack = load_pack(folder);
  Policy& policy = pack.plan.policy;
  policy.prefill_rows = std::min<std::size_t>(policy.prefill_rows, target.caps().max_rows);
  policy.decode_rows = std::min(policy.decode_rows, policy.prefill_rows);
  if (!target.serves(policy.kv) && target.serves(OpKind::kAttnStep))
    policy.kv = target.serves(KvType::kF32) ? KvType::kF32 : KvType::kInt8;
  return pack;
}

// Sequences come, grow, draft, go back and leave, in passes whose largest keeps growing.
class ProgramSoak {
 public:
  ProgramSoak(Model& model, std::size_t most_context, std::uint64_t seed)
      : model_(model), most_context_(most_context), rng_(seed, 1) {}

  void run(std::size_t tokens) {
    while (fed_ < tokens) {
      std::vector<Feed> feeds;
      for (Seat& seat : seats_) {
        if (rng_.one_in(2) || (feeds.empty() && &seat == &seats_.back()))
          feeds.push_back(next_feed(seat, 2 + 200 * fed_ / tokens));
      }
      rng_.shuffle(feeds);
      model_.step(feeds);
      for (const Feed& feed : feeds) {
        if (!feed.parents.empty()) accept_some(feed);
      }
    }
  }

 private:
  struct Seat {
    std::unique_ptr<Sequence> sequence;
    std::optional<Snapshot> earlier;
    std::vector<Token> tokens;
    std::vector<std::int32_t> parents;
  };

  Feed next_feed(Seat& seat, std::size_t most_rows) {
    if (seat.earlier && rng_.one_in(25)) seat.sequence->restore(*seat.earlier);
    if (!seat.sequence || seat.sequence->room() == 0) {
      seat.earlier.reset();
      seat.sequence = std::make_unique<Sequence>(
          model_, std::min(most_context_, rng_.pick<std::size_t>({64, 100, 128, 320, 600})));
    }
    if (rng_.one_in(30)) seat.earlier = seat.sequence->snapshot();
    const std::size_t rows =
        std::min(seat.sequence->room(), 1 + rng_.below(rng_.one_in(10) ? most_rows : 4));
    seat.tokens = fixtures::random_tokens(rows, model_.plan().model.vocabulary, rng_.next());
    fed_ += rows;
    seat.parents.clear();
    if (rows > model_.plan().policy.decode_rows || !rng_.one_in(5))
      return {seat.sequence.get(), seat.tokens,
              rng_.pick({Want::kNothing, Want::kLastBest, Want::kLastLogits})};
    for (int row = 0; row < static_cast<int>(rows); ++row)
      seat.parents.push_back(row == 0 ? -1 : rng_.between(std::max(row - 2, 0), row - 1));
    return {seat.sequence.get(), seat.tokens, Want::kAllBest, Phase::kGeneration, seat.parents};
  }

  void accept_some(const Feed& look) {
    std::vector<std::size_t> path;
    for (auto row = static_cast<std::int32_t>(rng_.below(look.parents.size())); row >= 0;
         row = look.parents[row])
      path.insert(path.begin(), row);
    look.sequence->commit(path);
  }

  Model& model_;
  std::size_t most_context_;
  Rng rng_;
  std::array<Seat, kSoakSequences> seats_;
  std::size_t fed_ = 0;
};

void soak_programs(const Context& context, Target& target, Result& result) {
  const TempFolder folder;
  const Pack pack = soak_pack(folder.path(), target, context.pool);
  try {
    check_target_fits(pack.plan, target);
  } catch (const Refusal& refusal) {
    return result.notes.push_back("there was no soak of programs: " + refusal.detail());
  }
  const auto tokens =
      static_cast<std::size_t>(std::max(kSoakTokens * context.options.budget, 150.0));
  const std::size_t most_context = target.caps().max_context != 0
                                       ? target.caps().max_context / PG_KEY_PAGE * PG_KEY_PAGE
                                       : kMaxContext;
  const Scenario scenario = [&](const TargetOpener& open) {
    const std::unique_ptr<Target> own = with_poisoned_buffers(with_guards(open({context.pool})));
    Model model(pack, *own, context.pool);
    ProgramSoak(model, most_context, context.options.seed).run(tokens);
  };
  const ProgramJudge judge(context.subject.open_target, context.pool);
  result.count("a soak of programs");
  result.figures["soak_program_tokens"] = tokens;
  const std::optional<ProgramFault> found = judge.first_fault(scenario);
  if (!found) return;
  const ProgramFault fault = judge.bisect(scenario, *found);
  report_fault("a soak of programs, " + fault.place(), judge, scenario, fault, context, result);
}

}  // namespace

void check_programs(const Context& context, const Deck& deck, Target& target, Result& result) {
  const std::optional<KernelTable>& table = target.code().table;
  if (!target.has_programs()) return;
  if (context.options.tolerance_bits || (table && table->has_fixed_shapes()) ||
      !has_room_for_small(target.caps())) {
    result.notes.emplace_back(
        "programs were left to the other gates: these cases need exact results, any shape, and "
        "some memory");
    return;
  }
  check_instructions(context, deck, result);
  if (result.failures.empty()) soak_programs(context, target, result);
}

}  // namespace plangate::gates
