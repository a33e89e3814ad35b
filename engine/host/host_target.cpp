// SPDX-License-Identifier: Apache-2.0
#include "engine/host/host_target.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace plangate {

HostTarget::HostTarget(const HostKernels& kernels, ThreadPool& pool)
    : caps_{.ops = PG_BIT(PG_ATTN_STEP) | PG_BIT(PG_GDN_STEP),
            .kv_types = PG_BIT(PG_KV_F16) | PG_BIT(PG_KV_F32) | PG_BIT(PG_KV_INT8),
            .basis = PG_MEASURED,
            .max_rows = kMaxPrefillRows,
            .max_context = kMaxContext,
            .max_head_dim = kMaxHeadDim,
            .max_buffer_bytes = std::uint64_t{1} << 44,
            .max_resident_bytes = std::uint64_t{1} << 44},
      attention_(kernels, pool),
      delta_net_(kernels, pool) {}

pg_handle HostTarget::add(Slot slot) {
  if (vacant_.empty()) {
    slots_.push_back(std::move(slot));
    vacant_.reserve(slots_.capacity());  // So that release cannot throw.
    return slots_.size() - 1;
  }
  const pg_handle handle = vacant_.back();
  vacant_.pop_back();
  slots_[handle] = std::move(slot);
  return handle;
}

void HostTarget::load_block(const pg_block& block, std::span<pg_handle> handles) {
  for (std::size_t i = 0; i < block.tensor_count; ++i) {
    handles[i] =
        add({.tensor = {layout_of(block.tensors[i]), block.base + block.tensors[i].offset}});
  }
}

void HostTarget::release(pg_handle handle) noexcept {
  slots_[handle] = {};
  vacant_.push_back(handle);
}

pg_handle HostTarget::alloc(std::size_t bytes) { return add({.buffer = Pages(bytes)}); }

std::uint8_t* HostTarget::address(pg_handle buffer, std::size_t offset, std::size_t bytes) const {
  const Pages& pages = slots_.at(buffer).buffer;
  if (offset > pages.size() || bytes > pages.size() - offset)
    throw std::logic_error("an access runs past the end of its buffer");
  return pages.data() + offset;
}

void HostTarget::read(pg_handle buffer, std::size_t offset, std::span<std::uint8_t> to) {
  std::copy_n(address(buffer, offset, to.size()), to.size(), to.data());
}

void HostTarget::write(pg_handle buffer, std::size_t offset, Bytes from) {
  std::ranges::copy(from, address(buffer, offset, from.size()));
}

void HostTarget::copy(pg_handle to, std::size_t to_offset, pg_handle from, std::size_t from_offset,
                      std::size_t bytes) {
  std::copy_n(address(from, from_offset, bytes), bytes, address(to, to_offset, bytes));
}

void HostTarget::run(std::span<const pg_op> ops, std::span<pg_receipt> /*receipts*/) {
  for (const pg_op& op : ops) launch(op);
}

pg_receipt HostTarget::launch(const pg_op& op) {
  std::uint8_t* state = address(sequence_of(op).buffer, sequence_of(op).offset, state_bytes(op));
  if (op.kind == PG_ATTN_STEP) {
    attention_.run(op, state, window_of(op));
    return {};
  }
  const auto floats = [this](pg_handle handle) { return tensor(handle).floats().data(); };
  delta_net_.run(op, {floats(op.gdn.conv), floats(op.gdn.decay_rate), floats(op.gdn.decay_bias)},
                 reinterpret_cast<float*>(state));
  return {};
}

}  // namespace plangate
