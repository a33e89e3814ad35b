// SPDX-License-Identifier: Apache-2.0
// A segment, with some runs of it and all that they read: what the gates make, shrink and save for
// programs. docs/replay.md describes its file.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/target/instruction.h"
#include "engine/target/target.h"
#include "gates/launch/launch.h"

namespace plangate::gates {

// Every handle in it is an index into `weights` or `buffers`.
struct SegmentCase {
  struct Input {
    std::uint32_t after;
    std::size_t buffer;
    std::size_t offset;
    Buffer bytes;
  };
  struct Run {
    Arguments arguments;  // With no transfers.
    std::vector<Input> inputs;
    bool is_read = true;     // Otherwise nothing comes back, so the target need not wait.
    bool continues = false;  // It needs the states that the run before it left.
  };

  // Makes every call of it. A Shadow sees whether the results are right.
  void play(Target& target) const;
  // "2 instructions, the last rms_norm of 576 columns; 1 run, the last of 4 rows"
  [[nodiscard]] std::string describe() const;

  std::vector<SharedTensor> weights;
  std::vector<std::size_t> buffers;  // Their sizes.
  std::vector<pg_instruction> instructions;
  std::uint32_t max_rows = 0;
  std::vector<Run> runs;
  std::string note;
};

void save_segment_case(const SegmentCase& saved, const Path& path);
// Nothing if the file holds another kind of case.
[[nodiscard]] std::optional<SegmentCase> load_segment_case(const Path& path);

}  // namespace plangate::gates
