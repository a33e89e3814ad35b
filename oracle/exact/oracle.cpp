// SPDX-License-Identifier: Apache-2.0
#include "oracle/exact/oracle.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/core/contract.h"
#include "engine/plan/tensor_table.h"
#include "oracle/exact/matrix.h"
#include "oracle/exact/steps.h"

namespace plangate::oracle {
namespace {

using Rows = std::vector<Vector>;  // One for each token in hand.

constexpr std::size_t kTokensAtOnce = 256;  // Bounds memory; no result depends on it.

class Oracle final : public Forward {
 public:
  Oracle(const Pack& pack, ThreadPool& pool) : pack_(pack), model_(pack.plan.model), pool_(pool) {}

  Prediction feed(std::span<const Token> tokens, Want want) override {
    check_tokens(tokens, model_.vocabulary, position_, model_.context);
    if (position_ == 0) {
      caches_.assign(model_.layers.size(),
                     KvCache{pack_.plan.policy.kv, model_.attention.kv_width()});
      deltas_.assign(model_.layers.size(), DeltaState(model_.gdn));
    }
    logits_.clear();
    best_.clear();
    for (std::size_t done = 0; done < tokens.size(); done += kTokensAtOnce) {
      const auto part = tokens.subspan(done, std::min(kTokensAtOnce, tokens.size() - done));
      first_ = position_;
      position_ += part.size();
      const Rows x = layers(part);
      if (want == Want::kAllLogits) {
        head(x);
      } else if (want != Want::kNothing && done + part.size() == tokens.size()) {
        first_ = position_ - 1;
        head({x.back()});
      }
    }
    return {want == Want::kLastBest ? Floats() : Floats(logits_), best_};
  }

  [[nodiscard]] std::size_t position() const override { return position_; }
  void reset() override { position_ = 0; }
  void observe(Observer observer) override { observer_ = std::move(observer); }

  std::vector<StateArray> state() override {
    std::vector<StateArray> arrays;
    for (int layer = 0; position_ > 0 && layer < static_cast<int>(model_.layers.size()); ++layer) {
      const auto pair = model_.layers[layer] == Mixer::kAttn
                            ? caches_[layer].arrays(layer)
                            : deltas_[layer].arrays(model_.gdn, layer);
      arrays.insert(arrays.end(), pair.begin(), pair.end());
    }
    return arrays;
  }

 private:
  Rows layers(std::span<const Token> tokens) {
    layer_ = kNoLayer;
    rows_ = tokens.size();
    Rows x = each(Role::kEmbed, OpKind::kEmbed, "",
                  [&](std::size_t r) { return read_floats(tensor(kEmbeddingName), tokens[r]); });
    for (layer_ = 0; layer_ < static_cast<int>(model_.layers.size()); ++layer_) {
      x = model_.layers[layer_] == Mixer::kAttn ? residual(Role::kAttnOut, x, attention(x))
                                                : residual(Role::kGdnOut, x, delta_net(x));
      x = residual(Role::kFfnOut, x, feed_forward(x));
    }
    return x;
  }

  Rows attention(const Rows& x) {
    const AttentionConfig& config = model_.attention;
    const std::size_t dim = config.head_dim;
    const Rows y = norm(Role::kAttnIn, name("input_layernorm.weight"), x);
    Rows q = linear(Role::kAttnIn, name("self_attn.q_proj.weight"), y);
    Rows k = linear(Role::kAttnIn, name("self_attn.k_proj.weight"), y);
    const Rows v = linear(Role::kAttnIn, name("self_attn.v_proj.weight"), y);
    Rows gate(rows_);
    for (std::size_t r = 0; config.output_gate && r < rows_; ++r) {
      const Vector both = std::exchange(q[r], {});
      for (std::size_t i = 0; i < both.size(); ++i)
        (i / dim % 2 == 0 ? q[r] : gate[r]).push_back(both[i]);
    }
    if (config.qk_norm) {
      q = norm(Role::kAttn, name("self_attn.q_norm.weight"), q);
      k = norm(Role::kAttn, name("self_attn.k_norm.weight"), k);
    }
    const Floats frequencies = tensor(kRopeName).floats();
    q = each(Role::kAttn, OpKind::kRope, "queries", [&](std::size_t r) {
      return rope(q[r], dim, first_ + r, frequencies, config.rope_gain);
    });
    k = each(Role::kAttn, OpKind::kRope, "keys", [&](std::size_t r) {
      return rope(k[r], dim, first_ + r, frequencies, config.rope_gain);
    });
    KvCache& cache = caches_[layer_];
    for (std::size_t r = 0; r < rows_; ++r) cache.append(k[r], v[r]);
    Rows o = each(Role::kAttn, OpKind::kAttnStep, "",
                  [&](std::size_t r) { return attend(config, cache, first_ + r + 1, q[r]); });
    if (config.output_gate)
      o = each(Role::kAttnOut, OpKind::kSigmoidGate, "",
               [&](std::size_t r) { return sigmoid_gate(gate[r], o[r]); });
    return linear(Role::kAttnOut, name("self_attn.o_proj.weight"), o);
  }

  Rows delta_net(const Rows& x) {
    const GdnConfig& config = model_.gdn;
    const Rows y = norm(Role::kGdnIn, name("input_layernorm.weight"), x);
    const Rows u = linear(Role::kGdnIn, name("linear_attn.in_proj_qkv.weight"), y);
    const Rows z = linear(Role::kGdnIn, name("linear_attn.in_proj_z.weight"), y);
    const Rows a = linear(Role::kGdnIn, name("linear_attn.in_proj_a.weight"), y);
    const Rows b = linear(Role::kGdnIn, name("linear_attn.in_proj_b.weight"), y);
    const DeltaWeights weights{tensor(name("linear_attn.conv1d.taps")).floats(),
                               tensor(name("linear_attn.a")).floats(),
                               tensor(name("linear_attn.dt_bias")).floats()};
    Rows o;
    for (std::size_t r = 0; r < rows_; ++r)
      o.push_back(delta_step(config, weights, deltas_[layer_], u[r], a[r], b[r]));
    report(Role::kGdn, OpKind::kGdnStep, "", o);
    o = norm(Role::kGdnOut, name("linear_attn.norm.weight"), o);
    o = each(Role::kGdnOut, OpKind::kSiluGate, "",
             [&](std::size_t r) { return silu_gate(z[r], o[r]); });
    for (std::size_t r = 0; config.tiled_output && r < rows_; ++r) {
      const Vector grouped = o[r];
      const std::size_t dim = config.value_dim;
      for (std::size_t i = 0; i < grouped.size(); ++i)
        o[r][config.tiled_slot(i / dim) * dim + i % dim] = grouped[i];
    }
    return linear(Role::kGdnOut, name("linear_attn.out_proj.weight"), o);
  }

  Rows feed_forward(const Rows& x) {
    const Rows y = norm(Role::kFfnIn, name("post_attention_layernorm.weight"), x);
    const Rows gate = linear(Role::kFfnIn, name("mlp.gate_proj.weight"), y);
    const Rows up = linear(Role::kFfnIn, name("mlp.up_proj.weight"), y);
    const Rows inner = each(Role::kFfnOut, OpKind::kSiluGate, "",
                            [&](std::size_t r) { return silu_gate(gate[r], up[r]); });
    return linear(Role::kFfnOut, name("mlp.down_proj.weight"), inner);
  }

  void head(const Rows& x) {
    layer_ = kNoLayer;
    rows_ = x.size();
    for (const Vector& row :
         linear(Role::kHead, head_name(model_), norm(Role::kHead, kFinalNormName, x))) {
      logits_.insert(logits_.end(), row.begin(), row.end());
      best_.push_back(argmax(row));
    }
  }

  Rows linear(Role role, std::string_view weight, const Rows& x) {
    const MatrixView matrix = tensor(weight);
    const bool quantised = is_quantised(matrix.layout.format.kind);
    std::vector<Activations> codes(rows_);
    if (quantised) {
      each(role, OpKind::kQuantize, "", [&](std::size_t r) {
        codes[r] = quantize(x[r]);
        Vector rounded(x[r].size());
        for (std::size_t k = 0; k < rounded.size(); ++k) {
          rounded[k] = static_cast<float>(codes[r].codes[k] *
                                          codes[r].multipliers[k / contract::kActivationGroup]) *
                       codes[r].scale;
        }
        return rounded;
      });
    }
    Rows y(rows_, Vector(matrix.layout.rows));
    pool_.for_each(matrix.layout.rows, [&](std::size_t n, std::size_t /*thread*/) {
      if (quantised) {
        const WeightRow weights = read_codes(matrix, n);
        for (std::size_t r = 0; r < rows_; ++r) y[r][n] = product(weights, codes[r]);
      } else {
        const Vector weights = read_floats(matrix, n);
        for (std::size_t r = 0; r < rows_; ++r) y[r][n] = chain(x[r], weights.data());
      }
    });
    report(role,
           role == Role::kHead ? OpKind::kLmHead
           : quantised         ? OpKind::kGemv
                               : OpKind::kFloatGemv,
           weight, y);
    const StoredTensor* bias = pack_.container->find(bias_name(weight));
    if (bias == nullptr) return y;
    return each(role, OpKind::kAdd, bias->info.name,
                [&](std::size_t r) { return add(y[r], bias->view().floats()); });
  }

  Rows norm(Role role, std::string_view weight, const Rows& x) {
    return each(role, OpKind::kRmsNorm, weight, [&](std::size_t r) {
      return rms_norm(x[r], tensor(weight).floats(), model_.norm_epsilon);
    });
  }

  Rows residual(Role role, const Rows& x, const Rows& update) {
    return each(role, OpKind::kAdd, "residual",
                [&](std::size_t r) { return add(x[r], update[r]); });
  }

  // One op: row(r) for each token in hand.
  Rows each(Role role, OpKind op, std::string_view label,
            const std::function<Vector(std::size_t)>& row) {
    Rows result(rows_);
    pool_.for_each(rows_, [&](std::size_t r, std::size_t /*thread*/) { result[r] = row(r); });
    report(role, op, label, result);
    return result;
  }

  void report(Role role, OpKind op, std::string_view label, const Rows& result) const {
    for (std::size_t r = 0; observer_ && r < result.size(); ++r)
      observer_({layer_, role, op, label, first_ + r, result[r].size(), result[r]});
  }

  [[nodiscard]] std::string name(std::string_view suffix) const {
    return layer_tensor(layer_, suffix);
  }
  [[nodiscard]] MatrixView tensor(std::string_view full_name) const {
    return pack_.container->at(full_name).view();
  }

  const Pack& pack_;
  const ModelConfig& model_;
  ThreadPool& pool_;
  Observer observer_;
  std::size_t position_ = 0;
  std::vector<KvCache> caches_;
  std::vector<DeltaState> deltas_;
  Vector logits_;
  std::vector<Token> best_;

  int layer_ = kNoLayer;
  std::size_t first_ = 0;  // The position of the first token in hand.
  std::size_t rows_ = 0;
};

}  // namespace

std::unique_ptr<Forward> open(const Pack& pack, ThreadPool& pool) {
  return std::make_unique<Oracle>(pack, pool);
}

}  // namespace plangate::oracle
