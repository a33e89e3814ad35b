// SPDX-License-Identifier: Apache-2.0
// What an experiment asks of `plangate-torch tune`, through a folder that they share.
#pragma once

#include <cstddef>
#include <vector>

#include "experiments/settings.h"

namespace plangate::experiments {

using Sequences = std::vector<std::vector<Token>>;  // All of one length.

struct TuningJob {
  Tuning tuning;
  Sequences calibration;
  bool shares_cache = false;  // With a component that is tuned otherwise.

  void save(const Path& folder) const;
  [[nodiscard]] static TuningJob load(const Path& folder);
};

// A layer's Changes. Each appears whole, so a job resumes at the first that is absent.
[[nodiscard]] Path layer_file(const Path& folder, std::size_t layer);

}  // namespace plangate::experiments
