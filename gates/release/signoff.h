// SPDX-License-Identifier: Apache-2.0
// An in-toto statement over a report's folder, signed in minisign's format.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "engine/cli/model_options.h"
#include "engine/target/signed/minisign.h"

namespace plangate::gates {

// Refuses unless every required gate passed bit for bit, or has a waiver today. Gives the
// statement.
Json sign_off(const Path& folder, const minisign::SecretKey& key);
// Refuses, naming the file, unless the folder is just as a trusted key signed it. Gives the
// statement.
[[nodiscard]] Json verify_signoff(const Path& folder, std::span<const Path> trusted_keys);

// These give those of a statement's subjects that were gated with the files, and refuse if none
// was.
[[nodiscard]] std::vector<Field> verify_model(std::span<const Field> subjects,
                                              const ModelOptions& given, const Services& services);
// A kernel set's folder, or a plug-in.
[[nodiscard]] std::vector<Field> verify_kernels(std::span<const Field> subjects,
                                                const Path& kernels);

}  // namespace plangate::gates
