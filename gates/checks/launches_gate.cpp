// SPDX-License-Identifier: Apache-2.0
// Predicts the ledger from the plan's program. A slow route gives the right bits; only counts show
// it.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/target/fit.h"
#include "engine/target/forwarding.h"
#include "fixtures/prompts.h"
#include "gates/runner/witness.h"

namespace plangate::gates {
namespace {

// The experts that each token chose, by layer and position: the one thing that a plan leaves open.
using Choices = std::map<std::pair<int, std::size_t>, std::vector<std::size_t>>;

void record_choices(const OpTrace& op, Choices& choices) {
  if (op.op != OpKind::kRoute || op.label != "experts") return;
  for (std::size_t i = 0; i < op.values.size(); ++i)
    choices[{op.layer, op.first_position + i / op.cols}].push_back(std::lround(op.values[i]));
}

// Exact where the target's kernels are listed. Otherwise it is a ceiling: the plan's widest kernel.
std::size_t kernel_rows_of(const Plan& plan, const Target& target, const Instruction& launch,
                           Component label, std::size_t rows) {
  if (launch.is_on_host() || !has_single_step(launch) || (launch.in_program() && launch.state))
    return rows;
  const std::optional<KernelTable>& table = target.code().table;
  if (!table) return plan.policy.kernel_rows(label);
  std::size_t most = rows;
  for (const KernelNeed& need : table->needs_of(plan, launch, rows))
    most = std::max(most, table->choose(need).rows_for(rows));
  return most;
}

// What crosses to the target and back, counted at the target itself.
struct Traffic {
  std::size_t submissions = 0;
  std::size_t bytes_in = 0;  // These two are of programs, and of any other read or write.
  std::size_t bytes_out = 0;
  std::size_t argument_bytes = 0;
};

class Meter final : public ForwardingTarget {
 public:
  Meter(std::unique_ptr<Target> target, Traffic& traffic)
      : ForwardingTarget(std::move(target)), traffic_(traffic) {}

  void read(pg_handle buffer, std::size_t offset, std::span<std::uint8_t> to) override {
    traffic_.bytes_out += to.size();
    inner().read(buffer, offset, to);
  }
  void write(pg_handle buffer, std::size_t offset, Bytes from) override {
    traffic_.bytes_in += from.size();
    inner().write(buffer, offset, from);
  }
  void execute(pg_handle prepared, const pg_arguments& arguments,
               std::span<pg_receipt> receipts) override {
    ++traffic_.submissions;
    const Arguments own = Arguments::copy_of(arguments);
    for_each_array(own, [&](const char* /*name*/, const auto& array) {
      traffic_.argument_bytes += bytes_of(array).size();
    });
    for (const pg_transfer& each : own.transfers)
      (each.to_host != 0 ? traffic_.bytes_out : traffic_.bytes_in) += each.bytes;
    inner().execute(prepared, arguments, receipts);
  }

 private:
  void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) override {
    ++traffic_.submissions;
    inner().submit(ops, receipts);
  }

  Traffic& traffic_;
};

// For tokens that start a sequence, with logits for the last.
Ledger predict_ledger(const Plan& plan, Target& target, std::size_t tokens, Phase phase,
                      const Choices& choices, Traffic& traffic) {
  const Program program = lower_for(target, plan, phase);
  Ledger ledger;
  const auto add_segment = [&](const Segment& segment, std::size_t first, std::size_t rows,
                               std::size_t head_rows) {
    const Component pass = plan.component_for(rows, phase);
    bool submitted = program.instructions[segment.first].in_program();
    for (const Instruction& each : program.of(segment)) {
      std::size_t own = each.predicts ? head_rows : each.group ? 0 : rows;
      for (std::size_t row = first; each.group && row < first + rows; ++row)
        own += std::ranges::count(choices.at({each.layer, row}), *each.group);
      if (own == 0) continue;
      submitted = !each.is_on_host();
      const std::uint32_t padded =
          kernel_rows_of(plan, target, each, label_of(plan, pass, each, own), own);
      ledger.add(plan, each, pass, own, {padded, 0});
    }
    ledger.submissions += submitted ? 1 : 0;
    const auto bytes_of_buffer = [&](std::size_t id) {
      return program.buffers[id].bytes_for(program.buffers[id].of_head ? head_rows : rows);
    };
    for (const std::size_t id : segment.uploads) traffic.bytes_in += bytes_of_buffer(id);
    for (const std::size_t id : segment.downloads) traffic.bytes_out += bytes_of_buffer(id);
    traffic.bytes_out += segment.holds_logits ? bytes_of_buffer(kLogitsBuffer) : 0;
  };
  for (std::size_t done = 0, rows = 0; done < tokens; done += rows) {
    rows = plan.rows_of_next_pass(tokens - done, phase);
    const std::size_t head_rows = done + rows == tokens ? 1 : 0;
    for (const Segment& segment : program.segments(Routine::kLayers)) {
      if (head_rows != 0 || !program.instructions[segment.first].predicts)
        add_segment(segment, done, rows, head_rows);
    }
  }
  traffic.submissions = ledger.submissions;
  return ledger;
}

std::string show(const Traffic& traffic) {
  return fmt::format("{} submissions, whose programs take {} bytes and give {}",
                     traffic.submissions, traffic.bytes_in, traffic.bytes_out);
}

std::string show(const LedgerCounts& counts) {
  return fmt::format("{} launches, {} rows and {} bytes", counts.launches, counts.rows,
                     counts.weight_bytes);
}

void compare_ledgers(std::size_t tokens, Ledger planned, Ledger counted, bool exact_padding,
                     Result& result) {
  for (const auto& entry : counted.entries) planned.entries[entry.first];
  for (const auto& [key, wanted] : planned.entries) {
    const LedgerCounts& found = counted.entries[key];
    const std::string place =
        fmt::format("{} tokens: {} in {} of {}, on the {}", tokens, name_of(key.op),
                    name_of(key.role), name_of(key.component), name_of(key.executor));
    result.count("counts by role and executor");
    if (show(found) != show(wanted)) {
      result.fail(place, fmt::format("the plan calls for {}, and the ledger has {}", show(wanted),
                                     show(found)));
    } else if (found.kernel_rows > wanted.kernel_rows ||
               found.kernel_rows < (exact_padding ? wanted.kernel_rows : found.rows)) {
      result.fail(place,
                  fmt::format("kernels computed {} rows for {} useful ones, and the plan {} {}",
                              found.kernel_rows, found.rows, exact_padding ? "calls for" : "allows",
                              wanted.kernel_rows));
    } else {
      continue;
    }
    result.failures.back().where = Json::object({{"role", key.role},
                                                 {"op", key.op},
                                                 {"component", key.component},
                                                 {"executor", key.executor}});
    if (result.failures.size() == 2) return;
  }
  result.count("the host's other ops");
  if (counted.other_rows != planned.other_rows)
    result.fail(fmt::format("{} tokens", tokens),
                "the program's other ops did not all run on their rows, where the plan has them");
  result.count("submissions");
  if (counted.submissions != planned.submissions) {
    result.fail(fmt::format("{} tokens", tokens),
                fmt::format("the plan calls for {} submissions, and the ledger has {}",
                            planned.submissions, counted.submissions));
  }
}

}  // namespace

void launches_gate(const Context& context, Result& result) {
  const Plan& plan = context.plan();
  const std::size_t longest =
      context.affordable_tokens(4e12, plan.policy.decode_rows + 1, plan.policy.prefill_rows + 3);
  Traffic traffic;
  Session session(
      context, longest,
      context.subject.engine_pack != nullptr ? *context.subject.engine_pack : context.subject.pack,
      [&](const TargetSetup& setup) {
        return std::make_unique<Meter>(context.subject.open_target(setup), traffic);
      },
      context.pool);
  result.claims = receipt_claims(*session.target);
  const bool has_programs =
      std::ranges::any_of(session.engine.model.program().instructions, &Instruction::in_program);
  Choices choices;
  const auto feed = [&](std::size_t tokens, Want want) {
    session.engine.reset();
    traffic = {};
    session.engine.feed(
        fixtures::random_tokens(tokens, plan.model.vocabulary, context.options.seed), want,
        phase_of(plan.component_for(tokens)));
    return session.engine.take_ledger();
  };
  for (const std::size_t wanted : {std::size_t{1}, std::size_t{4}, plan.policy.decode_rows,
                                   plan.policy.decode_rows + 1, longest}) {
    const std::size_t tokens = std::min(wanted, longest);
    // A first run finds the experts, and makes the buffers. Its taps move bytes of their own.
    choices.clear();
    if (plan.model.moe.experts != 0)
      session.engine.observe([&](const OpTrace& op) { record_choices(op, choices); });
    if (plan.model.moe.experts != 0 || (has_programs && (wanted == 1 || plan.components_differ())))
      feed(tokens, Want::kLastLogits);
    session.engine.observe({});
    const Ledger counted = feed(tokens, Want::kLastLogits);
    Traffic planned;
    compare_ledgers(tokens,
                    predict_ledger(plan, *session.target, tokens,
                                   phase_of(plan.component_for(tokens)), choices, planned),
                    counted, session.target->code().table.has_value(), result);
    result.count("traffic at the target");
    if (result.failures.empty() && show(traffic) != show(planned))
      result.fail(fmt::format("{} tokens", tokens),
                  fmt::format("the plan calls for {}, and the target got {}", show(planned),
                              show(traffic)));
    if (!result.failures.empty()) return;
    if (wanted != 1) continue;
    LedgerCounts total;
    for (const auto& [key, counts] : counted.entries)
      total += key.executor == Executor::kTarget ? counts : LedgerCounts{};
    result.figures = Json::object({{"launches_per_token", total.launches},
                                   {"submissions_per_token", counted.submissions},
                                   {"useful_rows_per_token", total.rows},
                                   {"kernel_rows_per_token", total.kernel_rows},
                                   {"weight_bytes_per_token", total.weight_bytes}});
    result.summary = fmt::format(
        "{} launches in {} submission{} a token{}, as planned", total.launches, counted.submissions,
        counted.submissions == 1 ? "" : "s",
        total.kernel_rows == total.rows ? ""
                                        : fmt::format(", padded to {} rows", total.kernel_rows));
    if (!has_programs) continue;
    feed(1, Want::kLastBest);
    result.figures["program_bytes_in_per_greedy_token"] = traffic.bytes_in + traffic.argument_bytes;
    result.figures["program_bytes_out_per_greedy_token"] = traffic.bytes_out;
    result.summary += fmt::format("; a greedy token's programs take {} bytes, and give {}",
                                  traffic.bytes_in + traffic.argument_bytes, traffic.bytes_out);
  }
}

}  // namespace plangate::gates
