// SPDX-License-Identifier: Apache-2.0
#include "gates/release/matrix.h"

#include <fmt/chrono.h>
#include <fmt/core.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <numeric>
#include <utility>

#include "engine/base/escape.h"
#include "engine/base/hash.h"
#include "engine/base/version.h"
#include "gates/checks/table.h"
#include "gates/release/audit_subject.h"
#include "gates/release/report_folder.h"
#include "gates/release/standing.h"
#include "targets/registry/registry.h"

namespace plangate::gates {
namespace {

// Calls visit(key, field) for each option that model_options_json records.
template <class Options, class Visit>
void for_each_model_option(Options& o, const Visit& visit) {
  visit("weights", o.weights);
  visit("kv", o.kv);
  visit("draft", o.draft);
  visit("draft_tree", o.draft_tree);
  visit("expand", o.expansion);
}

constexpr std::array<std::pair<const char*, std::size_t ModelOptions::*>, 4> kCounts{
    {{"draft_k", &ModelOptions::draft_k},
     {"verify_rows", &ModelOptions::verify_rows},
     {"max_rows", &ModelOptions::max_rows},
     {"kernel_rows", &ModelOptions::kernel_rows}}};

Json this_machine_json() {
  utsname system{};
  uname(&system);
  return Json::object(
      {{"host", system.nodename},
       {"processor", processor_name()},
       {"cores", usable_cores()},
       {"system", fmt::format("{} {} {}", system.sysname, system.release, system.machine)}});
}

// A job that a stopped run finished, marked as such.
std::optional<Json> resumed(std::optional<Json> kept) {
  if (!kept || kept->find("gate") == nullptr || kept->find("text") == nullptr) return std::nullopt;
  (*kept)["gate"]["resumed"] = true;
  if (const Json day = (*kept)["day"]; day != Json(today())) (*kept)["gate"]["resumed_from"] = day;
  return kept;
}

Json thresholds_json(const Options& options) {
  Json json = Json::object({{"cost_percent", 100 * options.threshold},
                            {"counts_only", options.counts_only},
                            {"own_math_bounds", options.math_bounds.has_value()}});
  if (options.rounds != 0) json["rounds"] = options.rounds;
  if (const auto& bounds = options.math_bounds)
    json["math"] = Json::object({{"mean_kld", bounds->mean_kld},
                                 {"p99_kld", bounds->p99_kld},
                                 {"top1_agreement", bounds->top1_agreement},
                                 {"perplexity_ratio", bounds->perplexity_ratio}});
  return json;
}

bool is_waived(const ReleasePolicy& policy, const Standing& job) {
  const JsonOrigin origin = report_origin("the policy");
  return std::ranges::any_of(policy.waivers, [&](const Json& json) {
    const Field waiver(json, origin);
    return covers(waiver, job) && waiver.at("expires").string() >= today();
  });
}

Result skipped_result(const std::string& gate, const std::string& why) {
  const bool is_audit = parse_enum<audit::Part>(gate).has_value();
  return {.name = gate,
          .summary = why,
          .tests = is_audit ? Tested::kTarget : select_gates({gate}).front().tests};
}

// Under --fail-fast, the gate that failed last goes first.
std::vector<std::size_t> running_order(const std::vector<std::string>& gates,
                                       const Options& options) {
  std::vector<std::size_t> order(gates.size());
  std::iota(order.begin(), order.end(), 0);
  const auto failed =
      options.stop_at_first_failure ? options.memory.last_failed("gate") : std::nullopt;
  std::stable_partition(order.begin(), order.end(),
                        [&](std::size_t i) { return gates[i] == failed; });
  return order;
}

// A job as the work folder keeps it.
Json job_record(const Result& result, const GateOptions& options, bool has_policy) {
  const bool coverage = options.coverage || (!has_policy && options.settings.budget < 1);
  return Json::object(
      {{"gate", to_json(result)},
       {"text",
        format_result(result, target_words(options.target, options.target_options()), coverage)},
       {"day", today()}});
}

}  // namespace

Json model_options_json(const ModelOptions& options) {
  Json json = Json::object();
  for_each_model_option(options, [&](const char* key, const auto& value) {
    if (value) json[key] = *value;
  });
  for (const auto& [key, field] : kCounts) {
    if (options.*field != 0) json[key] = options.*field;
  }
  if (options.group) json["group"] = *options.group == kWholeRow ? 0 : *options.group;
  if (options.draft_tau) json["draft_tau"] = *options.draft_tau;
  if (!options.on_host.empty()) json["on_host"] = Json::array(options.on_host);
  if (options.single_steps) json["single_steps"] = true;
  return json;
}

void take_model_options(const Field& recorded, ModelOptions& options) {
  for_each_model_option(options, [&]<class Enum>(const char* key, std::optional<Enum>& value) {
    if (recorded.find(key)) value = recorded.at(key).choice<Enum>();
  });
  for (const auto& [key, field] : kCounts) options.*field = recorded.size_or(key, 0);
  if (const auto group = recorded.find("group"))
    options.group = group->size() == 0 ? kWholeRow : group->size();
  if (const auto tau = recorded.find("draft_tau")) options.draft_tau = tau->number();
  for (const Field& op : recorded.items_in("on_host"))
    options.on_host.push_back(op.choice<OpKind>());
  options.single_steps = recorded.boolean_or("single_steps", false);
}

Matrix::Matrix(ReleasePolicy policy, const Services& services) : policy_(std::move(policy)) {
  for (const Pairing& pairing : policy_.pairings) {
    try {
      subjects_.push_back(pairing.audit ? audit_subject(pairing)
                                        : std::make_unique<GateSubject>(pairing.options, services));
    } catch (const Refusal& refusal) {
      if (policy_.text.empty()) throw;
      refuse(refusal.reason(),
             fmt::format("{} on {}: {}", pairing.model, pairing.target, refusal.detail()),
             refusal.remedy());
    }
    for (const std::string& gate : subjects_.back()->gates)
      jobs_.push_back({subjects_.size() - 1, gate});
  }
}

Json::Array Matrix::list() const {
  Json::Array rows;
  for (const Job& job : jobs_) {
    const Pairing& pairing = policy_.pairings[job.subject];
    rows.push_back(Json::object({{"shard", fmt::format("{}/{}", rows.size() + 1, jobs_.size())},
                                 {"model", pairing.model},
                                 {"target", pairing.target},
                                 {"gate", job.gate}}));
  }
  return rows;
}

std::optional<std::string> Matrix::open_target(std::size_t subject) {
  try {
    subjects_[subject]->open_target();
    // Under a policy it fails the cost gate alone, which may be waived.
    if (policy_.text.empty()) subjects_[subject]->check_baseline();
    return std::nullopt;
  } catch (const Refusal& refusal) {
    if (policy_.text.empty()) throw;
    return refusal.what();
  }
}

Json Matrix::header(std::size_t subject, bool opened, bool hashed) const {
  const Pairing& pairing = policy_.pairings[subject];
  const ReportSubject& own = *subjects_[subject];
  Json::Array uncovered;
  for (const std::string& gate : own.applicable) {
    if (std::ranges::count(own.gates, gate) == 0) uncovered.emplace_back(gate);
  }
  const Options& options = own.options();
  auto [identity_key, identity] = own.identity();
  if (!pairing.model_id.empty()) identity["id"] = pairing.model_id;
  if (!pairing.source_id.empty()) identity["source"] = pairing.source_id;
  return Json::object(
      {{"model", pairing.model},
       {"target", pairing.target},
       {identity_key, identity},
       {"target_spec", pairing.target_spec.empty() ? pairing.options.target : pairing.target_spec},
       {"options", model_options_json(pairing.options)},
       {"seed", std::to_string(options.seed)},
       {"budget", options.budget},
       {"tolerance_bits", options.tolerance_bits ? Json(*options.tolerance_bits) : Json()},
       {"thresholds", thresholds_json(options)},
       {"required", Json::array(own.gates)},
       {"not_covered", uncovered},
       {"hashes", hashed || own.is_quick_to_hash() ? own.hashes() : Json()},
       {"opened", opened ? own.target_json() : Json()}});
}

Json Matrix::run_job(std::size_t subject, const std::string& gate, const std::string& inputs,
                     WorkFolder* work) {
  ReportSubject& own = *subjects_[subject];
  if (work != nullptr && own.can_resume(gate)) {
    if (std::optional<Json> kept = resumed(work->find(inputs + gate))) return *std::move(kept);
  }
  Json done = job_record(own.run(gate), policy_.pairings[subject].options, !policy_.text.empty());
  if (work != nullptr) work->keep(inputs + gate, done);
  return done;
}

void Matrix::run_jobs(const Shard& shard, WorkFolder* work, const std::string& run, const Say& say,
                      Json& report) {
  const bool has_policy = !policy_.text.empty();
  std::vector<std::vector<std::string>> gates_of(subjects_.size());
  for (std::size_t i = shard.index - 1; i < jobs_.size(); i += shard.count)
    gates_of[jobs_[i].subject].push_back(jobs_[i].gate);
  Json::Array headers;
  Json::Array results;
  bool stopped = false;
  for (std::size_t subject = 0; subject < subjects_.size(); ++subject) {
    const std::vector<std::string>& gates = gates_of[subject];
    const Pairing& pairing = policy_.pairings[subject];
    const std::optional<std::string> refused = gates.empty() ? std::nullopt : open_target(subject);
    const Json& head =
        headers.emplace_back(header(subject, !gates.empty() && !refused, work != nullptr));
    if (gates.empty()) continue;
    if (has_policy || pairing.audit)
      say(fmt::format("\n{} on {}\n", one_line(pairing.model), one_line(pairing.target)));
    const std::string inputs =
        work != nullptr ? run + head.dump_compact() + subjects_[subject]->source_stamp() : "";
    const std::size_t first = results.size();
    results.resize(first + gates.size());
    const Options& options = pairing.options.settings;
    for (const std::size_t place : running_order(gates, options)) {
      const std::string& gate = gates[place];
      const std::string why = refused.value_or("an earlier gate failed, and --fail-fast was given");
      Json done = refused || stopped
                      ? job_record(skipped_result(gate, why), pairing.options, has_policy)
                      : run_job(subject, gate, inputs, work);
      Json& entry = results[first + place] = done["gate"];
      if (entry["outcome"] == Json(Outcome::kFail)) options.memory.keep_failed("gate", gate);
      say(*done["text"].get<std::string>() + (entry.find("resumed") != nullptr
                                                  ? "  note     kept from a run that was stopped\n"
                                                  : ""));
      entry["subject"] = subject;
      stopped =
          stopped || (options.stop_at_first_failure && entry["outcome"] != Json(Outcome::kPass) &&
                      !is_waived(policy_, {pairing.model, pairing.target, gate}));
    }
    if (has_policy) release_leases();
  }
  report["subjects"] = headers;
  report["gates"] = results;
}

Json Matrix::run(const Shard& shard, ReportFolder* folder, const Say& say, const Json& since) {
  const bool has_policy = !policy_.text.empty();
  const bool hashed = folder != nullptr || has_policy;
  const Json program = hashed ? Json(sha256_of("/proc/self/exe")) : Json();
  const Json share =
      shard.count > 1 ? Json::object({{"index", shard.index}, {"count", shard.count}}) : Json();
  Json report =
      Json::object({{"format", kReportFormat},
                    {"version", 1},
                    {"contract", contract::kVersion},
                    {"verdict", Json()},
                    {"bit_exact", false},
                    {"tally", Json()},
                    {"program", program},
                    {"program_version", program_version()},
                    {"date", Json()},
                    {"runs", Json()},
                    {"policy", has_policy ? policy_record(policy_, folder == nullptr ||
                                                                       !folder->holds(policy_.file))
                                          : Json()},
                    {"shard", share}});
  // Waivers change no result, so a run resumes after they have changed.
  const Json machine = this_machine_json();
  const std::string run =
      Json(Json::Array{program, has_policy ? rules_hash(policy_.text) : "", share, machine})
          .dump_compact();
  std::optional<WorkFolder> cached;
  if (folder == nullptr && has_policy)
    cached.emplace(user_cache_home() / "plangate/runs" / to_hex(hash_bytes(bytes_of(run))) /
                   kWorkFolder);
  run_jobs(shard,
           folder != nullptr ? &folder->work()
           : cached          ? &*cached
                             : nullptr,
           run, say, report);

  const std::string date = fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", fmt::gmtime(std::time(nullptr)));
  report["date"] = date;
  report["runs"] =
      Json::Array{Json::object({{"date", date}, {"machine", machine}, {"shard", share}})};
  conclude(report);
  if (!since.is_null()) report["since"] = since;
  if (folder != nullptr) folder->publish(report, policy_.text);
  if (cached) cached->finish();
  return report;
}

}  // namespace plangate::gates
