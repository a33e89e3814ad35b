// SPDX-License-Identifier: Apache-2.0
// A DMA buffer descriptor: a walk over memory, in 32-bit words, whose fields have the hardware's
// widths.
#pragma once

#include <array>
#include <span>
#include <string_view>

#include "engine/base/numbers.h"

namespace plangate::xdna {

enum class Dma { kShim, kMemoryTile, kCore };

class Descriptor {
 public:
  struct Dimension {
    std::size_t size;
    std::size_t stride;
  };

  // Outermost first; the innermost must have a stride of 1. Refuses a walk that the engine's fields
  // cannot hold. `what` names it.
  Descriptor(Dma engine, std::string_view what, std::initializer_list<Dimension> dimensions);

  [[nodiscard]] std::size_t words() const;
  // Between memory, from `offset` bytes on, and a stream of words() words.
  void gather(Bytes memory, std::size_t offset, std::uint8_t* stream) const;
  void scatter(const std::uint8_t* stream, std::span<std::uint8_t> memory,
               std::size_t offset) const;

 private:
  template <class Copy>
  void walk(std::size_t memory_bytes, std::size_t offset, const Copy& copy) const;

  std::array<Dimension, 4> dimensions_{{{1, 0}, {1, 0}, {1, 0}, {1, 1}}};
};

}  // namespace plangate::xdna
