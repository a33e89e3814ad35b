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
  if (launch.executor == Executor::kHost) return rows;
  const std::optional<KernelTable>& table = target.code().table;
  if (!table) return plan.policy.kernel_rows(label);
  std::size_t most = rows;
  for (const KernelNeed& need : table->needs_of(plan, launch, rows))
    most = std::max(most, table->choose(need).rows_for(rows));
  return most;
}

// For tokens that start a sequence, with logits for the last.
Ledger predict_ledger(const Plan& plan, const Target& target, std::size_t tokens, Phase phase,
                      const Choices& choices) {
  const Program program = lower_for(target, plan, phase);
  Ledger ledger;
  const auto add_pass = [&](Routine routine, Component pass, std::size_t first, std::size_t rows) {
    for (const Segment& segment : program.segments(routine)) {
      bool submitted = false;
      for (const Instruction& each : program.of(segment)) {
        std::size_t own = each.group ? 0 : rows;
        for (std::size_t row = first; each.group && row < first + rows; ++row)
          own += std::ranges::count(choices.at({each.layer, row}), *each.group);
        if (own == 0) continue;
        submitted = each.executor == Executor::kTarget;
        const std::uint32_t padded =
            kernel_rows_of(plan, target, each, label_of(plan, pass, each, own), own);
        ledger.add(plan, each, pass, own, {padded, 0});
      }
      ledger.submissions += submitted ? 1 : 0;
    }
  };
  for (std::size_t done = 0, rows = 0; done < tokens; done += rows) {
    rows = plan.rows_of_next_pass(tokens - done, phase);
    add_pass(Routine::kLayers, plan.component_for(rows, phase), done, rows);
  }
  add_pass(Routine::kHead, Component::kDecode, tokens - 1, 1);
  return ledger;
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
  if (counted.host_rows != planned.host_rows)
    result.fail(fmt::format("{} tokens", tokens),
                "the host did not run the program's other ops on their rows");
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
  Session session(context, longest);
  result.claims = receipt_claims(*session.target);
  Choices choices;
  if (plan.model.moe.experts != 0)
    session.engine.observe([&](const OpTrace& op) { record_choices(op, choices); });
  for (const std::size_t wanted : {std::size_t{1}, std::size_t{4}, plan.policy.decode_rows,
                                   plan.policy.decode_rows + 1, longest}) {
    const std::size_t tokens = std::min(wanted, longest);
    const Phase phase = phase_of(plan.component_for(tokens));
    session.engine.reset();
    choices.clear();
    session.engine.feed(
        fixtures::random_tokens(tokens, plan.model.vocabulary, context.options.seed),
        Want::kLastLogits, phase);
    const Ledger counted = session.engine.take_ledger();
    compare_ledgers(tokens, predict_ledger(plan, *session.target, tokens, phase, choices), counted,
                    session.target->code().table.has_value(), result);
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
        "{} launches in {} submissions a token{}, as planned", total.launches, counted.submissions,
        total.kernel_rows == total.rows ? ""
                                        : fmt::format(", padded to {} rows", total.kernel_rows));
  }
}

}  // namespace plangate::gates
