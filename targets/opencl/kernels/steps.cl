// SPDX-License-Identifier: Apache-2.0
// attn_step and gdn_step, for the rows of one sequence. plangate_target.h lays out their states.

INLINE int ancestor(__global const int* parents, int row, uint steps) {
  for (; steps > 0; --steps) row = parents[row];
  return row;
}

INLINE uint stored_size(uint type, uint dim) { return type == PG_KV_INT8 ? dim + 2 : dim; }
INLINE size_t key_at(uint head, uint slot, uint capacity, uint size) {
  return ((size_t)head * capacity + slot / 64 * 64) * size + slot % 64;
}
INLINE size_t value_at(uint heads, uint head, uint slot, uint capacity, uint size) {
  return ((size_t)(heads + head) * capacity + slot) * size;
}

// Element d of the key or the value that starts at `first`.
INLINE float cached(__global const uchar* cache, uint type, size_t first, size_t stride, uint d, uint dim) {
  if (type == PG_KV_F16) return vload_half(first + d * stride, (__global const half*)cache);
  if (type == PG_KV_F32) return ((__global const float*)cache)[first + d * stride];
  const uint scale = cache[first + dim * stride] | cache[first + (dim + 1) * stride] << 8;
  return (float)(char)cache[first + d * stride] * as_float(scale << 16);
}

// Lays the row `last` and its ancestors in their slots. A work group takes one head's key or value.
KERNEL store_rows(uint kv_heads, uint dim, uint capacity, uint type, uint last, ARRAY(parents), ARRAY(positions), ARRAY(keys), ARRAY(values),
                  ARRAY(cache)) {
  __local uint tops[GROUP];
  const uint head = get_group_id(0) / 2, size = stored_size(type, dim);
  const bool is_key = get_group_id(0) % 2 == 0;
  const size_t row = ancestor(AS(int, parents), last, get_global_id(1));
  const uint slot = AS(int, positions)[row] % capacity;
  __global const float* x = (is_key ? AS(float, keys) : AS(float, values)) + (row * kv_heads + head) * dim;
  const size_t first = is_key ? key_at(head, slot, capacity, size) : value_at(kv_heads, head, slot, capacity, size), stride = is_key ? 64 : 1;
  const float top = largest(x, type == PG_KV_INT8 ? dim : 0, tops);
  const bool is_ordinary = top < INFINITY && top >= 0x1p-100f;
  const uint scale = is_ordinary ? (as_uint(top / 127) + 0xffff) >> 16 : top < INFINITY ? 0 : 0x7fc0;
  const float inverse = 1 / as_float(scale << 16);
  for (uint d = get_local_id(0); d < size; d += GROUP) {
    const size_t at = first + d * stride;
    if (type == PG_KV_F16) {
      vstore_half_rte(x[d], at, AS(half, cache));
    } else if (type == PG_KV_F32) {
      AS(float, cache)[at] = x[d];
    } else {
      AS(uchar, cache)[at] = d >= dim ? scale >> (8 * (d - dim)) : is_ordinary ? (int)rint(x[d] * inverse) : 0;
    }
  }
}

// A work group takes one head of one row, and walks its blocks of 256 positions.
KERNEL attend(uint heads, uint kv_heads, uint dim, uint capacity, uint type, uint window, float gain, uint first_row, ARRAY(positions),
              ARRAY(queries), ARRAY(cache), ARRAY(out)) {
  __local float weights[256], tops[GROUP], lanes[GROUP];
  const uint own = get_local_id(0), head = get_group_id(0), shared = head / (heads / kv_heads), size = stored_size(type, dim);
  const size_t row = first_row + get_global_id(1);
  const uint end = AS(int, positions)[row] + 1, start = window != 0 && end > window ? end - window : 0;
  __global const float* query = AS(float, queries) + (row * heads + head) * dim;
  __global float* y = AS(float, out) + (row * heads + head) * dim;
  float top = 0, total = 0;
  for (uint block = start / 256 * 256; block < end; block += 256) {
    const uint from = max(start, block) - block, to = min(end - block, 256u), slot = block % capacity;
    float block_top = -INFINITY;
    for (uint t = from + own; t < to; t += GROUP) {
      float score = 0;
      for (uint d = 0; d < dim; ++d) score = fma(query[d], cached(AS(uchar, cache), type, key_at(shared, slot + t, capacity, size), 64, d, dim), score);
      weights[t] = score * gain;
      block_top = fmax(block_top, weights[t]);
    }
    tops[own] = block_top;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = 0; i < GROUP; ++i) block_top = fmax(block_top, tops[i]);
    for (uint t = from + own; t < to; t += GROUP) weights[t] = exponential(weights[t] - block_top);
    barrier(CLK_LOCAL_MEM_FENCE);
    float lane = 0;
    for (uint t = own; own < 16 && t < to; t += 16) lane += t < from ? 0.0f : weights[t];
    lanes[own] = lane;
    const bool is_first = block <= start;
    const float new_top = is_first ? block_top : fmax(top, block_top);
    const float kept = exponential(top - new_top), added = exponential(block_top - new_top);
    for (uint d = own; d < dim; d += GROUP) {
      float sum = 0;
      for (uint t = from; t < to; ++t) sum = fma(weights[t], cached(AS(uchar, cache), type, value_at(kv_heads, shared, slot + t, capacity, size), 1, d, dim), sum);
      y[d] = is_first ? sum : fma(y[d], kept, sum * added);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    total = is_first ? join_lanes(lanes) : fma(total, kept, join_lanes(lanes) * added);
    top = new_top;
  }
  for (uint d = own; d < dim; d += GROUP) y[d] *= 1 / total;
}

// The convolution and the norms. A work group takes one head of the queries, the keys or the values.
KERNEL mix_channels(uint key_heads, uint key_dim, uint value_dim, uint channels, uint taps, uint past, ARRAY(parents), ARRAY(inputs), ARRAY(conv),
                    ARRAY(history), ARRAY(mixed)) {
  __local float lanes[GROUP];
  const uint head = get_group_id(0);
  const bool is_value = head >= 2 * key_heads;
  const uint first = is_value ? 2 * key_heads * key_dim + (head - 2 * key_heads) * value_dim : head * key_dim, count = is_value ? value_dim : key_dim;
  __global float* y = AS(float, mixed) + get_global_id(1) * channels;
  for (uint c = first + get_local_id(0); c < first + count; c += GROUP) {
    float sum = 0;
    for (uint tap = 0; tap < taps; ++tap) {
      int row = get_global_id(1);
      uint back = taps - 1 - tap;
      for (; back > 0 && row >= 0; --back) row = AS(int, parents)[row];
      const float input = row >= 0 ? AS(float, inputs)[(size_t)row * channels + c] : past == 0 ? 0.0f : AS(float, history)[(taps - 2 - back) * channels + c];
      sum = fma(AS(float, conv)[tap * channels + c], input, sum);
    }
    y[c] = silu(sum);
  }
  barrier(CLK_GLOBAL_MEM_FENCE);
  const float squares = sum_in_lanes(y + first, count, 0, true, lanes);
  const float factor = (head < key_heads ? 1 / sqrt((float)key_dim) : 1.0f) / sqrt(squares + 1e-6f);
  for (uint c = first + get_local_id(0); !is_value && c < first + count; c += GROUP) y[c] *= factor;
}

// A work item takes one column of one head's matrix through every row. `work` is the state itself, if
// the rows are committed.
KERNEL scan_rows(uint key_heads, uint key_dim, uint value_dim, uint channels, uint rows, uint past, uint has_out, ARRAY(parents), ARRAY(positions),
                 ARRAY(mixed), ARRAY(decays), ARRAY(betas), ARRAY(rate), ARRAY(bias), ARRAY(state), ARRAY(work), ARRAY(out)) {
  const size_t j = get_global_id(0), head = get_global_id(1), heads = get_global_size(1), column = head * key_dim * value_dim + j;
  if (j >= value_dim) return;
  __global float* to = AS(float, work) + column;
  for (int row = 0; row < (int)rows; ++row) {
    // At a new branch, it starts again from the committed state, and walks down to the row.
    const bool is_branch = row == 0 || AS(int, parents)[row] != row - 1;
    const int depth = is_branch ? AS(int, positions)[row] - past : 0;
    for (int up = depth; up >= 0; --up) {
      const size_t at = ancestor(AS(int, parents), row, up), gate = at * heads + head;
      const bool starts = is_branch && up == depth, is_zero = starts && past == 0;
      __global const float* from = starts ? AS(float, state) + column : to;
      __global const float* q = AS(float, mixed) + at * channels + head / (heads / key_heads) * key_dim;
      __global const float* k = q + key_heads * key_dim;
      const float v = AS(float, mixed)[at * channels + 2 * key_heads * key_dim + head * value_dim + j];
      const float alpha = exponential(AS(float, rate)[head] * softplus(AS(float, decays)[gate] + AS(float, bias)[head]));
      float recalled = 0, found = 0;
      for (uint i = 0; i < key_dim; ++i) recalled = fma(k[i], is_zero ? 0.0f : from[i * value_dim], recalled);
      const float delta = (v - alpha * recalled) * sigmoid(AS(float, betas)[gate]);
      for (uint i = 0; i < key_dim; ++i) {
        const float next = fma(k[i], delta, alpha * (is_zero ? 0.0f : from[i * value_dim]));
        to[i * value_dim] = next;
        found = fma(q[i], next, found);
      }
      if (has_out && up == 0) AS(float, out)[gate * value_dim + j] = found;
    }
  }
}

KERNEL keep_history(uint channels, uint kept, uint rows, uint past, ARRAY(inputs), ARRAY(history)) {
  const size_t c = get_global_id(0);
  for (size_t slot = 0; c < channels && slot < kept; ++slot) {
    const size_t from = slot + rows;
    AS(float, history)[slot * channels + c] = from >= kept ? AS(float, inputs)[(from - kept) * channels + c] : past == 0 ? 0.0f : AS(float, history)[from * channels + c];
  }
}
