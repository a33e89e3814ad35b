// SPDX-License-Identifier: Apache-2.0
// A release policy: which gates must pass, on which models and targets. docs/releases.md has each
// key.
#pragma once

#include <string>
#include <vector>

#include "gates/cli/subject.h"

namespace plangate::gates {

// One model on one target.
struct Pairing {
  std::string model;  // As the policy names them.
  std::string target;
  GateOptions options;
};

struct ReleasePolicy {
  std::string text;  // Empty for a run that has no policy.
  std::vector<Pairing> pairings;
  Json::Array waivers;
};

// `machine` gives what belongs to the machine and not to the release: threads, the cache, the
// report.
[[nodiscard]] ReleasePolicy read_policy(const Path& file, const GateOptions& machine);

}  // namespace plangate::gates
