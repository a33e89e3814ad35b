// SPDX-License-Identifier: Apache-2.0
#include "engine/container/format.h"

#include <fmt/core.h>

#include "engine/contract/contract.h"

namespace plangate {

bool is_storable(const Format& format) {
  if (format.kind == Kind::kT2) return format.group == 128;
  if (format.order == TileOrder::kRowMajor) return format == kPlainFloats;
  if (!is_quantised(format.kind)) return format.group == 0;
  return format.group == 32 || format.group == 64 || format.group == 128;
}

std::string describe(const Format& format) {
  if (!is_quantised(format.kind)) return std::string(name_of(format.kind));
  return fmt::format("{}/{} {}", name_of(format.kind), format.group, name_of(format.scale));
}

std::string describe(const InputFormat& input) {
  if (!input.is_static()) return std::string(name_of(input.scheme));
  return fmt::format("{} {} {}", name_of(input.scheme), input.scale, input.zero_point);
}

std::size_t max_inputs(Kind kind) {
  return kind == Kind::kI8 ? contract::kMaxInt8Inputs : contract::kMaxInputs;
}

std::size_t Layout::tile_bytes(std::size_t tile_cols) const {
  const std::size_t tile_groups = ceil_div(tile_cols, format.group);
  const std::size_t scale_vectors =
      format.kind == Kind::kI4Offset ? tile_groups : ceil_div(tile_groups, 2);
  return tile_cols * bits_of(format.kind) * kPanelRows / 8 + scale_vectors * kVectorBytes;
}

std::size_t Layout::panel_bytes() const {
  if (!is_quantised(format.kind)) return cols * kPanelRows * bits_of(format.kind) / 8;
  if (format.order == TileOrder::kRowMajor) return ceil_div(cols, kTileCols) * kT2TileBytes;
  return padded_cols() / kTileCols * tile_bytes(kTileCols) + tile_bytes(padded_cols() % kTileCols);
}

std::size_t Layout::bytes() const {
  if (is_plain()) return rows * cols * sizeof(float);
  return round_up(exponents_offset() + (has_exponents() ? panels() * kPanelRows : 0), kVectorBytes);
}

}  // namespace plangate
