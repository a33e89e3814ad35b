// SPDX-License-Identifier: Apache-2.0
// Matrices of integers under group scales, which is what each quantised checkpoint holds.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "engine/import/source.h"

namespace plangate {

// Lines of unsigned fields, lowest bits first, in 32-bit words. A field may straddle two words.
struct BitLines {
  Bytes words;
  std::size_t bits = 0;
  std::size_t line_step = 0;  // In words.
  std::size_t word_step = 1;  // Between two words of a line.

  // Requires a field that lies within the words.
  [[nodiscard]] int at(std::size_t line, std::size_t field) const {
    const std::size_t shift = field * bits % 32;
    const std::uint8_t* word = &words[4 * (line * line_step + field * bits / 32 * word_step)];
    std::uint64_t pair = load<std::uint32_t>(word);
    if (shift + bits > 32) pair |= std::uint64_t{load<std::uint32_t>(word + 4 * word_step)} << 32;
    return static_cast<int>((pair >> shift) & ((1U << bits) - 1));
  }
};

// A weight is (code - zero) * scale + offset, with the last three from its row and group.
struct PackedMatrix {
  struct Group {
    float scale = 0;
    int zero = 0;
    float offset = 0;
  };

  std::vector<std::size_t> shape;
  std::string type;
  std::size_t bytes = 0;
  std::size_t bits = 0;  // Codes are unsigned.
  std::size_t groups = 0;
  std::size_t group_size = 0;
  std::vector<std::uint32_t> group_of;  // For each input. If empty, groups are runs of group_size.
  std::function<int(std::size_t row, std::size_t col)> code;
  std::function<Group(std::size_t row, std::size_t group)> group;
};

// It has codes too if one of the container's kinds holds them exactly. Reads every group once to
// find that out. `files` own the bytes.
[[nodiscard]] SourceTensor packed_tensor(PackedMatrix matrix, const TensorFiles& files);

}  // namespace plangate
