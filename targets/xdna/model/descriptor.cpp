// SPDX-License-Identifier: Apache-2.0
#include "targets/xdna/model/descriptor.h"

#include <fmt/core.h>

#include <cstring>
#include <stdexcept>

#include "engine/base/refusal.h"

namespace plangate::xdna {
namespace {

constexpr std::size_t kWordBytes = 4;

struct Fields {
  std::string_view name;
  std::size_t dimensions;
  int size_bits;
  int stride_bits;  // The field holds one less than the stride.
};

constexpr std::array kFields{Fields{"a shim", 3, 10, 20}, Fields{"a memory tile", 4, 10, 17},
                             Fields{"a core", 3, 8, 13}};

}  // namespace

Descriptor::Descriptor(Dma engine, std::string_view what,
                       std::initializer_list<Dimension> dimensions) {
  const Fields& fields = kFields.at(static_cast<std::size_t>(engine));
  const auto require = [&](std::string_view field, std::size_t value, std::size_t most) {
    if (value <= most) return;
    refuse(Reason::kTargetLimit,
           fmt::format("the descriptor for {} needs {} of {}, and {}'s DMA takes at most {}", what,
                       field, value, fields.name, most),
           "split the matrices into more launches in the plan, or use narrower --weights");
  };
  require("a rank", dimensions.size(), fields.dimensions);
  for (const Dimension& dimension : dimensions) {
    require("a size", dimension.size, (std::size_t{1} << fields.size_bits) - 1);
    if (dimension.size > 1)
      require("a stride", dimension.stride, std::size_t{1} << fields.stride_bits);
  }
  std::copy_backward(dimensions.begin(), dimensions.end(), dimensions_.end());
}

std::size_t Descriptor::words() const {
  std::size_t count = 1;
  for (const Dimension& dimension : dimensions_) count *= dimension.size;
  return count;
}

template <class Copy>
void Descriptor::walk(std::size_t memory_bytes, std::size_t offset, const Copy& copy) const {
  std::size_t last = 0;
  for (const Dimension& dimension : dimensions_) last += (dimension.size - 1) * dimension.stride;
  if (offset % kWordBytes != 0 || offset + (last + 1) * kWordBytes > memory_bytes)
    throw std::out_of_range("a DMA descriptor walks outside its memory");
  const auto [a, b, c, run] = dimensions_;
  std::size_t streamed = 0;
  for (std::size_t i = 0; i < a.size; ++i) {
    for (std::size_t j = 0; j < b.size; ++j) {
      for (std::size_t k = 0; k < c.size; ++k, streamed += run.size * kWordBytes)
        copy(offset + (i * a.stride + j * b.stride + k * c.stride) * kWordBytes, streamed,
             run.size * kWordBytes);
    }
  }
}

void Descriptor::gather(Bytes memory, std::size_t offset, std::uint8_t* stream) const {
  walk(memory.size(), offset, [&](std::size_t at, std::size_t streamed, std::size_t bytes) {
    std::memcpy(stream + streamed, &memory[at], bytes);
  });
}

void Descriptor::scatter(const std::uint8_t* stream, std::span<std::uint8_t> memory,
                         std::size_t offset) const {
  walk(memory.size(), offset, [&](std::size_t at, std::size_t streamed, std::size_t bytes) {
    std::memcpy(&memory[at], stream + streamed, bytes);
  });
}

}  // namespace plangate::xdna
