// SPDX-License-Identifier: Apache-2.0
#include "engine/runtime/sequence_state.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace plangate {

void LayerState::copy_from(const LayerState& other, std::size_t positions) const {
  if (positions == 0) return;
  if (shape.kind == PG_GDN_STEP)
    return owner->copy(buffer.get(), 0, other.buffer.get(), 0, state_bytes(shape));
  const CacheShape to(shape.attn);
  const CacheShape from(other.shape.attn);
  const std::size_t element = to.element;
  for (std::size_t head = 0; head < to.kv_heads; ++head) {
    owner->copy(buffer.get(), to.key(head, 0) * element, other.buffer.get(),
                from.key(head, 0) * element, round_up(positions, PG_KEY_PAGE) * to.dim * element);
    owner->copy(buffer.get(), to.value(head, 0) * element, other.buffer.get(),
                from.value(head, 0) * element, positions * to.dim * element);
  }
}

std::array<StateArray, 2> read_state(Target& target, const pg_op& step, std::size_t positions) {
  const pg_sequence& sequence = sequence_of(step);
  const auto fetch = [&](std::size_t offset, std::size_t count) {
    std::vector<std::uint8_t> bytes(count);
    if (count != 0) target.read(sequence.buffer, sequence.offset + offset, bytes);
    return bytes;
  };
  if (step.kind == PG_GDN_STEP) {
    const std::size_t matrix_bytes = matrix_floats(step.gdn) * sizeof(float);
    return {
        StateArray{step.layer, "matrix", sizeof(float), step.gdn.value_dim, fetch(0, matrix_bytes)},
        StateArray{step.layer, "history", sizeof(float), channels_of(step.gdn),
                   fetch(matrix_bytes, state_bytes(step) - matrix_bytes)}};
  }
  const CacheShape cache(step.attn);
  const std::size_t element = cache.element;
  const std::size_t width = cache.kv_heads * cache.dim;
  StateArray keys{step.layer, "keys", element, width,
                  std::vector<std::uint8_t>(positions * width * element)};
  StateArray values{step.layer, "values", element, width, keys.bytes};
  for (std::size_t head = 0; head < cache.kv_heads; ++head) {
    const auto pages =
        fetch(cache.key(head, 0) * element, round_up(positions, PG_KEY_PAGE) * cache.dim * element);
    const auto rows = fetch(cache.value(head, 0) * element, positions * cache.dim * element);
    for (std::size_t position = 0; position < positions; ++position) {
      const std::size_t at = (position * width + head * cache.dim) * element;
      std::copy_n(&rows[position * cache.dim * element], cache.dim * element, &values.bytes[at]);
      for (std::size_t d = 0; d < cache.dim; ++d)
        std::copy_n(&pages[cache.key(0, position, d) * element], element,
                    &keys.bytes[at + d * element]);
    }
  }
  return {std::move(keys), std::move(values)};
}

}  // namespace plangate
