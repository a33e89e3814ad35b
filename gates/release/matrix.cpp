// SPDX-License-Identifier: Apache-2.0
#include "gates/release/matrix.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include "engine/core/hash.h"
#include "engine/core/output.h"
#include "engine/core/progress.h"
#include "engine/target/signed/minisign.h"
#include "gates/cli/targets.h"
#include "gates/release/report_folder.h"
#include "gates/release/standing.h"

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

// Finished jobs, by a hash of all that they depend on. It is removed once the run is whole.
class Journal {
 public:
  Journal(const Path& folder, std::string run) : folder_(folder), run_(std::move(run)) {
    if (folder.empty()) return;
    make_folders(folder);
    lock_ = try_lock_file(folder / "lock");
    if (!lock_)
      refuse(Reason::kReportInvalid,
             fmt::format("another run is writing to {}", folder.parent_path().string()),
             "wait for it, or give another --report");
  }

  Json kept_or(const std::string& job, const std::function<Json()>& work) const {
    if (folder_.empty()) return work();
    const Path file = folder_ / (to_hex(hash_bytes(bytes_of(run_ + job))) + ".json");
    if (is_present(file)) {
      Json kept = read_json(file);
      kept["gate"]["resumed"] = true;
      return kept;
    }
    Json done = work();
    write_file(file, done.dump());
    return done;
  }
  void remove() const {
    if (!folder_.empty()) std::filesystem::remove_all(folder_);
  }

 private:
  Path folder_;
  std::string run_;
  std::optional<Descriptor> lock_;
};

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

void refuse_inputs_in(const Path& folder, const ReleasePolicy& policy) {
  for (const Pairing& pairing : policy.pairings) {
    const Path& baseline = pairing.options.settings.draft_baseline;
    if (std::error_code absent; std::filesystem::equivalent(baseline, folder / kReportFile, absent))
      refuse(Reason::kOutputExists,
             baseline.string() + " is a baseline, and the new report would replace it",
             "copy it elsewhere, or give another --report");
  }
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
  const auto ops = recorded.find("on_host");
  for (const Field& op : ops ? ops->items() : std::vector<Field>())
    options.on_host.push_back(op.choice<OpKind>());
}

Matrix::Matrix(ReleasePolicy policy, const Services& services) : policy_(std::move(policy)) {
  for (const Pairing& pairing : policy_.pairings) {
    try {
      subjects_.push_back(std::make_unique<GateSubject>(pairing.options, services));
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
  const GateSubject& own = *subjects_[subject];
  Json::Array uncovered;
  for (const std::string& gate : own.applicable) {
    if (std::ranges::count(own.gates, gate) == 0) uncovered.emplace_back(gate);
  }
  const Options& options = own.options();
  return Json::object(
      {{"model", pairing.model},
       {"target", pairing.target},
       {"options", model_options_json(pairing.options)},
       {"seed", std::to_string(options.seed)},
       {"budget", options.budget},
       {"tolerance_bits", options.tolerance_bits ? Json(*options.tolerance_bits) : Json()},
       {"thresholds", thresholds_json(options)},
       {"required", Json::array(own.gates)},
       {"not_covered", uncovered},
       {"hashes", hashed ? own.hashes() : Json()},
       {"opened", opened ? own.target_json() : Json()}});
}

Json Matrix::run(const Shard& shard, const std::optional<Path>& folder,
                 const std::function<void(const std::string&)>& say) {
  const bool has_policy = !policy_.text.empty();
  const bool hashed = folder || has_policy;
  const std::string program =
      hashed ? minisign::sha256_hex(MappedFile("/proc/self/exe").bytes()) : "";
  Json report = Json::object(
      {{"format", kReportFormat},
       {"version", 1},
       {"contract", contract::kVersion},
       {"verdict", Json()},
       {"bit_exact", false},
       {"program", hashed ? Json(program) : Json()},
       {"policy", has_policy
                      ? Json::object({{"sha256", minisign::sha256_hex(bytes_of(policy_.text))},
                                      {"waivers", policy_.waivers}})
                      : Json()},
       {"shard", shard.count > 1 ? Json::object({{"index", shard.index}, {"count", shard.count}})
                                 : Json()}});
  const std::string run = report.dump_compact();
  if (folder) {
    check_replaceable(*folder, policy_.text);
    refuse_inputs_in(*folder, policy_);
  }
  const Journal journal(folder       ? *folder / kWorkFolder
                        : has_policy ? user_cache_home() / "plangate/runs" /
                                           to_hex(hash_bytes(bytes_of(run))) / kWorkFolder
                                     : Path(),
                        run);
  if (folder) remove_report(*folder);

  Json::Array headers;
  Json::Array results;
  bool stopped = false;
  for (std::size_t subject = 0; subject < subjects_.size(); ++subject) {
    std::vector<std::string> gates;
    for (std::size_t i = shard.index - 1; i < jobs_.size(); i += shard.count) {
      if (jobs_[i].subject == subject) gates.push_back(jobs_[i].gate);
    }
    const Pairing& pairing = policy_.pairings[subject];
    const std::optional<std::string> refused = gates.empty() ? std::nullopt : open_target(subject);
    const Json& head = headers.emplace_back(header(subject, !gates.empty() && !refused, hashed));
    if (has_policy && !gates.empty())
      say(fmt::format("\n{} on {}\n", pairing.model, pairing.target));
    const std::string inputs =
        hashed ? head.dump_compact() + subjects_[subject]->source_stamp() : "";
    for (const std::string& gate : gates) {
      const auto record = [&](const Result& result) {
        const std::string words =
            target_words(pairing.options.target, pairing.options.target_options());
        return Json::object(
            {{"gate", to_json(result)},
             {"text", format_result(result, words,
                                    pairing.options.coverage ||
                                        (!has_policy && pairing.options.settings.budget < 1))}});
      };
      Json done =
          refused || stopped
              ? record(
                    {gate, refused.value_or("an earlier gate failed, and --fail-fast was given")})
              : journal.kept_or(inputs + gate,
                                [&] { return record(subjects_[subject]->run(gate)); });
      Json& entry = results.emplace_back(done["gate"]);
      say(*done["text"].get<std::string>() + (entry.find("resumed") != nullptr
                                                  ? "  note     kept from a run that was stopped\n"
                                                  : ""));
      entry["subject"] = subject;
      stopped = stopped || (pairing.options.settings.stop_at_first_failure &&
                            entry["outcome"] != Json(Outcome::kPass) &&
                            !is_waived(policy_, {pairing.model, pairing.target, gate}));
    }
    if (has_policy) release_leases();
  }
  report["subjects"] = headers;
  report["gates"] = results;
  conclude(report);
  if (folder) write_report(*folder, report, policy_.text);
  journal.remove();
  return report;
}

}  // namespace plangate::gates
