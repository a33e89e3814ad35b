// SPDX-License-Identifier: Apache-2.0
// One model on one target, opened for gating.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/open/model_options.h"
#include "gates/report/report.h"
#include "gates/runner/runner.h"

namespace plangate {

struct GateOptions : ModelOptions {
  std::vector<std::string> only;
  std::optional<Path> report;
  std::optional<std::string> source;
  std::optional<Path> text;
  gates::Options settings;
  bool tolerance = false;
  std::size_t tolerance_bits = 0;
  bool coverage = false;

  [[nodiscard]] Path cases_folder() const {
    return report ? *report / "cases" : user_cache_home() / "plangate" / "cases";
  }
};

// What a report has a row for, and runs gates on.
class ReportSubject {
 public:
  ReportSubject() = default;
  ReportSubject(const ReportSubject&) = delete;
  ReportSubject& operator=(const ReportSubject&) = delete;
  virtual ~ReportSubject() = default;

  // Refuses what the target cannot do. A target that breaks is left for the gates to fail.
  virtual void open_target() = 0;
  // Refuses a cost baseline that was timed on something else, as the cost gate would much later.
  virtual void check_baseline() const {}
  // These two require an open target. A plug-in that has changed since is refused.
  [[nodiscard]] virtual gates::Result run(const std::string& gate) = 0;
  // Its `name`, `kind`, `basis` and `code`, whose word the basis is, and the SHA-256 of its
  // `kernel_set` if it has one.
  [[nodiscard]] virtual Json target_json() const = 0;
  // The report's key for what is being tested, and its value.
  [[nodiscard]] virtual std::pair<const char*, Json> identity() const = 0;
  // False where no hash shows that a kept result is of the same code, or the gate must write a
  // file.
  [[nodiscard]] virtual bool can_resume(const std::string& /*gate*/) const { return false; }

  [[nodiscard]] virtual const gates::Options& options() const = 0;
  // The SHA-256 of each file that the results depend on.
  [[nodiscard]] virtual Json hashes() const { return {}; }
  // Whether `hashes` takes no more than a few seconds.
  [[nodiscard]] virtual bool is_quick_to_hash() const { return true; }
  // Changes with the source that the codec and math gates read, which no hash covers.
  [[nodiscard]] virtual std::string source_stamp() const { return ""; }

  std::vector<std::string> gates;       // Those to run, in order.
  std::vector<std::string> applicable;  // All that could be.
};

class GateSubject final : public ReportSubject {
 public:
  // Opens the model. Refuses options that no chosen gate would read.
  GateSubject(const GateOptions& options, const Services& services);

  void open_target() override;
  void check_baseline() const override;
  [[nodiscard]] gates::Result run(const std::string& gate) override;
  [[nodiscard]] Json target_json() const override;
  // Its `id`, the hub's `revision` if it is from there, and how its `weights` are stored.
  [[nodiscard]] std::pair<const char*, Json> identity() const override;
  [[nodiscard]] bool can_resume(const std::string& gate) const override;
  [[nodiscard]] const gates::Options& options() const override { return settings_; }
  [[nodiscard]] Json hashes() const override;
  [[nodiscard]] bool is_quick_to_hash() const override;
  [[nodiscard]] std::string source_stamp() const override;

 private:
  void choose_gates();
  [[nodiscard]] gates::Result run_on_model(const gates::Gate& gate);

  GateOptions options_;
  const Services& services_;
  gates::Options settings_;
  std::string target_name_;     // As it names itself.
  std::optional<Basis> basis_;  // Nothing if the target broke before it could say.
  TargetCode code_;
  std::string plugin_hash_;  // Of one that is in no signed set, and so is loaded by its path.
  Json cost_identity_;
  Json file_hashes_;  // Of the small files, as they were when the model was opened.
  TargetOpener open_;
  std::vector<TargetOpener> variants_;
  ThreadPool pool_;
  std::optional<graph::Model> graph_;
  std::optional<OpenedModel> model_;
};

[[nodiscard]] std::string sha256_of(const Path& file);
// Of the pack's files and of the plan in effect, for MODEL as those options open it.
[[nodiscard]] Json model_hashes(const ModelOptions& options, const Services& services);

}  // namespace plangate
