// SPDX-License-Identifier: Apache-2.0
// gdn_step, on the scalar float unit.
#include "targets/hexagon/device/kernels.h"
#include "targets/hexagon/device/scalar_math.h"

namespace hexagon {
namespace {

Arena working_memory;

const float* floats_of(pg_handle tensor) {
  return reinterpret_cast<const float*>(object_of(tensor).data);
}

void normalise(float* x, size_t count, float gain) {
  const float factor = divide(gain, square_root(lane_sum(x, x, count) + 1e-6F));
  for (size_t i = 0; i < count; ++i) x[i] *= factor;
}

class DeltaNet {
 public:
  explicit DeltaNet(const pg_gdn& op)
      : op_(op),
        key_width_(op.key_heads * op.key_dim),
        channels_(2 * key_width_ + op.value_heads * op.value_dim),
        matrix_floats_(op.value_heads * op.key_dim * op.value_dim),
        state_bytes_((matrix_floats_ + (op.taps - 1) * channels_) * sizeof(float)) {}

  // A commit works in place. Anything else works on a copy, which each new branch starts afresh.
  bool run(size_t rows) {
    const pg_sequence& sequence = op_.sequence;
    mixed_ = reinterpret_cast<float*>(working_memory.reserve(
        channels_ * sizeof(float) + (sequence.commit != 0 ? 0 : state_bytes_)));
    if (mixed_ == nullptr) return false;
    auto* committed = reinterpret_cast<float*>(object_of(sequence.buffer).data + sequence.offset);
    state_ = sequence.commit != 0 ? committed : mixed_ + channels_;
    for (int32_t row = 0; row < static_cast<int32_t>(rows); ++row) {
      if (row == 0 || sequence.parents[row] != row - 1) {
        if (sequence.past == 0) memset(state_, 0, state_bytes_);
        if (sequence.past != 0 && state_ != committed) memcpy(state_, committed, state_bytes_);
        advance_to(sequence.parents[row]);
      }
      advance(row);
    }
    return true;
  }

 private:
  void advance_to(int32_t last) {
    int32_t path[kMaxRows];
    size_t depth = 0;
    for (int32_t at = last; at >= 0; at = op_.sequence.parents[at]) path[depth++] = at;
    while (depth > 0) advance(path[--depth]);
  }

  void convolve(const float* inputs) {
    const float* taps = floats_of(op_.conv);
    float* history = state_ + matrix_floats_;
    const size_t newest = (op_.taps - 1) * channels_;
    for (size_t c = 0; c < channels_; ++c) {
      float sum = 0;
      for (size_t at = c; at < newest; at += channels_) {
        sum = fused(taps[at], history[at], sum);
        history[at] = at + channels_ < newest ? history[at + channels_] : inputs[c];
      }
      sum = fused(taps[newest + c], inputs[c], sum);
      mixed_[c] = divide(sum, 1 + exponential(-sum));
    }
  }

  void advance(size_t row) {
    convolve(op_.inputs + row * channels_);
    const float query_gain = divide(1, square_root(static_cast<float>(op_.key_dim)));
    for (size_t at = 0; at < 2 * key_width_; at += op_.key_dim)
      normalise(mixed_ + at, op_.key_dim, at < key_width_ ? query_gain : 1);
    const size_t readers = op_.value_heads / op_.key_heads;
    for (size_t head = 0; head < op_.value_heads; ++head) update_head(row, head, head / readers);
  }

  void update_head(size_t row, size_t head, size_t key_head) {
    const size_t key_dim = op_.key_dim;
    const size_t value_dim = op_.value_dim;
    const float* __restrict query = mixed_ + key_head * key_dim;
    const float* __restrict key = query + key_width_;
    const float* value = mixed_ + 2 * key_width_ + head * value_dim;
    const size_t gate = row * op_.value_heads + head;
    const float alpha = exponential(floats_of(op_.decay_rate)[head] *
                                    softplus(op_.decay_in[gate] + floats_of(op_.decay_bias)[head]));
    const float beta = divide(1, 1 + exponential(-op_.beta_in[gate]));
    for (size_t j = 0; j < value_dim; ++j) {
      float* __restrict column = state_ + head * key_dim * value_dim + j;
      float recalled = 0;
      for (size_t i = 0; i < key_dim; ++i)
        recalled = fused(key[i], column[i * value_dim], recalled);
      const float delta = (value[j] - alpha * recalled) * beta;
      float answer = 0;
      for (size_t i = 0; i < key_dim; ++i) {
        const float updated = fused(key[i], delta, alpha * column[i * value_dim]);
        column[i * value_dim] = updated;
        answer = fused(query[i], updated, answer);
      }
      if (op_.out != nullptr) op_.out[gate * value_dim + j] = answer;
    }
  }

  const pg_gdn& op_;
  size_t key_width_;
  size_t channels_;
  size_t matrix_floats_;
  size_t state_bytes_;
  float* mixed_ = nullptr;
  float* state_ = nullptr;
};

}  // namespace

bool gdn_step(const pg_gdn& op, size_t rows) { return DeltaNet(op).run(rows); }

}  // namespace hexagon
