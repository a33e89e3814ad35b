// SPDX-License-Identifier: Apache-2.0
#include "gates/launch/launch.h"

#include <bit>
#include <cmath>
#include <utility>

#include "engine/target/fence.h"

namespace plangate::gates {

SharedTensor CaseTensor::owning(const Layout& layout, Buffer bytes, std::size_t offset) {
  const auto tensor =
      std::make_shared<CaseTensor>(CaseTensor{.offset = offset, .storage = std::move(bytes)});
  tensor->view = {layout, tensor->storage.data()};
  return tensor;
}

std::size_t CaseTensor::fenced_offset(const Layout& layout) {
  return round_up(layout.bytes() + 1, FencedPages::kFenceBytes) - layout.bytes();
}

Launch::Launch(const pg_op& shape) : op(shape) {
  for (const OpArray& array : arrays_of(op)) {
    arrays.emplace_back(array.bytes());
    array.point_at(nullptr);
  }
}

pg_op Launch::bind(std::vector<Buffer>& storage) const {
  pg_op bound = op;
  const std::vector<OpArray> list = arrays_of(bound);
  for (std::size_t i = 0; i < list.size(); ++i)
    list[i].point_at(storage[i].empty() ? nullptr : storage[i].data());
  return bound;
}

std::size_t Launch::bytes() const {
  std::size_t total = state.size() + expected_state.size();
  for (const Buffer& array : arrays) total += 2 * array.size();
  for (const SharedTensor& tensor : weights) total += tensor->storage.size();
  return total;
}

std::uint64_t bits_at(Element type, const std::uint8_t* array, std::size_t index) {
  switch (element_bytes(type)) {
    case 1:
      return array[index];
    case 2:
      return load<std::uint16_t>(array + 2 * index);
    case 4:
      return load<std::uint32_t>(array + 4 * index);
    default:
      return load<std::uint64_t>(array + 8 * index);
  }
}

double value_of(Element type, std::uint64_t bits) {
  if (type == Element::kF32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  return type == Element::kF16 ? from_f16(bits)
                               : static_cast<double>(static_cast<std::int64_t>(bits));
}

bool same_value(Element type, std::uint64_t a, std::uint64_t b) {
  return a == b || (std::isnan(value_of(type, a)) && std::isnan(value_of(type, b)));
}

}  // namespace plangate::gates
