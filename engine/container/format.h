// SPDX-License-Identifier: Apache-2.0
// Chunk kinds and the sizes that follow from them. docs/container.md draws the bytes.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/base/names.h"
#include "engine/base/numbers.h"

namespace plangate {

enum class Kind { kT2, kI4, kI4Offset, kI8, kF32, kF16, kBf16 };
constexpr auto enum_names(Kind /*unused*/) {
  return names("t2", "i4", "i4_offset", "i8", "f32", "f16", "bf16");
}

enum class ScaleType { kF16, kBf16 };
constexpr auto enum_names(ScaleType /*unused*/) { return names("f16", "bf16"); }

// kRowMajor is t2's interchange tile, or for f32 a plain array.
enum class TileOrder { kLanes, kRowMajor };
constexpr auto enum_names(TileOrder /*unused*/) { return names("lanes", "row_major"); }

inline constexpr std::size_t kPanelRows = 32;
inline constexpr std::size_t kTileCols = 256;
inline constexpr std::size_t kColStep = 32;       // Widths are padded to a multiple of this.
inline constexpr std::size_t kVectorBytes = 128;  // One 32-bit lane for each row of a panel.
inline constexpr std::size_t kT2TileBytes = 2176;

constexpr bool is_quantised(Kind kind) { return kind <= Kind::kI8; }

constexpr std::size_t bits_of(Kind kind) {
  constexpr std::array<std::size_t, 7> kBits{2, 4, 4, 8, 32, 16, 16};
  return kBits[static_cast<std::size_t>(kind)];
}

// A stored code is the weight's integer plus this, so that it is never negative.
constexpr int bias_of(Kind kind) {
  return kind == Kind::kT2 ? 1 : kind == Kind::kI4 ? 8 : kind == Kind::kI8 ? 128 : 0;
}
constexpr int min_code(Kind kind) { return -bias_of(kind); }
constexpr int max_code(Kind kind) {
  return kind == Kind::kT2 ? 1 : (1 << bits_of(kind)) - 1 - bias_of(kind);
}

inline float scale_value(std::uint16_t bits, ScaleType type) {
  return type == ScaleType::kF16 ? from_f16(bits) : from_bf16(bits);
}
inline std::uint16_t scale_bits(float value, ScaleType type) {
  return type == ScaleType::kF16 ? to_f16(value) : to_bf16(value);
}

struct Format {
  Kind kind = Kind::kF32;
  std::size_t group = 0;  // Inputs per scale: 32, 64 or 128; 0 for floats.
  ScaleType scale = ScaleType::kF16;
  TileOrder order = TileOrder::kLanes;

  bool operator==(const Format&) const = default;
};

inline constexpr Format kPlainFloats{.kind = Kind::kF32, .order = TileOrder::kRowMajor};

[[nodiscard]] bool is_storable(const Format& format);
// "i4/32 f16", "bf16"
[[nodiscard]] std::string describe(const Format& format);
// The most inputs for which the contract's 64-bit sum cannot overflow.
[[nodiscard]] std::size_t max_inputs(Kind kind);

// Where things are in a stored matrix: panels of 32 rows, each a run of tiles of 256 inputs of
// which the last may be short; then one exponent byte for each row.
struct Layout {
  Format format;
  std::size_t rows = 0;
  std::size_t cols = 0;

  [[nodiscard]] bool is_plain() const { return format == kPlainFloats; }
  [[nodiscard]] bool has_exponents() const {
    return is_quantised(format.kind) && format.order == TileOrder::kLanes;
  }
  [[nodiscard]] std::size_t panels() const { return ceil_div(rows, kPanelRows); }
  [[nodiscard]] std::size_t padded_cols() const { return round_up(cols, kColStep); }
  [[nodiscard]] std::size_t groups() const { return ceil_div(cols, format.group); }
  [[nodiscard]] std::size_t tile_bytes(std::size_t tile_cols) const;
  [[nodiscard]] std::size_t panel_bytes() const;
  [[nodiscard]] std::size_t exponents_offset() const { return panels() * panel_bytes(); }
  [[nodiscard]] std::size_t bytes() const;
};

// Stored bytes that somebody else owns.
struct MatrixView {
  Layout layout;
  const std::uint8_t* data = nullptr;

  // Requires a plain array.
  [[nodiscard]] std::span<const float> floats() const {
    return {reinterpret_cast<const float*>(data), layout.rows * layout.cols};
  }
};

enum class InputScheme { kI8Dynamic, kI8Static, kI16Dynamic, kI16Static };
constexpr auto enum_names(InputScheme /*unused*/) {
  return names("i8_dynamic", "i8_static", "i16_dynamic", "i16_static");
}

// How a quantised matrix's activations are quantised.
struct InputFormat {
  InputScheme scheme = InputScheme::kI8Dynamic;
  float scale = 0;     // For the static schemes.
  int zero_point = 0;  // For i8_static.

  [[nodiscard]] bool is_default() const { return scheme == InputScheme::kI8Dynamic; }
  [[nodiscard]] bool is_static() const {
    return scheme == InputScheme::kI8Static || scheme == InputScheme::kI16Static;
  }
  // Of int8. Each is a launch.
  [[nodiscard]] std::size_t planes() const { return scheme >= InputScheme::kI16Dynamic ? 2 : 1; }
  bool operator==(const InputFormat&) const = default;
};

// "i8_dynamic", "i8_static 0.25 -3"
[[nodiscard]] std::string describe(const InputFormat& input);

// A tensor without its values. A shape of rank 1 is one row.
struct TensorInfo {
  std::string name;
  std::vector<std::size_t> shape;
  Format format;
  InputFormat input;

  [[nodiscard]] Layout layout() const {
    return {format, shape.size() == 2 ? shape.front() : 1, shape.back()};
  }
  bool operator==(const TensorInfo&) const = default;
};

}  // namespace plangate
