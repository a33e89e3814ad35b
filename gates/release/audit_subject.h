// SPDX-License-Identifier: Apache-2.0
// An audit's jobs, as the subjects of a report. Each part of the audit is one of their gates.
#pragma once

#include <memory>
#include <vector>

#include "engine/base/yaml_reader.h"
#include "gates/release/policy.h"

namespace plangate::gates {

// `machine` gives the report's folder.
[[nodiscard]] std::vector<Pairing> audit_pairings(const audit::Request& request, bool asking,
                                                  const GateOptions& machine);
[[nodiscard]] std::unique_ptr<ReportSubject> audit_subject(const Pairing& pairing);

// One of a policy's `audits`, but for its seed and its model. Paths are taken from `folder`.
[[nodiscard]] audit::Request read_audit_request(const Setting& at, const std::string& kernels,
                                                const Path& folder);

// Of a MODEL, for an audit's cases.
[[nodiscard]] audit::ModelShapes shapes_of(const ModelOptions& options, const Services& services);

}  // namespace plangate::gates
