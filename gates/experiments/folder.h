// SPDX-License-Identifier: Apache-2.0
// An experiment's folder, and the files that say what it is.
#pragma once

#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/open/model_options.h"
#include "gates/experiments/settings.h"

namespace plangate::experiments {

inline constexpr std::string_view kMetaFile = "meta.json";
inline constexpr std::string_view kReportFile = "report.json";
inline constexpr std::string_view kCalibrationFile = "calibration.txt";
inline constexpr std::string_view kEvaluationFile = "evaluation.txt";

// What a run file leaves unsaid, so that one file serves many models.
struct Meta {
  std::string model;
  std::string target = "cpu";
  bool language_model = true;
  std::vector<std::string> components{"prefill", "decode"};
  // A graph's data, if any. Paths may be relative to the folder.
  std::string calibration;
  std::string evaluation;

  void save(const Path& folder) const;
  [[nodiscard]] static Meta load(const Path& folder);
  // Opens the target, to learn its schemes.
  [[nodiscard]] Facts facts(const Services& services) const;
};

// The text of a commented run file.
[[nodiscard]] std::string run_file_for(const Facts& facts, std::span<const Stage> steps,
                                       Algorithm algorithm, Scheme scheme,
                                       const std::set<std::string>& accepted_keys);

// Refuses if another process holds it.
[[nodiscard]] Descriptor lock_experiment(const Path& folder);
// Held on a job's folder by `plangate-torch` while it works there, and by a run while it replaces
// that folder. It waits a moment for a holder that is being killed, and then refuses. A folder that
// does not exist needs no lock.
[[nodiscard]] Descriptor lock_job(const Path& folder);

}  // namespace plangate::experiments
