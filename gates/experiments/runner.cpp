// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/runner.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "engine/base/hash.h"
#include "engine/base/inputs.h"
#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "gates/report/metrics.h"

namespace plangate::experiments {
namespace {

// Changes whenever the same settings would give other results, which outdates kept jobs.
constexpr int kRevision = 1;

class Run {
 public:
  explicit Run(const Setup& setup)
      : setup_(setup),
        settings_(setup.settings),
        lock_(lock_experiment(setup.folder)),
        workload_(setup.meta.language_model ? language_model_workload(setup)
                                            : graph_workload(setup)) {}

  Json all(std::span<const std::string> sensitive) {
    std::vector<std::string> warnings = settings_.warnings;
    std::ranges::copy(workload_->remarks(), std::back_inserter(warnings));
    for (const std::string& warning : warnings) notice("warning: " + warning);
    withdraw_results();

    Json::Array checkpoints{stage(Stage::kInput, fmt::format("{} {} {}", kRevision, kPackerRevision,
                                                             workload_->model_stamp()))};
    for (const Stage step : settings_.steps) {
      checkpoints.push_back(
          stage(step, stamps_.at(setup_.before(step)) + settings_of(name_of(step)) +
                          settings_of("backend") +
                          (step == Stage::kAdvancedQuantize ? settings_of("batch_size") : "") +
                          workload_->calibration_stamp()));
    }
    const Json& last = checkpoints.back();
    if (setup_.meta.language_model && *last.find("components_differ") == Json(true))
      warnings.emplace_back(
          "prefill and decode differ, so they no longer give the same bits; the gates check each "
          "against the oracle");
    Json report = Json::object({{"format", kReportFormat},
                                {"version", 1},
                                {"verdict", "pass"},
                                {"model", setup_.meta.model},
                                {"target", setup_.meta.target},
                                {"components", Json::array(setup_.meta.components)},
                                {"components_differ", *last.find("components_differ")},
                                {"output", *last.find("pack")},
                                {"warnings", Json::array(warnings)},
                                {"settings", to_json(settings_.resolved)}});
    report["sensitivity"] = sensitivity(last, sensitive);
    report["checkpoints"] = checkpoints;
    evaluate(report);
    report["profile"] = profile();
    if (!passed_) report["verdict"] = "fail";
    std::error_code no_links;  // The report names the pack too.
    std::filesystem::create_directory_symlink(
        setup_.checkpoint(settings_.steps.back()).lexically_relative(setup_.folder),
        setup_.folder / "output", no_links);
    write_file(setup_.folder / kReportFile, report.dump());
    return report;
  }

 private:
  static std::string digest(const std::string& text) { return to_hex(hash_bytes(bytes_of(text))); }

  // They describe jobs that this run may replace.
  void withdraw_results() const {
    const Path output = setup_.folder / "output";
    check_output(setup_.folder / kReportFile, kReportFormat);
    if (!std::filesystem::is_symlink(output) && is_occupied(output))
      refuse(Reason::kOutputExists, output.string() + " is not the link that a run makes there",
             "move it away");
    std::filesystem::remove(setup_.folder / kReportFile);
    std::filesystem::remove(output);
  }

  [[nodiscard]] std::string settings_of(std::string_view prefix) const {
    std::string text;
    for (const ResolvedSetting& setting : settings_.resolved) {
      if (setting.key.starts_with(prefix)) text += setting.key + setting.value.dump_compact();
    }
    return text;
  }

  static bool is_of(const Path& job, const std::string& stamp) {
    return peek_text(job / "stamp") == stamp;
  }

  // Puts a folder that has only the stamp in the place of an earlier job's, in one step.
  static void begin(const Path& job, const std::string& stamp) {
    const bool is_a_job =
        std::ranges::any_of(names("stamp", "job.json", "artifacts"),
                            [&](std::string_view name) { return is_present(job / name); });
    if (!is_a_job && is_occupied(job))
      refuse(Reason::kOutputExists,
             job.string() + " is of no earlier run, and this one would replace it", "move it away");
    TempFolder staged(job);
    write_file(staged.path() / "stamp", stamp);
    const Descriptor lock = lock_job(job);
    staged.move_to(job);
  }

  // `stamp` stands for all that the result depends on, and job.json is written last.
  static Json job(const Path& folder, const std::string& stamp, const std::function<Json()>& work) {
    const std::string name = folder.filename();
    remove_leftovers(folder);
    const bool begun = is_of(folder, stamp);
    if (begun && is_present(folder / "job.json")) {
      notice(name + ": kept from an earlier run");
      return read_json(folder / "job.json");
    }
    notice(name + (begun                ? ": resuming"
                   : is_present(folder) ? ": its inputs have changed, so starting again"
                                        : ": starting"));
    if (!begun) begin(folder, stamp);
    const Stopwatch clock;
    Json facts = work();
    facts["seconds"] = clock.seconds();
    write_file(folder / "job.json", facts.dump());
    return facts;
  }

  Json stage(Stage which, const std::string& inputs) {
    const Path pack = setup_.checkpoint(which);
    const std::string& stamp = stamps_[which] = digest(inputs);
    std::optional<Json> described;
    try {
      if (is_of(setup_.job(which), stamp) && is_present(setup_.job(which) / "job.json"))
        described = workload_->describe(pack);
    } catch (const Refusal& refusal) {
      notice(fmt::format("making {} again: {}", name_of(which), refusal.detail()));
      std::filesystem::remove(setup_.job(which) / "job.json");
    }
    Json facts = job(setup_.job(which), stamp, [&] {
      TempFolder staged(pack);
      Json made = workload_->make(which, staged.path());
      staged.move_over_own_work(pack);
      return made;
    });
    if (which != Stage::kGraphQuantize) workload_->adopt(which);
    Json entry =
        Json::object({{"name", which}, {"pack", pack.lexically_relative(setup_.folder).string()}});
    if (!described) described = workload_->describe(pack);
    for (Json* part : {&facts, &*described})
      std::ranges::move(part->members(), std::back_inserter(entry.members()));
    return entry;
  }

  // GREEDY has measured it already. Otherwise it is measured on request, and kept.
  Json sensitivity(const Json& last, std::span<const std::string> wanted) {
    Json all = Json::object();

    for (const std::string& component : setup_.meta.components) {
      if (const Json* mixes = last.find("mixed");
          mixes != nullptr && mixes->find(component) != nullptr) {
        const Json& mix = all[component] = *mixes->find(component);
        passed_ = passed_ && *mix.find("met") == Json(true);
        continue;
      }
      const Path folder = setup_.folder / ("sensitivity_" + component);
      const std::string& stamp = stamps_.at(settings_.steps.back());
      if (std::ranges::count(wanted, component) == 0 &&
          !(is_of(folder, stamp) && is_present(folder / "job.json")))
        continue;
      const bool alike =
          setup_.meta.language_model && *last.find("components_differ") == Json(false);
      Json measured = job(folder, stamp, [&] {
        return alike && !all.members().empty()
                   ? all.members().front().second
                   : workload_->mix(component, mixing_of(component)).facts;
      });
      all[component] = std::move(measured);
    }
    return all;
  }

  [[nodiscard]] Mixing mixing_of(const std::string& component) const {
    if (settings_.mixing.contains(component)) return settings_.mixing.at(component);
    const Tuning& tuning = settings_.tuning.at(component);
    return {tuning.scheme, tuning.calibration};
  }

  void evaluate(Json& report) {
    report["evaluate"] = Json::Array();
    if (settings_.evaluate.empty()) return;
    std::string inputs = workload_->evaluation_stamp() + settings_of("evaluate.");
    for (const Evaluation& each : settings_.evaluate)
      inputs += fmt::format("{} {} {}", stamps_.at(each.model.stage),
                            stamps_.at(each.baseline.stage), name_of(each.metric));
    const Json done = job(setup_.folder / "evaluate", digest(inputs), [&] {
      Json facts = Json::object({{"data", Json::object()}, {"scores", Json::Array()}});
      for (const Score& score : workload_->evaluate(facts["data"])) {
        put_figure(facts["scores"].items().emplace_back(Json::object(
                       {{"evaluation", score.evaluation}, {"component", score.component}})),
                   "value", score.value);
      }
      return facts;
    });
    const JsonOrigin origin{setup_.folder / "evaluate/job.json", Reason::kFileCorrupt,
                            "delete it, and run the experiment again"};
    const Field root(done, origin);
    for (const Field& score : root.at("scores").items()) {
      const Evaluation& asked =
          settings_.evaluate[score.at("evaluation").size(0, settings_.evaluate.size() - 1)];
      report["evaluate"].items().push_back(
          judged(asked, score.at("component").string(), figure_in(score, "value")));
    }
    report["evaluation_data"] = root.at("data").json();
  }

  Json judged(const Evaluation& asked, const std::string& component, double value) {
    Json row = Json::object({{"model", asked.model.name},
                             {"checkpoint", asked.model.stage},
                             {"component", component.empty() ? Json() : component},
                             {"metric", asked.metric}});
    put_figure(row, "value", value);
    row["basis"] = Basis::kMeasured;
    if (is_comparison(asked.metric)) row["baseline"] = asked.baseline.name;
    if (asked.min) row["min"] = *asked.min;
    if (asked.max) row["max"] = *asked.max;
    if (!asked.min && !asked.max) return row;
    const bool holds = (!asked.min || value >= *asked.min) && (!asked.max || value <= *asked.max);
    row["outcome"] = holds ? "pass" : "fail";
    passed_ = passed_ && holds;
    return row;
  }

  Json::Array profile() {
    Json::Array rows;
    for (const Checkpoint& checkpoint : settings_.profile) {
      Json done = job(setup_.folder / fmt::format("profile_{}", name_of(checkpoint.stage)),
                      digest(stamps_.at(checkpoint.stage) + std::to_string(setup_.pool.size()) +
                             settings_.ethos_u),
                      [&] {
                        return Json::object(
                            {{"rows", workload_->profile(setup_.checkpoint(checkpoint.stage))}});
                      });
      for (Json& row : done["rows"].items()) {
        row.members().emplace(row.members().begin(), "model", checkpoint.name);
        rows.push_back(row);
      }
    }
    return rows;
  }

  const Setup& setup_;
  const Settings& settings_;
  Descriptor lock_;
  std::unique_ptr<Workload> workload_;
  std::map<Stage, std::string> stamps_;
  bool passed_ = true;
};

}  // namespace

Path Setup::job(Stage stage) const {
  const auto number = stage == Stage::kInput
                          ? 0
                          : std::ranges::find(settings.steps, stage) - settings.steps.begin() + 1;
  return folder / fmt::format("{:02}_{}", number, name_of(stage));
}

Stage Setup::before(Stage step) const {
  return step == settings.steps.front() ? Stage::kInput
                                        : *(std::ranges::find(settings.steps, step) - 1);
}

Json to_json(std::span<const ResolvedSetting> settings) {
  Json::Array rows;
  for (const ResolvedSetting& setting : settings)
    rows.push_back(
        Json::object({{"key", setting.key}, {"value", setting.value}, {"origin", setting.origin}}));
  return rows;
}

Json run_experiment(const Setup& setup) { return Run(setup).all({}); }

Json measure_sensitivity(const Setup& setup, std::span<const std::string> components) {
  if (setup.settings.mixing.empty() && setup.settings.tuning.empty())
    refuse(Reason::kUsage, "sensitivity is to a scheme, and this experiment has none",
           "add the step graph_quantize");
  return Run(setup).all(components);
}

Json read_report(const Path& folder) {
  const JsonOrigin origin{folder / kReportFile, Reason::kFileCorrupt,
                          fmt::format("run `plangate experiment run {}`", folder.string())};
  if (!is_present(origin.file))
    refuse(Reason::kFileMissing,
           fmt::format("{} does not exist, so no run has finished", origin.file), origin.remedy);
  Json report = read_json(origin.file);
  Field(report, origin).format_version(kReportFormat, 1);
  return report;
}

}  // namespace plangate::experiments
