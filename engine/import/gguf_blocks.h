// SPDX-License-Identifier: Apache-2.0
// GGUF's tensor types.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/import/source.h"

namespace plangate {

struct BlockType {
  std::uint32_t id;
  std::string_view name;
  std::size_t weights;  // In one block.
  std::size_t bytes;

  // A type has one of these three.
  std::optional<Kind> float_kind;
  // Integers under one f16 scale, and for i4_offset an f16 offset after it.
  void (*codes)(const std::uint8_t* block, std::int8_t* out) = nullptr;
  void (*floats)(const std::uint8_t* block, float* out) = nullptr;

  Kind kind = Kind::kT2;  // What the codes are meant to fit.
  std::size_t scale_at = 0;
  bool exponent_scale = false;  // The scale is one byte instead, and a power of two.
  std::size_t trailer = 0;      // Bytes after the last block, which then hold the one f32 scale.

  [[nodiscard]] std::size_t bytes_for(std::span<const std::size_t> shape) const;
};

inline constexpr std::uint32_t kSharedTypeId = 42;

// Null for a type that is not read here.
[[nodiscard]] const BlockType* find_block_type(std::uint32_t id);
[[nodiscard]] const BlockType* find_block_type(std::string_view name);
// What to call a type that is not read here.
[[nodiscard]] std::string unread_type_name(std::uint32_t id);
[[nodiscard]] std::array<const BlockType*, 2> shared_id_types();

// `owner` keeps the bytes alive.
[[nodiscard]] SourceTensor block_tensor(const BlockType& type,
                                        const std::vector<std::size_t>& shape, Bytes bytes,
                                        const std::shared_ptr<const void>& owner);

}  // namespace plangate
