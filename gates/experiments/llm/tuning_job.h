// SPDX-License-Identifier: Apache-2.0
// What an experiment asks of `plangate-torch tune`, through a folder that they share.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "gates/experiments/settings.h"

namespace plangate::experiments {

using Sequences = std::vector<std::vector<Token>>;  // All of one length.

struct TuningJob {
  Tuning tuning;
  Sequences calibration;
  bool shares_cache = false;  // With a component that is tuned otherwise.
  std::string model;          // A hash that changes when the model does.

  void save(const Path& folder) const;
  [[nodiscard]] static TuningJob load(const Path& folder);
};

// Of the job that is saved there, which is all that its layers depend on.
[[nodiscard]] std::string settings_hash(const Path& folder);
// Refuses a folder that now holds another job, or none.
void check_settings(const Path& folder, const std::string& hash);

// A layer's Changes. Each appears whole, so a job resumes at the first that is absent.
[[nodiscard]] Path layer_file(const Path& folder, std::size_t layer);

}  // namespace plangate::experiments
