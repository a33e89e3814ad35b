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

// These refuse files that are not those that were gated, and give the names that they were gated
// under.
[[nodiscard]] std::vector<std::string> verify_model(const Field& predicate,
                                                    const ModelOptions& given,
                                                    const Services& services);
// A kernel set's folder, or a plug-in.
[[nodiscard]] std::vector<std::string> verify_kernels(const Field& predicate, const Path& kernels);

}  // namespace plangate::gates
