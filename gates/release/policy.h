// SPDX-License-Identifier: Apache-2.0
// A release policy: which gates must pass, on which models and targets. docs/releases.md has each
// key.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gates/audit/audit.h"
#include "gates/release/subject.h"

namespace plangate::gates {

// One model on one target.
struct Pairing {
  std::string model;  // As the policy names them.
  std::string target;
  GateOptions options;
  // What a policy's names stand for, as it writes them. Empty with no policy.
  std::string model_id;
  std::string source_id;
  std::string target_spec;
  std::optional<audit::Job> audit;  // In place of a model and a target of plangate's.
};

struct ReleasePolicy {
  std::string text;  // Empty for a run that has no policy.
  std::vector<Pairing> pairings;
  Json::Array waivers;
  Path file;
};

// `machine` gives what belongs to the machine and not to the release: threads, the cache, the
// report.
[[nodiscard]] ReleasePolicy read_policy(const Path& file, const GateOptions& machine);
// The same, on a machine that need not have the policy's other files.
[[nodiscard]] ReleasePolicy read_policy_for_waivers(const Path& file);

// Every name that a result may have, in the order of a report's columns.
[[nodiscard]] std::vector<std::string_view> gates_and_audit_parts();

// The SHA-256 of all that a policy says, but for its waivers, comments and layout.
[[nodiscard]] std::string rules_hash(const std::string& policy_text);
// A report's `policy`. `copied` is false if the report's policy.yaml is the user's own file.
[[nodiscard]] Json policy_record(const ReleasePolicy& policy, bool copied);

}  // namespace plangate::gates
