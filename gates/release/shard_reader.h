// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>
#include <vector>

#include "engine/base/files.h"

namespace plangate::gates {

// Reads the reports of one run's shards. Each lists every subject of the run, so parsing them all
// would take shards x subjects. This parses only the subjects that it has not met, to the byte.
class ShardReader {
 public:
  // The report, with null for each subject that an earlier one listed alike, and did not open.
  [[nodiscard]] Json read(const Path& file);

 private:
  std::vector<std::string> unopened_;  // The text of each subject, or empty.
};

}  // namespace plangate::gates
