// SPDX-License-Identifier: Apache-2.0
// The instructions that work a row at a time. The second dimension of each launch is the row.

// `second` is an input, a bias with a stride of 0, or a table of positions.
KERNEL each_element(uint op, uint kind, float gain, uint cols, ARRAY(first), ARRAY(second), uint stride, ARRAY(positions), ARRAY(out)) {
  const size_t i = get_global_id(0), row = get_global_id(1);
  if (i >= cols) return;
  const float x = AS(float, first)[row * cols + i];
  const size_t other_row = op == PG_DO_ADD_POSITION ? AS(int, positions)[row] : row;
  const bool is_alone = op == PG_DO_SCALE || (op == PG_DO_ACTIVATE && stride == 0);
  const float other = is_alone ? gain : AS(float, second)[other_row * stride + i];
  AS(float, out)[row * cols + i] = op == PG_DO_ADD || op == PG_DO_ADD_POSITION ? x + other
                                   : op == PG_DO_SCALE                         ? x * other
                                   : op == PG_DO_SIGMOID_GATE                  ? sigmoid(x) * other
                                                                               : activation(kind, x) * other;
}

// A work group takes one run of `count`.
KERNEL norm(uint cols, uint count, float epsilon, uint centres, ARRAY(in), ARRAY(gains), ARRAY(bias), ARRAY(out)) {
  __local float sums[GROUP], squares[GROUP];
  const size_t first = get_global_id(1) * cols + get_group_id(0) * count;
  __global const float* x = AS(float, in) + first;
  const float mean = sum_in_lanes(x, centres ? count : 0, 0, false, sums) / (float)count;
  const float inverse = 1 / sqrt(sum_in_lanes(x, count, mean, true, squares) / (float)count + epsilon);
  for (uint i = get_local_id(0); i < count; i += GROUP) {
    const float y = (x[i] - mean) * inverse * AS(float, gains)[i];
    AS(float, out)[first + i] = centres ? y + AS(float, bias)[i] : y;
  }
}

// The whole work group calls it.
INLINE float largest(__global const float* x, uint count, __local uint* tops) {
  uint top = 0;
  for (uint i = get_local_id(0); i < count; i += GROUP) top = max(top, magnitude_of(x[i]));
  tops[get_local_id(0)] = top;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint i = 0; i < GROUP; ++i) top = max(top, tops[i]);
  return as_float(top);
}

// A work group takes 128 inputs, and finds the row's largest for itself.
KERNEL quantize(uint cols, uint scheme, float given_scale, int zero_point, ARRAY(in), ARRAY(codes), ARRAY(multipliers), ARRAY(scales)) {
  __local uint of_row[GROUP], of_group[GROUP];
  const size_t row = get_global_id(1);
  const uint first = 128 * get_group_id(0), padded = padded_to_32(cols);
  __global const float* x = AS(float, in) + row * cols;
  const float top = largest(x, cols, of_row);
  const float own_top = largest(x + first, min(128u, cols - first), of_group);
  const bool is_wide = scheme >= PG_I16_DYNAMIC;
  const float scale = !(top < INFINITY)                                   ? NAN
                      : scheme == PG_I8_STATIC || scheme == PG_I16_STATIC ? given_scale
                      : top < 0x1p-100f                                   ? 0.0f
                                                                          : top / (is_wide ? 32639.0f : 129921.0f);
  const int multiplier = scale > 0 && scheme == PG_I8_DYNAMIC ? max(1, (int)ceil(own_top / top * 1023)) : 1;
  const float inverse = 1 / ((float)multiplier * scale);
  const float least = is_wide ? -32639 : -128 - zero_point, most = is_wide ? 32639 : 127 - zero_point;
  for (uint k = first + get_local_id(0); k < min(first + 128, padded); k += GROUP) {
    const int code = k >= cols ? 0 : zero_point + (scale > 0 ? (int)rint(clamp(x[k] * inverse, least, most)) : 0);
    AS(char, codes)[row * padded + k] = is_wide ? (code + 128) >> 8 : code;
    if (is_wide) AS(char, codes)[(get_global_size(1) + row) * padded + k] = code;
  }
  if (get_local_id(0) == 0) AS(int, multipliers)[row * get_num_groups(0) + get_group_id(0)] = multiplier;
  if (get_global_id(0) == 0) AS(float, scales)[row] = scale;
}

KERNEL rope(uint cols, uint head, uint pairs, float gain, ARRAY(frequencies), ARRAY(positions), ARRAY(out)) {
  const size_t i = get_global_id(0), row = get_global_id(1);
  if (i >= pairs) return;
  const float2 turn = cosine_and_sine((float)AS(int, positions)[row] * AS(float, frequencies)[i]) * gain;
  __global float* x = AS(float, out) + row * cols;
  for (uint at = i; at < cols; at += head) {
    const float u = x[at], v = x[at + pairs];
    x[at] = fma(u, turn.x, -(v * turn.y));
    x[at + pairs] = fma(v, turn.x, u * turn.y);
  }
}

// A work group takes one block.
KERNEL hadamard(uint cols, uint block, uint signs_first, uint signs_last, ARRAY(in), ARRAY(signs), ARRAY(out)) {
  const size_t first = get_group_id(0) * block, at = get_global_id(1) * cols + first;
  __global const float* sign = AS(float, signs) + first;
  __global float* y = AS(float, out) + at;
  const float gain = 1 / sqrt((float)block);
  for (uint i = get_local_id(0); i < block; i += GROUP) y[i] = AS(float, in)[at + i] * (signs_first ? sign[i] : 1.0f) * gain;
  for (uint distance = 1; distance < block; distance *= 2) {
    barrier(CLK_GLOBAL_MEM_FENCE);
    for (uint pair = get_local_id(0); pair < block / 2; pair += GROUP) {
      const uint i = 2 * pair - (pair & (distance - 1));
      const float u = y[i], v = y[i + distance];
      y[i] = u + v;
      y[i + distance] = u - v;
    }
  }
  barrier(CLK_GLOBAL_MEM_FENCE);
  for (uint i = get_local_id(0); signs_last && i < block; i += GROUP) y[i] *= sign[i];
}

KERNEL mix_experts(uint cols, uint choices, uint stride, uint shared_expert, ARRAY(experts), ARRAY(weights), ARRAY(routed), ARRAY(shared),
                   ARRAY(starts), ARRAY(members), ARRAY(out)) {
  const size_t i = get_global_id(0), row = get_global_id(1);
  if (i >= cols) return;
  float sum = 0;
  for (size_t at = row * choices; at < (row + 1) * choices; ++at) {
    const uint expert = AS(float, experts)[at];
    const size_t first = AS(uint, starts)[expert];
    size_t place = 0;
    while (expert != shared_expert && AS(uint, members)[first + place] != row) ++place;
    const float result = expert == shared_expert ? AS(float, shared)[row * cols + i] : AS(float, routed)[first * stride + place * cols + i];
    sum = fma(AS(float, weights)[at], result, sum);
  }
  AS(float, out)[row * cols + i] = sum;
}

KERNEL gather(uint cols, uint in_cols, uint block, uint has_group, ARRAY(first), ARRAY(second), ARRAY(runs), ARRAY(members), ARRAY(out)) {
  const size_t row = get_global_id(1);
  const uint i = get_global_id(0);
  if (i >= cols) return;
  const size_t from = has_group ? AS(uint, members)[row] : row;
  const uint at = AS(uint, runs)[i / block] * block + i % block;
  AS(uint, out)[row * cols + i] = at < in_cols ? AS(uint, first)[from * in_cols + at] : AS(uint, second)[from * in_cols + at - in_cols];
}

KERNEL rescale(uint cols, uint is_wide, uint has_offsets, ARRAY(sums), ARRAY(scales), ARRAY(offsets), ARRAY(exponents), ARRAY(out)) {
  const size_t n = get_global_id(0), row = get_global_id(1);
  if (n >= cols) return;
  long sum = AS(long, sums)[row * cols + n];
  if (is_wide) sum = 256 * sum + AS(long, sums)[(get_global_size(1) + row) * cols + n];
  if (has_offsets) sum -= AS(long, offsets)[n];
  AS(float, out)[row * cols + n] = (float)sum * (two_to(AS(char, exponents)[n] - 23) * AS(float, scales)[row]);
}

// A work group takes one row.
KERNEL find_best(uint cols, ARRAY(logits), ARRAY(out)) {
  __local float tops[GROUP];
  __local uint places[GROUP];
  const size_t row = get_global_id(1);
  const uint own = get_local_id(0);
  float top = -INFINITY;
  uint best = 0;
  for (uint n = own; n < cols; n += GROUP) {
    const float logit = AS(float, logits)[row * cols + n];
    best = logit > top ? n : best;
    top = logit > top ? logit : top;
  }
  tops[own] = top;
  places[own] = best;
  barrier(CLK_LOCAL_MEM_FENCE);
  for (uint i = 1; own == 0 && i < GROUP; ++i) {
    best = tops[i] > top || (tops[i] == top && places[i] < best) ? places[i] : best;
    top = fmax(top, tops[i]);
  }
  if (own == 0) AS(uint, out)[row] = best;
}
