// SPDX-License-Identifier: Apache-2.0
// Writes rows as GGUF blocks, without loss or not at all, unless rounding is asked for.
#pragma once

#include <optional>
#include <span>

#include "engine/import/gguf_blocks.h"

namespace plangate {

enum class TernaryType { kTq2, kTq1, kPq2, kPtq1, kQ2, kQ2Wide, kQ1 };
constexpr auto enum_names(TernaryType /*unused*/) {
  return names("tq2_0", "tq1_0", "pq2_0", "ptq1_0", "q2_0", "q2_0_g128", "q1_0");
}

// False if the type cannot hold that row exactly. Requires a float type, a TernaryType, q4_0, q4_1
// or q8_0, and a row of whole blocks; for any but a float type, a tensor that has codes.
[[nodiscard]] bool encode_row(const BlockType& type, const SourceTensor& tensor, std::size_t row,
                              std::span<std::uint8_t> out);

// The same values under scales that f16 holds. Only a group whose scale is under 2^-17 changes, and
// its values move by at most half of the new scale. Nothing unless some other group has a scale of
// 2^-14 or more, beside which that is small; and nothing for a tensor that has offsets or no codes.
[[nodiscard]] std::optional<SourceTensor> with_tiny_scales_rounded(const SourceTensor& tensor);

}  // namespace plangate
