// SPDX-License-Identifier: Apache-2.0
// Writes ggml's blocks directly, so that no quantiser stands between a case and its weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/numbers.h"
#include "engine/base/rng.h"

namespace plangate::gates::audit {

struct Blocks {
  enum Codes { kAnyBits, kNoLowest, kNoThrees, kBaseThree };
  enum Scale { kHalf, kTwoHalves, kHalfAndOffset, kExponent, kNibbles };

  [[nodiscard]] std::size_t weights() const;  // In one block.
  [[nodiscard]] std::size_t bytes() const;

  // Random codes, or else that byte throughout, as far as ggml's own quantiser could give them. An
  // f16 holds every weight if the scale is a power of two.
  void write(std::span<std::uint8_t> block, std::optional<std::uint8_t> fill, float scale,
             Rng& rng) const;
  [[nodiscard]] float scale_of(const std::uint8_t* block) const;
  // `offset`, times the largest of any byte scales.
  [[nodiscard]] int offset_of(const std::uint8_t* block) const;
  // So that a long row's sums still fit a float32.
  void lower_byte_scales(std::span<std::uint8_t> block) const;
  [[nodiscard]] std::vector<float> decode(Bytes blocks) const;

  std::string_view name;
  std::size_t scale_at = 0;
  // A kernel may sum this many scales of each weight apart from the rest, as a bias or a minimum.
  int offset = 0;
  Scale scale_kind = kHalf;
  Codes codes = kAnyBits;
  // The bytes of its sub-scales, and a mask that keeps those even where they would take 12 bits.
  std::size_t wide_at = 0;
  std::size_t wide_bytes = 0;
  std::uint8_t even_mask = 0;
  bool has_byte_scales = false;  // Each of those bytes is a signed sub-scale.
};

[[nodiscard]] const Blocks* find_blocks(std::string_view name);
[[nodiscard]] std::vector<std::string> block_names();

}  // namespace plangate::gates::audit
