// SPDX-License-Identifier: Apache-2.0
#include "oracle/torch/layers.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/plan/tensor_table.h"

namespace plangate::oracle {
namespace {

constexpr Size kWeightsAtOnce = 1 << 21;

Tensor unit_length(const Tensor& x) { return x / (x.square().sum(-1, true) + 1e-6).sqrt(); }

Tensor activated(Nonlinearity kind, const Tensor& x) {
  if (kind == Nonlinearity::kSilu) return at::silu(x);
  if (kind == Nonlinearity::kGelu) return at::gelu(x);
  if (kind == Nonlinearity::kGeluTanh) return at::gelu(x, "tanh");
  return kind == Nonlinearity::kRelu ? x.relu() : x.relu().square();
}

}  // namespace

Tensor read_rows(const SourceTensor& stored, Size first, Size count) {
  Tensor values = at::empty({count, of(stored.cols())}, at::kFloat);
  float* data = values.data_ptr<float>();
  for (Size row = 0; row < count; ++row)
    stored.read_floats(first + row, {data + row * stored.cols(), stored.cols()});
  return values;
}

Layers::Layers(const Source& source, at::ScalarType type)
    : source_(source),
      config_(source.config),
      type_(type),
      hadamard_(at::ones({1, 1}, at::kDouble)) {
  const Tensor pair = at::tensor({1.0, 1.0, 1.0, -1.0}, at::kDouble).view({2, 2}) / std::sqrt(2.0);
  while (hadamard_.size(0) < of(config_.hadamard.block)) hadamard_ = at::kron(pair, hadamard_);
  hadamard_ = hadamard_.to(type);
}

Tensor Layers::embed(std::span<const Token> tokens) const {
  std::vector<Tensor> rows;
  rows.reserve(tokens.size());
  for (const Token token : tokens) rows.push_back(read_rows(tensor(kEmbeddingName), token, 1));
  Tensor x = at::cat(rows).to(type_);
  if (config_.hadamard.embedding) x = transform(x) * whole(signs_name(config_.hidden));
  x = x * config_.embedding_gain;
  return config_.learned_positions ? x + read_rows(tensor(kPositionsName), 0, x.size(0)) : x;
}

Tensor Layers::layer(std::size_t index, const Tensor& x, std::vector<Size> lengths) {
  layer_ = layer_specs(config_).at(index);
  lengths_ = std::move(lengths);
  const Tensor y = norm(x, layer_.tensor(Slot::kMixerNorm));
  const Tensor mixed = x + (layer_.mixer == Mixer::kAttn ? attention(y) : delta_net(y));
  const Tensor z = norm(mixed, layer_.tensor(Slot::kFeedForwardNorm));
  return mixed + (layer_.has_experts() ? experts(z) : feed_forward(z, {}));
}

Tensor Layers::head(const Tensor& x) const {
  return linear(norm(x, kFinalNormName), head_name(config_));
}

Tensor Layers::attention(const Tensor& y) const {
  const AttentionConfig& a = layer_.attention;
  const Size dim = of(a.head_dim);
  const Tensor both = linear(y, layer_.tensor(Slot::kQuery)).view({y.size(0), of(a.heads), -1});
  Tensor q = both.narrow(2, 0, dim);
  Tensor k = linear(y, layer_.tensor(Slot::kKey)).view({y.size(0), -1, dim});
  Tensor v = linear(y, layer_.tensor(Slot::kValue)).view({y.size(0), -1, dim});
  if (a.qk_norm) {
    q = norm(q, layer_.tensor(Slot::kQueryNorm));
    k = norm(k, layer_.tensor(Slot::kKeyNorm));
  }
  k = k.repeat_interleave(of(a.heads / a.kv_heads), 1);
  v = v.repeat_interleave(of(a.heads / a.kv_heads), 1);
  Tensor mixed = by_sequence([&](Size first, Size length) {
    const auto heads = [&](const Tensor& x) { return x.narrow(0, first, length).transpose(0, 1); };
    const Tensor scores =
        rope(heads(q)).matmul(rope(heads(k)).transpose(1, 2)) / (std::sqrt(dim) / a.query_gain);
    const Tensor all = at::ones({length, length}, at::kBool);
    const Tensor unseen =
        layer_.window == 0 ? all.triu(1) : all.triu(1).logical_or(all.tril(-of(layer_.window)));
    return scores.masked_fill(unseen, -INFINITY).softmax(-1).matmul(heads(v)).transpose(0, 1);
  });
  if (a.output_gate) mixed = mixed * both.narrow(2, dim, dim).sigmoid();
  mixed = mixed.flatten(1);
  if (layer_.style.inner_norms) mixed = norm(mixed, layer_.tensor(Slot::kMixerInnerNorm));
  mixed = linear(mixed, layer_.tensor(Slot::kAttentionOut));
  return layer_.style.output_norms ? norm(mixed, layer_.tensor(Slot::kMixerOutNorm)) : mixed;
}

// x is [heads][positions][head_dim].
Tensor Layers::rope(const Tensor& x) const {
  if (layer_.rope.empty()) return x;
  const Size pairs = of(layer_.attention.rotary_dims / 2);
  // Models are trained with angles that are rounded to float32.
  const Tensor angles = (at::arange(x.size(1), at::kDouble).unsqueeze(1) * whole(layer_.rope))
                            .to(at::kFloat)
                            .to(at::kDouble);
  const Tensor cos = (angles.cos() * layer_.attention.rope_gain).to(type_);
  const Tensor sin = (angles.sin() * layer_.attention.rope_gain).to(type_);
  const Tensor u = x.narrow(2, 0, pairs);
  const Tensor v = x.narrow(2, pairs, pairs);
  return at::cat({u * cos - v * sin, v * cos + u * sin, x.slice(2, 2 * pairs)}, 2);
}

Tensor Layers::delta_net(const Tensor& y) const {
  const GdnConfig& g = layer_.gdn;
  const Tensor inputs = linear(y, layer_.tensor(Slot::kDeltaIn));
  const Tensor taps = whole(layer_.tensor(Slot::kDeltaConv));
  const Tensor convolved = at::silu(by_sequence([&](Size first, Size length) {
    const Tensor padded =
        at::constant_pad_nd(inputs.narrow(0, first, length), {0, 0, taps.size(0) - 1, 0});
    return (padded.unfold(0, taps.size(0), 1) * taps.t()).sum(-1);
  }));
  const Size key_width = of(g.key_heads * g.key_dim);
  const auto key_heads = [&](Size first) {
    return unit_length(
               convolved.narrow(1, first, key_width).reshape({y.size(0), -1, of(g.key_dim)}))
        .repeat_interleave(of(g.value_heads / g.key_heads), 1);
  };
  const Tensor q = key_heads(0) / std::sqrt(g.key_dim);
  const Tensor k = key_heads(key_width);
  const Tensor v = convolved.slice(1, 2 * key_width).reshape({y.size(0), -1, of(g.value_dim)});
  const Tensor beta = linear(y, layer_.tensor(Slot::kDeltaBeta)).sigmoid();
  const Tensor steps = at::softplus(
      linear(y, layer_.tensor(Slot::kDeltaDecay)) + whole(layer_.tensor(Slot::kDeltaDecayBias)), 1,
      700);
  const Tensor alpha = (whole(layer_.tensor(Slot::kDeltaDecayRate)) * steps).exp();

  Tensor out = by_sequence([&](Size first, Size length) {
    Tensor state = at::zeros({of(g.value_heads), of(g.key_dim), of(g.value_dim)}, type_);
    std::vector<Tensor> read;
    for (Size t = first; t < first + length; ++t) {
      state = state * alpha[t].view({-1, 1, 1});
      const Tensor error = v[t].unsqueeze(1) - k[t].unsqueeze(1).bmm(state);
      state = state + k[t].unsqueeze(2) * error * beta[t].view({-1, 1, 1});
      read.push_back(q[t].unsqueeze(1).bmm(state).squeeze(1));
    }
    return at::stack(read);
  });
  out = norm(out, layer_.tensor(Slot::kDeltaNorm)) *
        at::silu(linear(y, layer_.tensor(Slot::kDeltaGate))).view(out.sizes());
  if (g.tiled_output)
    out = out.view({y.size(0), of(g.key_heads), -1, of(g.value_dim)}).transpose(1, 2);
  return linear(out.flatten(1), layer_.tensor(Slot::kDeltaOut));
}

Tensor Layers::feed_forward(const Tensor& y, std::optional<std::size_t> expert) const {
  const LayerStyle& style = layer_.style;
  Tensor x = activated(style.activation,
                       linear(y, layer_.tensor(style.gated ? Slot::kGate : Slot::kUp, expert)));
  if (style.gated) x = x * linear(y, layer_.tensor(Slot::kUp, expert));
  if (style.inner_norms) x = norm(x, layer_.tensor(Slot::kFeedForwardInnerNorm));
  x = linear(x, layer_.tensor(Slot::kDown, expert));
  return style.output_norms ? norm(x, layer_.tensor(Slot::kFeedForwardOutNorm)) : x;
}

Tensor Layers::experts(const Tensor& y) const {
  const MoeConfig& moe = layer_.moe;
  const auto kept = linear(y, layer_.tensor(Slot::kRouter)).softmax(-1).topk(of(moe.active));
  const Tensor& top = std::get<0>(kept);
  const Tensor weights = moe.normalise ? top / top.sum(-1, true) : top;
  Tensor sum = at::zeros_like(y);
  for (std::size_t expert = 0; expert < moe.experts; ++expert) {
    const Tensor chose = std::get<1>(kept) == of(expert);
    const Tensor users = chose.any(1).nonzero().flatten();
    if (users.numel() == 0) continue;
    sum.index_add_(
        0, users,
        feed_forward(y.index_select(0, users), expert) * weights.masked_select(chose).unsqueeze(1));
  }
  if (moe.shared_width == 0) return sum;
  return sum +
         linear(y, layer_.tensor(Slot::kSharedExpertGate)).sigmoid() * feed_forward(y, moe.experts);
}

Tensor Layers::transform(const Tensor& x) const {
  return x.reshape({-1, hadamard_.size(0)}).mm(hadamard_).view(x.sizes());
}

Tensor Layers::norm(const Tensor& x, std::string_view weight) const {
  const bool centred = config_.style.layer_norm;
  const Tensor z = centred ? x - x.mean(-1, true) : x;
  const Tensor y =
      z * (z.square().mean(-1, true) + config_.norm_epsilon).rsqrt() * whole(weight)[0];
  return centred ? y + whole(bias_name(weight))[0] : y;
}

// Joins part(first token, tokens) over the sequences.
Tensor Layers::by_sequence(const std::function<Tensor(Size, Size)>& part) const {
  std::vector<Tensor> parts;
  Size first = 0;
  for (const Size length : lengths_) {
    parts.push_back(part(first, length));
    first += length;
  }
  return at::cat(parts);
}

Tensor Layers::linear(Tensor x, std::string_view weight) const {
  if (config_.hadamard.folded.contains(weight)) x = transform(x * whole(signs_name(x.size(1))));
  const Tensor y = product(x, weight);
  return source_.tensors.contains(bias_name(weight)) ? y + whole(bias_name(weight)) : y;
}

Tensor Layers::product(const Tensor& x, std::string_view weight) const {
  const Size outputs = of(tensor(weight).rows());
  const Size step = std::max<Size>(kWeightsAtOnce / x.size(1), 1);
  Tensor y = at::empty({x.size(0), outputs}, type_);
  for (Size first = 0; first < outputs; first += step) {
    const Size count = std::min(step, outputs - first);
    y.narrow(1, first, count).copy_(x.mm(read_rows(tensor(weight), first, count).to(type_).t()));
  }
  return y;
}

Tensor Layers::whole(std::string_view weight) const {
  return read_rows(tensor(weight), 0, of(tensor(weight).rows())).to(type_);
}

const SourceTensor& Layers::tensor(std::string_view weight) const {
  return source_.tensors.at(std::string(weight));
}

}  // namespace plangate::oracle
