// SPDX-License-Identifier: Apache-2.0
// Where two arrays differ, and what the difference looks like.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gates/launch/launch.h"

namespace plangate::gates {

struct Mismatch {
  std::string array;
  Element type = Element::kF32;
  std::size_t rows = 0;
  std::size_t cols = 0;
  // The first that differs.
  std::size_t row = 0;
  std::size_t col = 0;
  std::uint64_t expected = 0;
  std::uint64_t actual = 0;
  std::optional<float> bound;

  std::size_t wrong = 0;
  std::size_t checked = 0;
  std::string pattern;           // Empty if none is recognised.
  std::vector<std::string> map;  // Rows down, tiles of 32 columns across.

  // "row 2, column 40: expected 0x3f800000 (1), got ..."
  [[nodiscard]] std::string sentence() const;
  [[nodiscard]] Json to_json() const;
};

// `expected` may have sampled columns and bounds. Unsampled columns must still have been written.
[[nodiscard]] std::optional<Mismatch> compare(std::string_view array, Element type,
                                              std::size_t cols, const Expected& expected,
                                              Bytes actual);
[[nodiscard]] std::optional<Mismatch> compare_exactly(std::string_view array, Element type,
                                                      std::size_t cols, Bytes expected,
                                                      Bytes actual);

// Every output of a launch that has run, and for a step the state that it left.
[[nodiscard]] std::optional<Mismatch> compare_launch(const Launch& launch, const pg_op& ran,
                                                     Bytes state_after);

}  // namespace plangate::gates
