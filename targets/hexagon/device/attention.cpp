// SPDX-License-Identifier: Apache-2.0
// attn_step, on the scalar float unit.
#include "targets/hexagon/device/kernels.h"
#include "targets/hexagon/device/scalar_math.h"

namespace hexagon {
namespace {

constexpr size_t kBlock = 256;

void narrow(float value, float& to) { to = value; }
void narrow(float value, uint16_t& to) { to = to_half(value); }

template <class Stored>
float chain(const float* a, const Stored* b, size_t stride, size_t count) {
  float sum = 0;
  for (size_t i = 0; i < count; ++i) sum = fused(a[i], widen(b[i * stride]), sum);
  return sum;
}

template <class Stored>
class Attention {
 public:
  explicit Attention(const pg_attn& op)
      : op_(op),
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
    return cache_ + (head * op_.capacity + position / PG_KEY_PAGE * PG_KEY_PAGE) * dim_ +
           position % PG_KEY_PAGE;
  }
  [[nodiscard]] Stored* value(size_t head, size_t position) const {
    return cache_ + ((op_.kv_heads + head) * op_.capacity + position) * dim_;
  }

  void store(size_t row) const {
    const size_t position = op_.sequence.positions[row];
    for (size_t head = 0; head < op_.kv_heads; ++head) {
      const size_t from = (row * op_.kv_heads + head) * dim_;
      for (size_t d = 0; d < dim_; ++d) {
        narrow(op_.keys[from + d], key(head, position)[d * PG_KEY_PAGE]);
        narrow(op_.values[from + d], value(head, position)[d]);
      }
    }
  }

  // Fills the block's weights, and gives its top score.
  float weigh(size_t head, size_t first, size_t count, const float* query, float* weights) const {
    float top = -kInfinity;
    for (size_t t = 0; t < count; ++t) {
      weights[t] = chain(query, key(head, first + t), PG_KEY_PAGE, dim_) * gain_;
      top = weights[t] > top ? weights[t] : top;
    }
    for (size_t t = 0; t < count; ++t) weights[t] = exponential(weights[t] - top);
    return top;
  }

  void attend(size_t head, size_t positions, const float* query, float* out) const {
    float weights[kBlock];
    size_t count = least(kBlock, positions);
    float top = weigh(head, 0, count, query, weights);
    float total = lane_sum(weights, nullptr, count);
    for (size_t d = 0; d < dim_; ++d) out[d] = chain(weights, value(head, 0) + d, dim_, count);
    for (size_t first = kBlock; first < positions; first += kBlock) {
      count = least(kBlock, positions - first);
      const float own_top = weigh(head, first, count, query, weights);
      const float new_top = own_top > top ? own_top : top;
      const float kept = exponential(top - new_top);
      const float added = exponential(own_top - new_top);
      total = fused(total, kept, lane_sum(weights, nullptr, count) * added);
      for (size_t d = 0; d < dim_; ++d)
        out[d] = fused(out[d], kept, chain(weights, value(head, first) + d, dim_, count) * added);
      top = new_top;
    }
    const float inverse = divide(1, total);
    for (size_t d = 0; d < dim_; ++d) out[d] *= inverse;
  }

  const pg_attn& op_;
  size_t dim_;
  Stored* cache_;
  float gain_;
};

}  // namespace

bool attn_step(const pg_attn& op, size_t rows) {
  op.kv_type == PG_KV_F16 ? Attention<uint16_t>(op).run(rows) : Attention<float>(op).run(rows);
  return true;
}

}  // namespace hexagon
