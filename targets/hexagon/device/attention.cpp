// SPDX-License-Identifier: Apache-2.0
// attn_step, on the scalar float unit.
#include "targets/hexagon/device/kernels.h"
#include "targets/hexagon/device/scalar_math.h"

namespace hexagon {
namespace {

constexpr size_t kBlock = 256;

void narrow(const float* head, size_t dim, float* to, size_t stride) {
  for (size_t d = 0; d < dim; ++d) to[d * stride] = head[d];
}

void narrow(const float* head, size_t dim, uint16_t* to, size_t stride) {
  for (size_t d = 0; d < dim; ++d) to[d * stride] = to_half(head[d]);
}

// The codes, and then the two bytes of their scale.
void narrow(const float* head, size_t dim, int8_t* to, size_t stride) {
  constexpr float kRoundingBias = 0x1.8p23F;
  uint32_t top = 0;  // As integers, NaN and infinity are the largest magnitudes.
  for (size_t d = 0; d < dim; ++d) {
    const uint32_t magnitude = bits_of_float(head[d]) & 0x7fffffff;
    top = magnitude > top ? magnitude : top;
  }
  const bool finite = top < bits_of_float(kInfinity);
  const bool ordinary = finite && top >= bits_of_float(0x1p-100F);
  const uint32_t scale = ordinary ? (bits_of_float(divide(float_of_bits(top), 127)) + 0xffff) >> 16
                         : finite ? 0
                                  : 0x7fc0;
  const float inverse = ordinary ? divide(1, float_of_bits(scale << 16)) : 0;
  for (size_t d = 0; d < dim; ++d)
    to[d * stride] =
        static_cast<int8_t>(ordinary ? bits_of_float(head[d] * inverse + kRoundingBias) : 0);
  to[dim * stride] = static_cast<int8_t>(scale);
  to[(dim + 1) * stride] = static_cast<int8_t>(scale >> 8);
}

float scale_at(const int8_t* low, size_t stride) {
  return float_of_bits(uint32_t{static_cast<uint8_t>(low[0])} << 16 |
                       uint32_t{static_cast<uint8_t>(low[stride])} << 24);
}

// scale(i) is that of element i, and is used only for int8.
template <class Stored, class Scale>
float chain(const float* a, const Stored* b, size_t stride, size_t count, const Scale& scale) {
  float sum = 0;
  for (size_t i = 0; i < count; ++i) {
    if constexpr (sizeof(Stored) == 1) {
      sum = fused(a[i], static_cast<float>(b[i * stride]) * scale(i), sum);
    } else {
      sum = fused(a[i], widen(b[i * stride]), sum);
    }
  }
  return sum;
}

template <class Stored>
class Attention {
 public:
  Attention(const pg_attn& op, size_t window)
      : op_(op),
        window_(window),
        dim_(op.head_dim),
        cache_(reinterpret_cast<Stored*>(object_of(op.sequence.buffer).data + op.sequence.offset)),
        gain_(divide(1, square_root(static_cast<float>(dim_)))) {}

  // Slots past the committed ones are free, so each branch of a tree is laid there in its turn.
  void run(size_t rows) {
    const size_t readers = op_.heads / op_.kv_heads;
    for (int32_t row = 0; row < static_cast<int32_t>(rows); ++row) {
      store(row);
      if (op_.sequence.parents[row] != row - 1) {
        for (int32_t at = op_.sequence.parents[row]; at >= 0; at = op_.sequence.parents[at])
          store(at);
      }
      for (size_t head = 0; op_.out != nullptr && head < op_.heads; ++head) {
        const size_t at = (row * op_.heads + head) * dim_;
        attend(head / readers, op_.sequence.positions[row] + 1, op_.queries + at, op_.out + at);
      }
    }
  }

 private:
  // A key's elements are PG_KEY_PAGE apart.
  [[nodiscard]] Stored* key(size_t head, size_t position) const {
    return cache_ + (head * op_.capacity + position / PG_KEY_PAGE * PG_KEY_PAGE) * stored_dim() +
           position % PG_KEY_PAGE;
  }
  [[nodiscard]] Stored* value(size_t head, size_t position) const {
    return cache_ + ((op_.kv_heads + head) * op_.capacity + position) * stored_dim();
  }
  [[nodiscard]] size_t slot_of(size_t position) const {
    return window_ == 0 ? position : position % op_.capacity;
  }
  [[nodiscard]] size_t stored_dim() const { return dim_ + (sizeof(Stored) == 1 ? 2 : 0); }

  [[nodiscard]] float score(const float* query, const Stored* key) const {
    float scale = 1;
    if constexpr (sizeof(Stored) == 1) scale = scale_at(key + dim_ * PG_KEY_PAGE, PG_KEY_PAGE);
    return chain(query, key, PG_KEY_PAGE, dim_, [=](size_t /*d*/) { return scale; }) * gain_;
  }

  [[nodiscard]] float mix(const float* weights, const Stored* values, size_t d,
                          size_t count) const {
    return chain(weights, values + d, stored_dim(), count, [&](size_t t) {
      return scale_at(reinterpret_cast<const int8_t*>(values + t * stored_dim() + dim_), 1);
    });
  }

  void store(size_t row) const {
    const size_t position = slot_of(op_.sequence.positions[row]);
    for (size_t head = 0; head < op_.kv_heads; ++head) {
      const size_t from = (row * op_.kv_heads + head) * dim_;
      narrow(op_.keys + from, dim_, key(head, position), PG_KEY_PAGE);
      narrow(op_.values + from, dim_, value(head, position), 1);
    }
  }

  // Fills the block's weights, and gives its top score.
  float weigh(size_t head, size_t first, size_t count, const float* query, float* weights) const {
    float top = -kInfinity;
    for (size_t t = 0; t < count; ++t) {
      weights[t] = score(query, key(head, first + t));
      top = weights[t] > top ? weights[t] : top;
    }
    for (size_t t = 0; t < count; ++t) weights[t] = exponential(weights[t] - top);
    return top;
  }

  void attend(size_t head, size_t positions, const float* query, float* out) const {
    float weights[kBlock];
    // Positions of the first block that are before the window count as zeros in their lanes.
    const size_t start = window_ != 0 && positions > window_ ? positions - window_ : 0;
    const size_t unseen = start % kBlock;
    memset(weights, 0, unseen * sizeof(float));
    size_t count = least(kBlock - unseen, positions - start);
    float top = weigh(head, slot_of(start), count, query, weights + unseen);
    float total = lane_sum(weights, nullptr, unseen + count);
    for (size_t d = 0; d < dim_; ++d)
      out[d] = mix(weights + unseen, value(head, slot_of(start)), d, count);
    for (size_t next = start + count; next < positions; next += kBlock) {
      const size_t first = slot_of(next);
      count = least(kBlock, positions - next);
      const float own_top = weigh(head, first, count, query, weights);
      const float new_top = own_top > top ? own_top : top;
      const float kept = exponential(top - new_top);
      const float added = exponential(own_top - new_top);
      total = fused(total, kept, lane_sum(weights, nullptr, count) * added);
      for (size_t d = 0; d < dim_; ++d)
        out[d] = fused(out[d], kept, mix(weights, value(head, first), d, count) * added);
      top = new_top;
    }
    const float inverse = divide(1, total);
    for (size_t d = 0; d < dim_; ++d) out[d] *= inverse;
  }

  const pg_attn& op_;
  size_t window_;
  size_t dim_;
  Stored* cache_;
  float gain_;
};

}  // namespace

bool attn_step(const pg_attn& op, size_t rows, size_t window) {
  if (op.kv_type == PG_KV_F16) Attention<uint16_t>(op, window).run(rows);
  if (op.kv_type == PG_KV_F32) Attention<float>(op, window).run(rows);
  if (op.kv_type == PG_KV_INT8) Attention<int8_t>(op, window).run(rows);
  return true;
}

}  // namespace hexagon
