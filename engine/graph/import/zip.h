// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <map>
#include <string>

#include "engine/base/numbers.h"

namespace plangate::graph {

// The entries of a zip archive, in place, without the folder that all their names start with.
// Refuses a compressed entry.
[[nodiscard]] std::map<std::string, Bytes, std::less<>> read_zip(Bytes archive,
                                                                 const std::string& origin);

}  // namespace plangate::graph
