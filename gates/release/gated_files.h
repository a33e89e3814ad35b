// SPDX-License-Identifier: Apache-2.0
// Whether the files at hand are the ones that a sign-off is of.
#pragma once

#include <span>
#include <vector>

#include "engine/open/model_options.h"

namespace plangate::gates {

// Refuses unless the sign-off is under that policy, to the byte.
void verify_policy(const Field& predicate, const Path& policy);

// These give those of a statement's subjects that were gated with the files, and refuse if none
// was.
[[nodiscard]] std::vector<Field> verify_model(std::span<const Field> subjects,
                                              const ModelOptions& given, const Services& services);
// A kernel set's folder, or a plug-in.
[[nodiscard]] std::vector<Field> verify_kernels(std::span<const Field> subjects,
                                                const Path& kernels);

}  // namespace plangate::gates
