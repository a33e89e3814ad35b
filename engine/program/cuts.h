// SPDX-License-Identifier: Apache-2.0
// Why a token takes the submissions that it does, and what would remove some.
#pragma once

#include <cstddef>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include "engine/program/program.h"

namespace plangate {

// Why that segment is not a part of the one before it. Empty for a routine's first.
[[nodiscard]] std::string reason_for_cut(const Program& program, Routine routine,
                                         std::size_t segment);

struct Adoption {
  std::set<OpKind> ops;  // If the target supported all of these in programs,
  std::size_t removes;   // a token would take this many fewer submissions.
};

// The most submissions for each op come first. An op can also add a cut, so each figure comes from
// `submissions_with`, which lowers the plan again with those ops supported.
[[nodiscard]] std::vector<Adoption> adoptions(
    const Program& program,
    const std::function<std::size_t(const std::set<OpKind>&)>& submissions_with);

}  // namespace plangate
