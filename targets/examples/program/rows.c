// SPDX-License-Identifier: Apache-2.0
/* The instructions that work a row at a time, in plain C that needs no allocator. docs/numerics.md
 * gives each line. Replace them one at a time, or leave one to the host by not supporting it. */
#include <string.h>

#include "call.h"
#include "weights.h"

enum { ACTIVATION_GROUP = 128, MOST_WIDE_CODE = 32639 };

static const float* in(const Call* call, int i, size_t row) {
  return (const float*)call->in[i] + row * call->op->inputs[i].cols;
}
static float* out(const Call* call, uint32_t i, size_t row) {
  return (float*)call->out[i] + row * call->op->outputs[i].cols;
}

static void embed(const Call* call, size_t row) {
  const pg_weight* table = &call->op->weights[0];
  for (size_t k = 0; k < table->cols; ++k)
    out(call, 0, row)[k] = (table->kind < PG_F32 ? quantised_weight : float_weight)(
        table, call->weights[0], call->run->tokens[row], k);
}

static void norm(const Call* call, size_t row) {
  const size_t count = call->op->weights[0].cols;
  const float* gains = call->weights[0];
  const float* bias = call->weights[1];
  for (size_t first = 0; first < call->op->outputs[0].cols; first += count) {
    const float* x = in(call, 0, row) + first;
    const float mean = bias ? sum_in_lanes(x, count, 0, 0) / (float)count : 0;
    const float inverse =
        1 / sqrtf(sum_in_lanes(x, count, mean, 1) / (float)count + call->op->constant);
    for (size_t i = 0; i < count; ++i) {
      const float y = (x[i] - mean) * inverse * gains[i];
      out(call, 0, row)[first + i] = bias ? y + bias[i] : y;
    }
  }
}

static float largest(const float* x, size_t count) {
  uint32_t top = 0;
  for (size_t i = 0; i < count; ++i) top = magnitude_of(x[i]) > top ? magnitude_of(x[i]) : top;
  return float_with(top);
}

static float scale_for(const pg_instruction* op, float top) {
  if (!(top < INFINITY)) return NAN;
  if (op->scheme == PG_I8_STATIC || op->scheme == PG_I16_STATIC) return op->constant;
  return top < 0x1p-100F ? 0 : top / (op->scheme == PG_I8_DYNAMIC ? 127.0F * 1023 : MOST_WIDE_CODE);
}

static int32_t multiplier_for(float share) {
  const int32_t whole = (int32_t)(share * 1023);
  return whole == 0 || (float)whole < share * 1023 ? whole + 1 : whole;
}

static void quantize(const Call* call, size_t row) {
  const pg_instruction* op = call->op;
  const size_t cols = op->inputs[0].cols;
  const size_t padded = padded_to_32(cols);
  const int is_wide = op->scheme >= PG_I16_DYNAMIC;
  const float least = (float)(is_wide ? -MOST_WIDE_CODE : -128 - op->zero_point);
  const float most = (float)(is_wide ? MOST_WIDE_CODE : 127 - op->zero_point);
  const float* x = in(call, 0, row);
  const float top = largest(x, cols);
  const float scale = scale_for(op, top);
  int8_t* codes = (int8_t*)call->out[0] + row * padded;
  *out(call, 2, row) = scale;
  for (size_t first = 0; first < padded; first += ACTIVATION_GROUP) {
    const size_t end = first + ACTIVATION_GROUP < cols ? first + ACTIVATION_GROUP : cols;
    const int32_t multiplier = scale > 0 && op->scheme == PG_I8_DYNAMIC
                                   ? multiplier_for(largest(x + first, end - first) / top)
                                   : 1;
    const float inverse = 1 / ((float)multiplier * scale);
    ((int32_t*)call->out[1])[row * op->outputs[1].cols + first / ACTIVATION_GROUP] = multiplier;
    for (size_t k = first; k < padded_to_32(end); ++k) {
      const float y = scale > 0 && k < cols ? x[k] * inverse : 0;
      const int code = nearest(y < least  ? least
                               : y > most ? most
                                          : y) +
                       (k < cols ? op->zero_point : 0);
      codes[k] = (int8_t)(is_wide ? (code + 128) >> 8 : code);
      if (is_wide) codes[call->rows * padded + k] = (int8_t)code;
    }
  }
}

static void float_gemv(const Call* call, size_t row) {
  for (uint32_t i = 0; i < call->op->weight_count; ++i) {
    const pg_weight* matrix = &call->op->weights[i];
    for (size_t n = 0; n < matrix->rows; ++n) {
      float sum = 0;
      for (size_t k = 0; k < matrix->cols; ++k)
        sum = fmaf(in(call, 0, row)[k], float_weight(matrix, call->weights[i], n, k), sum);
      out(call, i, row)[n] = sum;
    }
  }
}

static void lm_head(const Call* call, size_t row) {
  if (call->op->input_count == 1) float_gemv(call, row);
  const float* logits = out(call, 0, row);
  uint32_t best = 0;
  float top = -INFINITY;
  for (uint32_t n = 0; n < call->op->outputs[0].cols; ++n) {
    best = logits[n] > top ? n : best;
    top = logits[n] > top ? logits[n] : top;
  }
  ((uint32_t*)call->out[1])[row] = best;
}

static void rope(const Call* call, size_t row) {
  const size_t pairs = call->op->weights[0].cols;
  float* x = out(call, 0, row);
  for (size_t i = 0; i < pairs; ++i) {
    float cosine = 0;
    float sine = 0;
    cosine_and_sine((float)call->run->positions[row] * ((const float*)call->weights[0])[i], &cosine,
                    &sine);
    cosine *= call->op->constant;
    sine *= call->op->constant;
    for (size_t at = i; at < call->op->outputs[0].cols; at += call->op->block) {
      const float u = x[at];
      x[at] = fmaf(u, cosine, -(x[at + pairs] * sine));
      x[at + pairs] = fmaf(x[at + pairs], cosine, u * sine);
    }
  }
}

static void hadamard(const Call* call, size_t row) {
  const size_t cols = call->op->outputs[0].cols;
  const float* signs = call->weights[0];
  const float gain = 1 / sqrtf((float)call->op->block);
  float* y = out(call, 0, row);
  for (size_t i = 0; i < cols; ++i)
    y[i] = in(call, 0, row)[i] * (signs && !call->op->signs_last ? signs[i] : 1) * gain;
  for (size_t distance = 1; distance < call->op->block; distance *= 2) {
    for (size_t i = 0; i < cols; ++i) {
      if (i & distance) continue;
      const float u = y[i];
      y[i] = u + y[i + distance];
      y[i + distance] = u - y[i + distance];
    }
  }
  for (size_t i = 0; signs && call->op->signs_last && i < cols; ++i) y[i] *= signs[i];
}

static const float* result_of_expert(const Call* call, uint32_t expert, size_t row) {
  if (expert + 1 == call->run->group_count) return in(call, 3, row);
  const size_t first = call->run->group_starts[expert];
  size_t place = 0;
  while (call->run->members[first + place] != row) ++place;
  return in(call, 2, place) + first * (call->op->inputs[2].group_stride / sizeof(float));
}

static void mix(const Call* call, size_t row) {
  const size_t cols = call->op->outputs[0].cols;
  float* y = out(call, 0, row);
  memset(y, 0, cols * sizeof *y);
  for (size_t choice = 0; choice < call->op->inputs[0].cols; ++choice) {
    const float* result = result_of_expert(call, (uint32_t)in(call, 0, row)[choice], row);
    for (size_t i = 0; i < cols; ++i) y[i] = fmaf(in(call, 1, row)[choice], result[i], y[i]);
  }
}

static void gather(const Call* call, size_t row) {
  const pg_instruction* op = call->op;
  const size_t from =
      op->group == PG_ALL_ROWS ? row : call->run->members[call->run->group_starts[op->group] + row];
  for (size_t i = 0; i < op->table.cols; ++i) {
    const size_t first = (size_t)((const uint32_t*)call->table)[i] * op->block;
    const int is_second = first >= op->inputs[0].cols;
    memcpy(out(call, 0, row) + i * op->block,
           in(call, is_second, from) + first - (is_second ? op->inputs[0].cols : 0),
           op->block * sizeof(float));
  }
}

static void rescale(const Call* call, size_t row) {
  const size_t cols = call->op->outputs[0].cols;
  const int64_t* sums = (const int64_t*)call->in[0] + row * cols;
  const int8_t* exponents = exponents_of(&call->op->weights[0], call->weights[0]);
  for (size_t n = 0; n < cols; ++n) {
    int64_t sum =
        call->op->scheme >= PG_I16_DYNAMIC ? 256 * sums[n] + sums[call->rows * cols + n] : sums[n];
    if (call->table) sum -= ((const int64_t*)call->table)[n];
    out(call, 0, row)[n] = (float)sum * (two_to(exponents[n] - 23) * *in(call, 1, row));
  }
}

static float element(const Call* call, size_t row, size_t i) {
  const pg_instruction* op = call->op;
  const float* weights = call->weights[0];
  const float first = in(call, 0, row)[i];
  const float second = op->input_count == 2 ? in(call, 1, row)[i] : 1;
  switch (op->op) {
    case PG_DO_ADD:
      return first + (weights ? weights[i] : second);
    case PG_DO_ADD_POSITION:
      return first +
             ((const float*)
                  call->weights[0])[(size_t)call->run->positions[row] * op->outputs[0].cols + i];
    case PG_DO_SCALE:
      return first * op->constant;
    case PG_DO_SIGMOID_GATE:
      return 1 / (1 + exponential(-first)) * second;
    default:
      return activation(op->op == PG_DO_SILU_GATE ? PG_SILU : op->activation, first) * second;
  }
}

static void each_element(const Call* call, size_t row) {
  for (size_t i = 0; i < call->op->outputs[0].cols; ++i)
    out(call, 0, row)[i] = element(call, row, i);
}

void run_on_rows(const Call* call) {
  static void (*const kernels[PG_DO_ADD_POSITION + 1])(const Call*, size_t) = {
      [PG_DO_EMBED] = embed,       [PG_DO_RMS_NORM] = norm,         [PG_DO_LAYER_NORM] = norm,
      [PG_DO_QUANTIZE] = quantize, [PG_DO_FLOAT_GEMV] = float_gemv, [PG_DO_LM_HEAD] = lm_head,
      [PG_DO_ROPE] = rope,         [PG_DO_HADAMARD] = hadamard,     [PG_DO_MIX] = mix,
      [PG_DO_GATHER] = gather,     [PG_DO_RESCALE] = rescale};
  for (size_t row = 0; row < call->rows; ++row)
    (kernels[call->op->op] ? kernels[call->op->op] : each_element)(call, row);
}
