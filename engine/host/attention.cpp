// SPDX-License-Identifier: Apache-2.0
#include "engine/host/attention.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace plangate {
namespace {

constexpr std::size_t kBlock = contract::kAttentionBlock;
// Queries that share one reading of a block of the cache.
constexpr std::size_t kQueryTile = 48;
constexpr std::size_t kMaxSharedPartialFloats = 16 << 20;

std::size_t head_offset(const pg_attn& op, std::size_t first_row, std::size_t kv_head,
                        std::size_t query) {
  const std::size_t group = op.heads / op.kv_heads;
  return ((first_row + query / group) * op.heads + kv_head * group + query % group) * op.head_dim;
}

}  // namespace

void HostAttention::run(const pg_op& op, std::uint8_t* cache, std::size_t window) {
  const pg_attn& attn = op.attn;
  const pg_sequence& sequence = attn.sequence;
  const auto store_all = [&](const Run& run) {
    if (run.rows > kMaxDecodeRows) {
      pool_.for_each(attn.kv_heads,
                     [&](std::size_t head, std::size_t /*thread*/) { store(run, head); });
    } else {
      for (std::size_t head = 0; head < attn.kv_heads; ++head) store(run, head);
    }
  };
  // A tree is cut into chains. Each is laid in the slots of its positions, after its ancestors.
  for (std::size_t first = 0, end = 0; first < op.rows; first = end) {
    end = first + 1;
    while (end < op.rows && sequence.parents[end] == static_cast<std::int32_t>(end) - 1) ++end;
    for (std::int32_t row = sequence.parents[first]; row >= 0; row = sequence.parents[row]) {
      store_all({attn, cache, window, static_cast<std::size_t>(row), 1,
                 static_cast<std::size_t>(sequence.positions[row])});
    }
    const Run run{attn,  cache,       window,
                  first, end - first, static_cast<std::size_t>(sequence.positions[first])};
    store_all(run);
    if (attn.out != nullptr) attend(run);
  }
}

void HostAttention::store(const Run& run, std::size_t head) const {
  const CacheShape shape(run.op);
  const auto scatter_key = [&](const auto* key, std::size_t position) {
    std::uint8_t* to = run.cache + shape.key(head, position) * sizeof *key;
    for (std::size_t d = 0; d < shape.dim; ++d)
      plangate::store(to + d * PG_KEY_PAGE * sizeof *key, key[d]);
  };
  for (std::size_t row = 0; row < run.rows; ++row) {
    const std::size_t position = (run.first_position + row) % shape.capacity;
    const std::size_t from = ((run.first_row + row) * shape.kv_heads + head) * run.op.head_dim;
    std::uint8_t* value = run.cache + shape.value(head, position) * shape.element;
    if (run.op.kv_type == PG_KV_F32) {
      scatter_key(run.op.keys + from, position);
      std::memcpy(value, run.op.values + from, shape.dim * sizeof(float));
    } else if (run.op.kv_type == PG_KV_INT8) {
      std::array<std::int8_t, stored_elements(KvType::kInt8, kMaxHeadDim)> key;
      kernels_.to_int8(run.op.keys + from, key.data(), run.op.head_dim);
      scatter_key(key.data(), position);
      kernels_.to_int8(run.op.values + from, reinterpret_cast<std::int8_t*>(value),
                       run.op.head_dim);
    } else {
      std::array<std::uint16_t, kMaxHeadDim> key;
      kernels_.to_halves(run.op.keys + from, key.data(), shape.dim);
      scatter_key(key.data(), position);
      kernels_.to_halves(run.op.values + from, reinterpret_cast<std::uint16_t*>(value), shape.dim);
    }
  }
}

void HostAttention::attend_block(const Run& run, std::size_t head, std::size_t first_query,
                                 std::size_t count, std::size_t block, float* partials) const {
  const CacheShape shape(run.op);
  const std::size_t start = block * kBlock;
  std::array<const float*, kQueryTile> queries;
  std::array<std::uint32_t, kQueryTile> first_seen;
  std::array<std::uint32_t, kQueryTile> visible;
  // The earliest rows may not have reached this block, and the latest may have left it behind.
  std::size_t blind = 0;
  std::size_t seeing = 0;
  for (std::size_t query = first_query; query < first_query + count; ++query) {
    if (run.position_of(query) < start) {
      ++blind;
    } else if (run.first_seen(query) < start + kBlock) {
      queries[seeing] = run.op.queries + head_offset(run.op, run.first_row, head, query);
      first_seen[seeing] = std::max(run.first_seen(query), start) - start;
      visible[seeing++] = std::min(kBlock, run.position_of(query) + 1 - start);
    }
  }
  const std::size_t slot = start % shape.capacity;
  kernels_.attend({queries.data(), first_seen.data(), visible.data(), seeing, run.op.head_dim,
                   shape.element, run.cache + shape.key(head, slot) * shape.element,
                   run.cache + shape.value(head, slot) * shape.element,
                   partials + blind * (run.op.head_dim + 2)});
}

void HostAttention::attend(const Run& run) {
  const pg_attn& op = run.op;
  const std::size_t dim = op.head_dim;
  const std::size_t group = op.heads / op.kv_heads;
  const std::size_t queries = run.rows * group;
  const std::size_t tiles = ceil_div(queries, kQueryTile);
  const std::size_t tile_floats = std::min(queries, kQueryTile) * (dim + 2);
  const auto first_block = [&](std::size_t query) { return run.first_seen(query) / kBlock; };
  const auto last_block = [&](std::size_t query) { return run.position_of(query) / kBlock; };
  const std::size_t blocks = last_block(queries - 1) + 1 - first_block(0);

  // With few heads and a long context, threads share each head's blocks, and merge afterwards.
  const bool share_blocks = tiles == 1 && blocks > 1 && op.kv_heads < 4 * pool_.size() &&
                            pool_.size() > 1 &&
                            op.kv_heads * blocks * tile_floats <= kMaxSharedPartialFloats;
  const std::size_t thread_floats = round_up(2 * tile_floats, 32);
  float* scratch = partials_.reserve(share_blocks ? op.kv_heads * blocks * tile_floats
                                                  : pool_.size() * thread_floats);
  if (share_blocks) {
    pool_.for_each(op.kv_heads * blocks, [&](std::size_t task, std::size_t /*thread*/) {
      attend_block(run, task / blocks, 0, queries, first_block(0) + task % blocks,
                   scratch + task * tile_floats);
    });
  }
  pool_.for_each(op.kv_heads * tiles, [&](std::size_t task, std::size_t thread) {
    const std::size_t head = task / tiles;
    const std::size_t first = task % tiles * kQueryTile;
    const std::size_t count = std::min(kQueryTile, queries - first);
    float* running =
        scratch + (share_blocks ? head * blocks * tile_floats : thread * thread_floats);
    const std::size_t base = first_block(first);
    if (!share_blocks) attend_block(run, head, first, count, base, running);
    for (std::size_t block = base + 1; block <= last_block(first + count - 1); ++block) {
      float* next = running + (share_blocks ? block - base : 1) * tile_floats;
      if (!share_blocks) attend_block(run, head, first, count, block, next);
      for (std::size_t i = 0; i < count; ++i) {
        const std::size_t at = i * (dim + 2);
        if (block == first_block(first + i)) {
          std::copy_n(next + at, dim + 2, running + at);
        } else if (block > first_block(first + i) && block <= last_block(first + i)) {
          kernels_.merge_partials(running + at, next + at, dim);
        }
      }
    }
    for (std::size_t i = 0; i < count; ++i) {
      kernels_.finish_partial(running + i * (dim + 2),
                              op.out + head_offset(op, run.first_row, head, first + i), dim);
    }
  });
}

}  // namespace plangate
