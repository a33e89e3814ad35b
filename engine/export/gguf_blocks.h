// SPDX-License-Identifier: Apache-2.0
// Writes rows as GGUF blocks, without loss or not at all.
#pragma once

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

}  // namespace plangate
