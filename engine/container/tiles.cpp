// SPDX-License-Identifier: Apache-2.0
#include "engine/container/tiles.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "engine/contract/contract.h"

namespace plangate {
namespace {

constexpr std::uint32_t kEveryByte = 0x01010101;
constexpr std::size_t kRowMajorCodeBytes = 2048;

// Adds `addend` to each of four bytes, with no carry between them.
std::uint32_t add_to_bytes(std::uint32_t word, std::uint32_t addend) {
  constexpr std::uint32_t kTops = 0x80 * kEveryByte;
  const std::uint32_t spread = (addend & 0xff) * kEveryByte;
  return ((word & ~kTops) + (spread & ~kTops)) ^ ((word ^ spread) & kTops);
}

// Where the scale of a row's group is, from the start of its panel. Its offset follows it.
std::size_t scale_position(const Layout& layout, std::size_t full_tile_bytes, std::size_t col,
                           std::size_t lane) {
  const std::size_t tile = col / kTileCols;
  const std::size_t group = (col % kTileCols) >> std::countr_zero(layout.format.group);
  if (layout.format.order == TileOrder::kRowMajor)
    return tile * kT2TileBytes + kRowMajorCodeBytes + 4 * lane + 2 * group;
  const std::size_t tile_cols = std::min(kTileCols, layout.padded_cols() - tile * kTileCols);
  const std::size_t lane_start =
      tile * full_tile_bytes + tile_cols * bits_of(layout.format.kind) * kPanelRows / 8 + 4 * lane;
  if (layout.format.kind == Kind::kI4Offset) return lane_start + group * kVectorBytes;
  return lane_start + group / 2 * kVectorBytes + group % 2 * 2;
}

std::size_t row_major_position(std::size_t col, std::size_t lane) {
  return col / kTileCols * kT2TileBytes + 64 * lane + col % kTileCols / 4;
}

// Calls visit(position in the panel, first input) for each 32-bit word of a row's codes.
template <std::size_t Bits, class Visit>
void for_each_word(const Layout& layout, std::size_t lane, const Visit& visit) {
  const std::size_t cols = layout.padded_cols();
  const std::size_t tile_bytes = layout.tile_bytes(kTileCols);
  for (std::size_t start = 0; start < cols; start += kTileCols) {
    std::size_t position = start / kTileCols * tile_bytes + 4 * lane;
    for (std::size_t col = start; col < std::min(cols, start + kTileCols); col += 32 / Bits) {
      visit(position, col);
      position += kVectorBytes;
    }
  }
}

template <std::size_t Bits>
void pack_lane(const Layout& layout, const std::int8_t* codes, std::uint8_t* panel,
               std::size_t lane) {
  const std::uint32_t bias = bias_of(layout.format.kind);
  for_each_word<Bits>(layout, lane, [=](std::size_t position, std::size_t col) {
    std::uint32_t word = 0;
    for (std::size_t field = 0; field < 8 / Bits; ++field) {
      word |= add_to_bytes(load<std::uint32_t>(codes + col + 4 * field), bias) << (Bits * field);
    }
    store(panel + position, word);
  });
}

template <std::size_t Bits>
void unpack_lane(const Layout& layout, const std::uint8_t* panel, std::size_t lane,
                 std::int8_t* codes) {
  const std::uint32_t unbias = 256 - bias_of(layout.format.kind);
  for_each_word<Bits>(layout, lane, [=](std::size_t position, std::size_t col) {
    const auto word = load<std::uint32_t>(panel + position);
    for (std::size_t field = 0; field < 8 / Bits; ++field) {
      const std::uint32_t stored = (word >> (Bits * field)) & (((1U << Bits) - 1) * kEveryByte);
      store(codes + col + 4 * field, add_to_bytes(stored, unbias));
    }
  });
}

RowScaling scaling_of(const CodeRow& row, ScaleType type) {
  std::uint16_t largest = 0;
  for (const auto* values : {&row.scales, &row.offsets}) {
    for (const std::uint16_t bits : *values)
      largest = std::max<std::uint16_t>(largest, bits & 0x7fff);
  }
  if (largest == 0) return {};
  const int exponent = std::max(std::ilogb(scale_value(largest, type)), contract::kMinRowExponent);
  const double align = power_of_two(contract::kScaleBits - exponent);
  RowScaling scaling{.exponent = static_cast<std::int8_t>(exponent)};
  for (const auto* values : {&row.scales, &row.offsets}) {
    for (const std::uint16_t bits : *values) {
      const double aligned = scale_value(bits, type) * align;
      scaling.truncated += aligned != static_cast<std::int32_t>(aligned) ? 1 : 0;
    }
  }
  return scaling;
}

}  // namespace

void CodeRow::reset(const Format& format, std::size_t cols) {
  codes.assign(round_up(cols, kColStep), 0);
  scales.assign(ceil_div(cols, format.group), 0);
  offsets.assign(format.kind == Kind::kI4Offset ? scales.size() : 0, 0);
}

void CodeRow::to_floats(const Format& format, std::span<float> out) const {
  for (std::size_t group = 0; group < scales.size(); ++group) {
    const float scale = scale_value(scales[group], format.scale);
    const std::size_t first = group * format.group;
    const std::size_t count = std::min(format.group, out.size() - first);
    const std::int8_t* __restrict from = &codes[first];
    float* __restrict to = &out[first];
    for (std::size_t k = 0; k < count; ++k) to[k] = static_cast<float>(from[k]) * scale;
    if (offsets.empty()) continue;
    const float offset = scale_value(offsets[group], format.scale);
    for (std::size_t k = 0; k < count; ++k) to[k] += offset;
  }
}

RowScaling put_codes(const Layout& layout, const CodeRow& row, std::uint8_t* panel,
                     std::size_t lane) {
  if (layout.format.order == TileOrder::kRowMajor) {
    for (std::size_t col = 0; col < round_up(layout.cols, kTileCols); ++col) {
      const int code = col < layout.cols ? row.codes[col] + 1 : 1;
      panel[row_major_position(col, lane)] |= code << (2 * (col % 4));
    }
  } else {
    const std::size_t bits = bits_of(layout.format.kind);
    (bits == 2   ? pack_lane<2>
     : bits == 4 ? pack_lane<4>
                 : pack_lane<8>)(layout, row.codes.data(), panel, lane);
  }
  const std::size_t tile_bytes = layout.tile_bytes(kTileCols);
  for (std::size_t group = 0; group < row.scales.size(); ++group) {
    std::uint8_t* at =
        panel + scale_position(layout, tile_bytes, group * layout.format.group, lane);
    store(at, row.scales[group]);
    if (!row.offsets.empty()) store(at + 2, row.offsets[group]);
  }
  return scaling_of(row, layout.format.scale);
}

void put_floats(const Layout& layout, std::span<const float> row, std::uint8_t* panel,
                std::size_t lane) {
  const Kind kind = layout.format.kind;
  for (std::size_t col = 0; col < row.size(); ++col) {
    const std::size_t index = col * kPanelRows + lane;
    if (kind == Kind::kF32) {
      store(panel + 4 * index, row[col]);
    } else {
      store(panel + 2 * index, kind == Kind::kF16 ? to_f16(row[col]) : to_bf16(row[col]));
    }
  }
}

void get_codes(const MatrixView& matrix, std::size_t row, CodeRow& out) {
  const Layout& layout = matrix.layout;
  const std::uint8_t* panel = matrix.data + row / kPanelRows * layout.panel_bytes();
  const std::size_t lane = row % kPanelRows;
  out.reset(layout.format, layout.cols);
  if (layout.format.order == TileOrder::kRowMajor) {
    for (std::size_t col = 0; col < layout.cols; ++col) {
      out.codes[col] = static_cast<std::int8_t>(
          ((panel[row_major_position(col, lane)] >> (2 * (col % 4))) & 3) - 1);
    }
  } else {
    const std::size_t bits = bits_of(layout.format.kind);
    (bits == 2   ? unpack_lane<2>
     : bits == 4 ? unpack_lane<4>
                 : unpack_lane<8>)(layout, panel, lane, out.codes.data());
  }
  const std::size_t tile_bytes = layout.tile_bytes(kTileCols);
  for (std::size_t group = 0; group < out.scales.size(); ++group) {
    const std::uint8_t* at =
        panel + scale_position(layout, tile_bytes, group * layout.format.group, lane);
    out.scales[group] = load<std::uint16_t>(at);
    if (!out.offsets.empty()) out.offsets[group] = load<std::uint16_t>(at + 2);
  }
}

void get_floats(const MatrixView& matrix, std::size_t row, std::span<float> out, CodeRow& scratch) {
  const Layout& layout = matrix.layout;
  const Kind kind = layout.format.kind;
  if (is_quantised(kind)) {
    get_codes(matrix, row, scratch);
    scratch.to_floats(layout.format, out);
  } else if (layout.is_plain()) {
    std::memcpy(out.data(), matrix.data + row * out.size_bytes(), out.size_bytes());
  } else {
    const std::uint8_t* panel = matrix.data + row / kPanelRows * layout.panel_bytes();
    for (std::size_t col = 0; col < layout.cols; ++col) {
      const std::size_t index = col * kPanelRows + row % kPanelRows;
      if (kind == Kind::kF32) {
        out[col] = load<float>(panel + 4 * index);
      } else {
        const auto bits = load<std::uint16_t>(panel + 2 * index);
        out[col] = kind == Kind::kF16 ? from_f16(bits) : from_bf16(bits);
      }
    }
  }
}

std::vector<std::uint8_t> encode_matrix(const Layout& layout,
                                        const std::function<void(std::size_t, CodeRow&)>& fill) {
  std::vector<std::uint8_t> bytes(layout.bytes());
  CodeRow codes;
  for (std::size_t row = 0; row < layout.panels() * kPanelRows; ++row) {
    codes.reset(layout.format, layout.cols);
    if (row < layout.rows) fill(row, codes);
    const RowScaling scaling =
        put_codes(layout, codes, &bytes[row / kPanelRows * layout.panel_bytes()], row % kPanelRows);
    if (layout.has_exponents()) store(&bytes[layout.exponents_offset() + row], scaling.exponent);
  }
  return bytes;
}

std::vector<std::uint8_t> encode_floats(const Layout& layout, std::span<const float> values) {
  if (layout.is_plain()) return {bytes_of(values).begin(), bytes_of(values).end()};
  std::vector<std::uint8_t> bytes(layout.bytes());
  for (std::size_t row = 0; row < layout.rows; ++row) {
    put_floats(layout, values.subspan(row * layout.cols, layout.cols),
               &bytes[row / kPanelRows * layout.panel_bytes()], row % kPanelRows);
  }
  return bytes;
}

}  // namespace plangate
