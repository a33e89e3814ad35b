// SPDX-License-Identifier: Apache-2.0
#include "engine/target/state.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace plangate {

namespace {

std::size_t positions_in_view(const pg_op& shape, std::size_t positions) {
  return window_of(shape) != 0 ? std::min<std::size_t>(positions, window_of(shape)) : positions;
}

}  // namespace

pg_op step_shape(const StateSpec& spec, std::size_t positions) {
  pg_op shape = make_op(spec.op, 0, Component::kDecode, spec.role, spec.layer);
  if (spec.op == OpKind::kAttnStep) {
    const std::size_t slots = spec.window != 0 ? std::min(positions, spec.ring) : positions;
    set_shape(shape.attn, spec.attention, spec.kv, std::max<std::size_t>(slots, 1));
    window_of(shape) = spec.window;
  } else {
    set_shape(shape.gdn, spec.gdn);
  }
  return shape;
}

bool LayerState::holds(std::size_t positions, std::size_t reached) const {
  return ring == 0 || reached - positions + positions_in_view(shape, positions) <= ring;
}

void LayerState::copy_from(const LayerState& other, std::size_t positions) const {
  if (positions == 0) return;
  if (shape.kind == PG_GDN_STEP)
    return owner->copy(buffer.get(), 0, other.buffer.get(), 0, state_bytes(shape));
  const CacheShape to(shape.attn);
  const CacheShape from(other.shape.attn);
  const std::size_t element = to.element;
  const std::size_t slots = std::min(positions, from.capacity);
  for (std::size_t head = 0; head < to.kv_heads; ++head) {
    owner->copy(buffer.get(), to.key(head, 0) * element, other.buffer.get(),
                from.key(head, 0) * element, round_up(slots, PG_KEY_PAGE) * to.dim * element);
    owner->copy(buffer.get(), to.value(head, 0) * element, other.buffer.get(),
                from.value(head, 0) * element, slots * to.dim * element);
  }
}

std::array<StateArray, 2> read_state(Target& owner, const pg_op& shape, pg_handle buffer,
                                     std::size_t positions) {
  const auto fetch = [&](std::size_t offset, std::size_t count) {
    std::vector<std::uint8_t> bytes(count);
    if (count != 0) owner.read(buffer, offset, bytes);
    return bytes;
  };
  if (shape.kind == PG_GDN_STEP) {
    const std::size_t matrix_bytes = matrix_floats(shape.gdn) * sizeof(float);
    return {StateArray{shape.layer, "matrix", sizeof(float), shape.gdn.value_dim,
                       fetch(0, matrix_bytes)},
            StateArray{shape.layer, "history", sizeof(float), channels_of(shape.gdn),
                       fetch(matrix_bytes, state_bytes(shape) - matrix_bytes)}};
  }
  const CacheShape cache(shape.attn);
  const std::size_t element = cache.element;
  const std::size_t width = cache.kv_heads * cache.dim;
  const std::size_t slots = std::min(positions, cache.capacity);
  const std::size_t seen = positions_in_view(shape, positions);
  StateArray keys{shape.layer, "keys", element, width,
                  std::vector<std::uint8_t>(seen * width * element)};
  StateArray values{shape.layer, "values", element, width, keys.bytes};
  for (std::size_t head = 0; head < cache.kv_heads; ++head) {
    const auto pages =
        fetch(cache.key(head, 0) * element, round_up(slots, PG_KEY_PAGE) * cache.dim * element);
    const auto rows = fetch(cache.value(head, 0) * element, slots * cache.dim * element);
    for (std::size_t row = 0; row < seen; ++row) {
      const std::size_t slot = (positions - seen + row) % cache.capacity;
      const std::size_t at = (row * width + head * cache.dim) * element;
      std::copy_n(&rows[slot * cache.dim * element], cache.dim * element, &values.bytes[at]);
      for (std::size_t d = 0; d < cache.dim; ++d)
        std::copy_n(&pages[cache.key(0, slot, d) * element], element,
                    &keys.bytes[at + d * element]);
    }
  }
  return {std::move(keys), std::move(values)};
}

}  // namespace plangate
