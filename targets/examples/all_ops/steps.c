// SPDX-License-Identifier: Apache-2.0
/* Unlike gemv's, these sums are floats, so their order is part of the contract. docs/numerics.md
 * gives each line. Build with -ffp-contract=off: only fmaf may fuse. */
#include "steps.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "gemv.h"

enum { ATTENTION_BLOCK = 256, SUM_LANES = 16 };

static float exponential(float x) {
  static const float terms[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 1.0F / 2, 1, 1};
  if (!(x >= -87 && x <= 88)) return x < 0 ? 0 : x * INFINITY;
  const float n = fmaf(x, 0x1.715476p+0F, 0x1.8p+23F) - 0x1.8p+23F;
  const float r = fmaf(n, 0x1.bd0106p-13F, fmaf(n, -0x1.63p-1F, x));
  float sum = 1.0F / 5040;
  for (int i = 0; i < 7; ++i) sum = fmaf(sum, r, terms[i]);
  return sum * ldexpf(1, (int)n);
}

static float softplus(float x) {
  const float e = exponential(-fabsf(x));
  const float z = e / (2 + e);
  float sum = 2.0F / 15;
  for (int k = 13; k > 0; k -= 2) sum = fmaf(sum, z * z, 2.0F / (float)k);
  return fmaf(z, sum, x > 0 ? x : 0);
}

/* The sum of x, or of its squares, in the contract's sixteen lanes. */
static float lane_sum(const float* x, size_t n, int squares) {
  float lanes[SUM_LANES] = {0};
  for (size_t i = 0; i < n; ++i)
    lanes[i % SUM_LANES] = fmaf(x[i], squares ? x[i] : 1, lanes[i % SUM_LANES]);
  for (int half = SUM_LANES / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  }
  return lanes[0];
}

static uint16_t float_to_half(float x) {
  const int sign = signbit(x) ? 0x8000 : 0;
  if (!(fabsf(x) < 65520)) return (uint16_t)(sign | (isnan(x) ? 0x7e00 : 0x7c00));
  const int exponent = fabsf(x) < 0x1p-14F ? -14 : ilogbf(x);
  return (uint16_t)(sign |
                    ((exponent + 14) * 1024 + (int)nearbyintf(ldexpf(fabsf(x), 10 - exponent))));
}

static size_t key_index(const pg_attn* op, size_t head, size_t position, size_t d) {
  return ((head * op->capacity + position) / PG_KEY_PAGE * op->head_dim + d) * PG_KEY_PAGE +
         position % PG_KEY_PAGE;
}

static size_t value_index(const pg_attn* op, size_t head, size_t position, size_t d) {
  return ((op->kv_heads + head) * op->capacity + position) * op->head_dim + d;
}

static float cached(const pg_attn* op, const void* cache, size_t index) {
  return op->kv_type == PG_KV_F16 ? half_to_float(((const uint16_t*)cache)[index])
                                  : ((const float*)cache)[index];
}

static void set_cached(const pg_attn* op, void* cache, size_t index, float value) {
  if (op->kv_type == PG_KV_F16) {
    ((uint16_t*)cache)[index] = float_to_half(value);
  } else {
    ((float*)cache)[index] = value;
  }
}

static void attend(const pg_attn* op, const uint8_t* cache, size_t head, size_t positions,
                   const float* query, float* out) {
  const size_t dim = op->head_dim;
  float top = 0;
  float total = 0;
  for (size_t first = 0; first < positions; first += ATTENTION_BLOCK) {
    const size_t count = positions - first < ATTENTION_BLOCK ? positions - first : ATTENTION_BLOCK;
    float weights[ATTENTION_BLOCK];
    float block_top = -INFINITY;
    for (size_t t = 0; t < count; ++t) {
      float score = 0;
      for (size_t d = 0; d < dim; ++d)
        score = fmaf(query[d], cached(op, cache, key_index(op, head, first + t, d)), score);
      weights[t] = score * (1 / sqrtf((float)dim));
      block_top = fmaxf(block_top, weights[t]);
    }
    for (size_t t = 0; t < count; ++t) weights[t] = exponential(weights[t] - block_top);

    const float new_top = first == 0 ? block_top : fmaxf(top, block_top);
    const float kept = exponential(top - new_top);
    const float added = exponential(block_top - new_top);
    for (size_t d = 0; d < dim; ++d) {
      float sum = 0;
      for (size_t t = 0; t < count; ++t)
        sum = fmaf(weights[t], cached(op, cache, value_index(op, head, first + t, d)), sum);
      out[d] = first == 0 ? sum : fmaf(out[d], kept, sum * added);
    }
    const float block_total = lane_sum(weights, count, 0);
    total = first == 0 ? block_total : fmaf(total, kept, block_total * added);
    top = new_top;
  }
  for (size_t d = 0; d < dim; ++d) out[d] *= 1 / total;
}

void attn_step(const pg_attn* op, uint32_t rows, uint8_t* cache) {
  const size_t dim = op->head_dim;
  for (int32_t row = 0; row < (int32_t)rows; ++row) {
    /* Slots from `past` on are free, so a row and its ancestors can go straight into them. */
    const int new_branch = op->sequence.parents[row] != row - 1;
    for (int32_t at = row; at >= 0; at = new_branch ? op->sequence.parents[at] : -1) {
      for (size_t i = 0; i < op->kv_heads * dim; ++i) {
        const size_t position = (size_t)op->sequence.positions[at];
        const size_t from = (size_t)at * op->kv_heads * dim + i;
        set_cached(op, cache, key_index(op, i / dim, position, i % dim), op->keys[from]);
        set_cached(op, cache, value_index(op, i / dim, position, i % dim), op->values[from]);
      }
    }
    for (size_t head = 0; head < op->heads && op->out; ++head) {
      const size_t at = ((size_t)row * op->heads + head) * dim;
      attend(op, cache, head / (op->heads / op->kv_heads), (size_t)op->sequence.positions[row] + 1,
             op->queries + at, op->out + at);
    }
  }
}

static size_t channels_of(const pg_gdn* op) {
  return (size_t)2 * op->key_heads * op->key_dim + (size_t)op->value_heads * op->value_dim;
}
static size_t matrix_floats(const pg_gdn* op) {
  return (size_t)op->value_heads * op->key_dim * op->value_dim;
}

static void l2_normalise(float* x, size_t n, float gain) {
  const float factor = gain / sqrtf(lane_sum(x, n, 1) + 1e-6F);
  for (size_t i = 0; i < n; ++i) x[i] *= factor;
}

/* Moves `state` on by one row. `mixed` is scratch, and `out` may be null. */
static void advance(const pg_gdn* op, const GdnWeights* weights, size_t row, float* state,
                    float* mixed, float* out) {
  const size_t channels = channels_of(op);
  const size_t dk = op->key_dim;
  const size_t dv = op->value_dim;
  float* history = state + matrix_floats(op);
  for (size_t c = 0; c < channels; ++c) {
    float sum = 0;
    for (size_t tap = 0; tap < op->taps; ++tap) {
      const float input =
          tap + 1 < op->taps ? history[tap * channels + c] : op->inputs[row * channels + c];
      sum = fmaf(weights->conv[tap * channels + c], input, sum);
      if (tap > 0) history[(tap - 1) * channels + c] = input;
    }
    mixed[c] = sum / (1 + exponential(-sum));
  }
  for (size_t head = 0; head < op->key_heads; ++head) {
    l2_normalise(mixed + head * dk, dk, 1 / sqrtf((float)dk));
    l2_normalise(mixed + (op->key_heads + head) * dk, dk, 1);
  }
  for (size_t head = 0; head < op->value_heads; ++head) {
    const float* q = mixed + head / (op->value_heads / op->key_heads) * dk;
    const float* k = q + op->key_heads * dk;
    const float* v = mixed + 2 * dk * op->key_heads + head * dv;
    const size_t gate = row * op->value_heads + head;
    const float alpha = exponential(weights->decay_rate[head] *
                                    softplus(op->decay_in[gate] + weights->decay_bias[head]));
    const float beta = 1 / (1 + exponential(-op->beta_in[gate]));
    for (size_t j = 0; j < dv; ++j) {
      float* column = state + head * dk * dv + j;
      float recalled = 0;
      float read = 0;
      for (size_t i = 0; i < dk; ++i) recalled = fmaf(k[i], column[i * dv], recalled);
      const float delta = (v[j] - alpha * recalled) * beta;
      for (size_t i = 0; i < dk; ++i) {
        column[i * dv] = fmaf(k[i], delta, alpha * column[i * dv]);
        read = fmaf(q[i], column[i * dv], read);
      }
      if (out) out[gate * dv + j] = read;
    }
  }
}

int gdn_step(const pg_gdn* op, uint32_t rows, const GdnWeights* weights, float* state) {
  const size_t floats = matrix_floats(op) + (op->taps - 1) * channels_of(op);
  float* work = calloc(floats + channels_of(op), sizeof(float));
  if (!work) return PG_NO_MEMORY;
  for (int32_t row = 0; row < (int32_t)rows; ++row) {
    /* At a new branch, start again from the committed state and walk down to the row. */
    const int new_branch = row == 0 || op->sequence.parents[row] != row - 1;
    int32_t path[MAX_ROWS];
    size_t depth = 0;
    for (int32_t at = row; at >= 0; at = new_branch ? op->sequence.parents[at] : -1)
      path[depth++] = at;
    if (new_branch && op->sequence.past == 0) memset(work, 0, floats * sizeof(float));
    if (new_branch && op->sequence.past != 0) memcpy(work, state, floats * sizeof(float));
    while (depth > 0) advance(op, weights, (size_t)path[--depth], work, work + floats, op->out);
  }
  if (op->sequence.commit) memcpy(state, work, floats * sizeof(float));
  free(work);
  return PG_OK;
}
