// SPDX-License-Identifier: Apache-2.0
// An in-toto statement over a report's folder, signed in minisign's format.
#pragma once

#include <vector>

#include "gates/release/signatures.h"

namespace plangate::gates {

struct SignOff {
  Json statement;
  Json report;
  std::vector<Signer> signers;
};

// What a caller requires of a sign-off, where it is not empty.
struct Required {
  std::vector<Path> trust;  // A signature by one of these keys.
  Path policy;
};

// Refuses unless every required gate passed bit for bit, or has a waiver today. A folder that has
// been signed off must still match its statement and all its signatures, and gains one more.
SignOff sign_off(const Path& folder, const minisign::SecretKey& key, const Required& earlier);
// Refuses, naming the file, unless the folder is just as it was signed.
[[nodiscard]] SignOff verify_signoff(const Path& folder, const Required& required);

}  // namespace plangate::gates
