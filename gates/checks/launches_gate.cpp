// SPDX-License-Identifier: Apache-2.0
// Predicts the ledger from the plan alone. A slow route gives the right bits; only counts show it.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/plan/tensor_table.h"
#include "engine/runtime/routes.h"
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

class Predictor {
 public:
  Predictor(const Plan& plan, const Target& target) : plan_(plan), target_(target) {
    for (const TensorInfo& info : plan.tensors) tensors_[info.name] = &info;
    for (const TensorSpec& spec : tensor_table(plan.model)) {
      if (spec.expert) experts_[spec.name] = *spec.expert;
    }
  }

  Ledger feed(std::size_t tokens, const Choices& choices) {
    ledger_ = {};
    for (std::size_t left = tokens; left > 0;) {
      const std::size_t rows =
          left <= plan_.policy.decode_rows ? left : std::min(left, plan_.policy.prefill_rows);
      pass_ = plan_.component_for(rows);
      for (std::size_t layer = 0; layer < plan_.model.layers.size(); ++layer) {
        std::map<std::size_t, std::size_t> expert_rows;
        for (std::size_t row = 0; plan_.model.has_experts(layer) && row < rows; ++row) {
          for (const std::size_t expert : choices.at({layer, tokens - left + row}))
            ++expert_rows[expert];
        }
        add_layer(layer, rows, expert_rows);
      }
      left -= rows;
    }
    const std::size_t bytes = bytes_of_tensors(plan_.head.tensors);
    const bool quantised = is_quantised(plan_.tensor(plan_.head.tensors.front()).format.kind);
    const Executor head = executor(Role::kHead, OpKind::kLmHead);
    if (head == Executor::kHost && quantised)
      add(plan_.head, OpKind::kGemv, Executor::kTarget, 1, bytes);
    add(plan_.head, OpKind::kLmHead, head, 1, head == Executor::kHost && quantised ? 0 : bytes);
    ledger_.submissions += quantised ? 1 : 0;
    return ledger_;
  }

 private:
  [[nodiscard]] Executor executor(Role role, OpKind op) const {
    return executor_on(target_, *plan_.find_step(role, op));
  }

  [[nodiscard]] const TensorInfo& in_pass(const std::string& name) const {
    const bool twinned = pass_ == Component::kPrefill && tensors_.contains(twin_name(name));
    return *tensors_.at(twinned ? twin_name(name) : name);
  }

  [[nodiscard]] std::size_t bytes_of_tensors(const std::vector<std::string>& tensors) const {
    std::size_t bytes = 0;
    for (const std::string& name : tensors) bytes += in_pass(name).layout().bytes();
    return bytes;
  }

  // Exact where the target's kernels are listed. Otherwise it is a ceiling: the plan's widest
  // kernel.
  [[nodiscard]] std::size_t kernel_rows(const Fusion& launch, OpKind op, std::size_t rows) const {
    const std::optional<KernelTable>& table = target_.code().table;
    if (!table) return plan_.policy.kernel_rows(plan_.component_for(rows));
    std::size_t most = rows;
    for (const KernelNeed& need : table->needs_of(plan_, launch, op, rows))
      most = std::max(most, table->choose(need).rows_for(rows));
    return most;
  }

  void add(const Fusion& launch, OpKind op, Executor where, std::size_t rows, std::size_t bytes) {
    ledger_.entries[{plan_.component_for(rows), launch.role, op, where}] +=
        {1, rows, bytes, where == Executor::kHost ? rows : kernel_rows(launch, op, rows)};
  }

  void add_layer(std::size_t layer, std::size_t rows,
                 std::map<std::size_t, std::size_t>& expert_rows) {
    std::set<Role> submitted;
    for (const Fusion& launch : plan_.layers[layer].launches) {
      const auto expert = experts_.find(launch.tensors.front());
      const std::size_t own_rows = expert == experts_.end() ? rows : expert_rows[expert->second];
      if (own_rows == 0) continue;
      for (std::size_t plane = 0; plane < in_pass(launch.tensors.front()).input.planes(); ++plane)
        add(launch, launch.op, executor(launch.role, launch.op), own_rows,
            bytes_of_tensors(launch.tensors));
      if (launch.op == OpKind::kGemv) submitted.insert(launch.role);
    }
    const bool attends = plan_.layers[layer].role == Mixer::kAttn;
    const Role role = attends ? Role::kAttn : Role::kGdn;
    const OpKind op = attends ? OpKind::kAttnStep : OpKind::kGdnStep;
    const auto name = [&](std::string_view suffix) { return layer_tensor(layer, suffix); };
    add({role, op}, op, executor(role, op), rows,
        attends ? 0
                : bytes_of_tensors({name("linear_attn.conv1d.taps"), name("linear_attn.a"),
                                    name("linear_attn.dt_bias")}));
    ledger_.submissions += submitted.size() + (executor(role, op) == Executor::kTarget ? 1 : 0);
  }

  const Plan& plan_;
  const Target& target_;
  Component pass_ = Component::kDecode;
  std::map<std::string, const TensorInfo*> tensors_;
  std::map<std::string, std::size_t> experts_;  // Of the matrices that belong to one.
  Ledger ledger_;
};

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
  Predictor predictor(plan, *session.target);
  result.claims = receipt_claims(*session.target);
  Choices choices;
  if (plan.model.moe.experts != 0)
    session.engine.observe([&](const OpTrace& op) { record_choices(op, choices); });
  for (const std::size_t wanted : {std::size_t{1}, std::size_t{4}, plan.policy.decode_rows,
                                   plan.policy.decode_rows + 1, longest}) {
    const std::size_t tokens = std::min(wanted, longest);
    session.engine.reset();
    choices.clear();
    session.engine.feed(
        fixtures::random_tokens(tokens, plan.model.vocabulary, context.options.seed),
        Want::kLastLogits);
    const Ledger counted = session.engine.take_ledger();
    compare_ledgers(tokens, predictor.feed(tokens, choices), counted,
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
