// SPDX-License-Identifier: Apache-2.0
#include "oracle/exact/oracle.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/contract/contract.h"
#include "engine/plan/layer_spec.h"
#include "engine/plan/tensor_table.h"
#include "oracle/exact/references.h"

namespace plangate::oracle {
namespace {

using Rows = std::vector<Vector>;  // One for each token in hand.

constexpr std::size_t kTokensAtOnce = 256;  // Bounds memory; no result depends on it.

class Oracle final : public Forward {
 public:
  Oracle(const Pack& pack, ThreadPool& pool, RowReader float_rows)
      : pack_(pack),
        model_(pack.plan.model),
        specs_(layer_specs(model_)),
        pool_(pool),
        float_rows_(std::move(float_rows)) {}

  Prediction feed(std::span<const Token> tokens, Want want, Phase phase) override {
    check_tokens(tokens, model_.vocabulary, position_, model_.context);
    if (position_ == 0) start();
    logits_.clear();
    best_.clear();
    in_prompt_ = phase == Phase::kPrompt;
    for (std::size_t done = 0; done < tokens.size(); done += kTokensAtOnce) {
      const auto part = tokens.subspan(done, std::min(kTokensAtOnce, tokens.size() - done));
      places_.clear();
      while (places_.size() < part.size()) places_.push_back(position_++);
      const Rows x = layers(part);
      if (wants_every_row(want)) {
        head(x);
      } else if (want != Want::kNothing && done + part.size() == tokens.size()) {
        places_ = {position_ - 1};
        head({x.back()});
      }
    }
    return {wants_logits(want) ? Floats(logits_) : Floats(), best_};
  }

  [[nodiscard]] std::size_t position() const override { return position_; }
  void reset() override { position_ = 0; }
  void observe(Observer observer) override { observer_ = std::move(observer); }

  std::vector<StateArray> state() override {
    std::vector<StateArray> arrays;
    for (int layer = 0; position_ > 0 && layer < static_cast<int>(model_.layers.size()); ++layer) {
      const auto pair = specs_[layer].mixer == Mixer::kAttn
                            ? caches_[layer].arrays(layer, specs_[layer].window)
                            : deltas_[layer].arrays(specs_[layer].gdn, layer);
      arrays.insert(arrays.end(), pair.begin(), pair.end());
    }
    return arrays;
  }

  Vector draft(std::span<const Token> sequence, std::size_t drafts) {
    start();
    while (places_.size() < sequence.size() - drafts - 1) places_.push_back(places_.size());
    Rows hidden = norm(Role::kHead, kFinalNormName, layers(sequence.first(rows())));
    for (std::size_t step = 0; step <= drafts; ++step) {
      const Rows tokens = embed(sequence.subspan(places_.front() + 1, rows()));
      layer_ = static_cast<int>(model_.layers.size());
      Rows joined = norm(Role::kDraftIn, name(Slot::kDraftEmbeddingNorm), tokens);
      hidden = norm(Role::kDraftIn, name(Slot::kDraftHiddenNorm), hidden);
      for (std::size_t r = 0; r < rows(); ++r)
        joined[r].insert(joined[r].end(), hidden[r].begin(), hidden[r].end());
      const Rows x = layer(linear(Role::kDraftIn, name(Slot::kDraftJoin), joined));
      places_ = {places_.back()};
      hidden = norm(Role::kHead, name(Slot::kDraftNorm), {x.back()});
      const Vector row = linear(Role::kHead, head_name(model_), hidden).front();
      logits_.insert(logits_.end(), row.begin(), row.end());
      ++places_.front();
    }
    return logits_;
  }

 private:
  void start() {
    caches_.clear();
    deltas_.clear();
    for (const LayerSpec& each : specs_) {
      caches_.push_back({pack_.plan.policy.kv, each.attention.kv_heads, each.attention.head_dim});
      deltas_.emplace_back(each.gdn);
    }
  }

  Rows embed(std::span<const Token> tokens) {
    layer_ = kNoLayer;
    Rows x = each(Role::kEmbed, OpKind::kEmbed, "",
                  [&](std::size_t r) { return float_row(kEmbeddingName, tokens[r]); });
    if (model_.hadamard.embedding) {
      x = each(Role::kEmbed, OpKind::kHadamard, "", [&](std::size_t r) {
        return multiply(hadamard(x[r], model_.hadamard.block), signs(model_.hidden));
      });
    }
    x = scaled(Role::kEmbed, x, model_.embedding_gain);
    if (!model_.learned_positions) return x;
    const Floats table = tensor(kPositionsName).floats();
    return each(Role::kEmbed, OpKind::kAddPosition, "", [&](std::size_t r) {
      return add(x[r], table.subspan(places_[r] * model_.hidden, model_.hidden));
    });
  }

  Rows layers(std::span<const Token> tokens) {
    Rows x = embed(tokens);
    for (layer_ = 0; layer_ < static_cast<int>(model_.layers.size()); ++layer_) x = layer(x);
    return x;
  }

  Rows layer(const Rows& input) {
    const Rows x = spec().mixer == Mixer::kAttn ? residual(Role::kAttnOut, input, attention(input))
                                                : residual(Role::kGdnOut, input, delta_net(input));
    const bool sparse = spec().has_experts();
    const Rows y = norm(sparse ? Role::kRouter : Role::kFfnIn, name(Slot::kFeedForwardNorm), x);
    return sparse ? residual(Role::kExpertOut, x, experts(y))
                  : residual(Role::kFfnOut, x, feed_forward(y, std::nullopt));
  }

  Rows attention(const Rows& x) {
    const AttentionConfig& config = spec().attention;
    const std::size_t dim = config.head_dim;
    const Rows y = norm(Role::kAttnIn, name(Slot::kMixerNorm), x);
    Rows q = linear(Role::kAttnIn, name(Slot::kQuery), y);
    Rows k = linear(Role::kAttnIn, name(Slot::kKey), y);
    Rows v = linear(Role::kAttnIn, name(Slot::kValue), y);
    const auto half_of_each_head = [&](std::size_t half, std::string_view label) {
      return each(Role::kAttn, OpKind::kGather, label, [&](std::size_t r) {
        return gather(q[r], config.query_width(),
                      [&](std::size_t i) { return (i / dim * 2 + half) * dim + i % dim; });
      });
    };
    const Rows gate = config.output_gate ? half_of_each_head(1, "gates") : Rows();
    if (config.output_gate) q = half_of_each_head(0, "queries");
    if (config.qk_norm) {
      q = norm(Role::kAttn, name(Slot::kQueryNorm), q);
      k = norm(Role::kAttn, name(Slot::kKeyNorm), k);
    }
    const auto turned = [&](const Rows& heads, std::string_view label) {
      if (spec().rope.empty()) return heads;
      const Floats frequencies = tensor(spec().rope).floats();
      return each(Role::kAttn, OpKind::kRope, label, [&](std::size_t r) {
        return rope(heads[r], dim, places_[r], frequencies, config.rope_gain);
      });
    };
    q = turned(q, "queries");
    k = turned(k, "keys");
    q = scaled(Role::kAttn, q, config.query_gain);
    KvCache& cache = caches_[layer_];
    const auto rotate = [&](Rows& heads, std::string_view label) {
      std::size_t block = 1;
      while (dim % (2 * block) == 0) block *= 2;
      if (pack_.plan.policy.rotates_kv())
        heads = each(Role::kAttn, OpKind::kHadamard, label,
                     [&](std::size_t r) { return hadamard(heads[r], block); });
    };
    rotate(q, "queries");
    rotate(k, "keys");
    rotate(v, "values");
    for (std::size_t r = 0; r < rows(); ++r) cache.append(k[r], v[r]);
    Rows o = each(spec().attention_role(), OpKind::kAttnStep, "", [&](std::size_t r) {
      return attend(config, cache, places_[r] + 1, q[r], spec().window);
    });
    rotate(o, "output");
    if (config.output_gate)
      o = each(Role::kAttnOut, OpKind::kSigmoidGate, "",
               [&](std::size_t r) { return sigmoid_gate(gate[r], o[r]); });
    if (spec().style.inner_norms) o = norm(Role::kAttnOut, name(Slot::kMixerInnerNorm), o);
    o = linear(Role::kAttnOut, name(Slot::kAttentionOut), o);
    return spec().style.output_norms ? norm(Role::kAttnOut, name(Slot::kMixerOutNorm), o) : o;
  }

  Rows delta_net(const Rows& x) {
    const GdnConfig& config = spec().gdn;
    const Rows y = norm(Role::kGdnIn, name(Slot::kMixerNorm), x);
    const Rows u = linear(Role::kGdnIn, name(Slot::kDeltaIn), y);
    const Rows z = linear(Role::kGdnIn, name(Slot::kDeltaGate), y);
    const Rows a = linear(Role::kGdnIn, name(Slot::kDeltaDecay), y);
    const Rows b = linear(Role::kGdnIn, name(Slot::kDeltaBeta), y);
    const DeltaWeights weights{tensor(name(Slot::kDeltaConv)).floats(),
                               tensor(name(Slot::kDeltaDecayRate)).floats(),
                               tensor(name(Slot::kDeltaDecayBias)).floats()};
    Rows o;
    for (std::size_t r = 0; r < rows(); ++r)
      o.push_back(delta_step(config, weights, deltas_[layer_], u[r], a[r], b[r]));
    report(Role::kGdn, OpKind::kGdnStep, "", o);
    o = norm(Role::kGdnOut, name(Slot::kDeltaNorm), o);
    o = each(Role::kGdnOut, OpKind::kSiluGate, "",
             [&](std::size_t r) { return silu_gate(z[r], o[r]); });
    for (std::size_t r = 0; config.tiled_output && r < rows(); ++r) {
      const Vector grouped = o[r];
      const std::size_t dim = config.value_dim;
      for (std::size_t i = 0; i < grouped.size(); ++i)
        o[r][config.tiled_slot(i / dim) * dim + i % dim] = grouped[i];
    }
    if (config.tiled_output) report(Role::kGdnOut, OpKind::kGather, "", o);
    return linear(Role::kGdnOut, name(Slot::kDeltaOut), o);
  }

  Rows feed_forward(const Rows& y, std::optional<std::size_t> expert) {
    const Role in = expert ? Role::kExpertIn : Role::kFfnIn;
    const Role out = expert ? Role::kExpertOut : Role::kFfnOut;
    const LayerStyle& style = spec().style;
    const Rows gate = style.gated ? linear(in, spec().tensor(Slot::kGate, expert), y) : Rows();
    const Rows up = linear(in, spec().tensor(Slot::kUp, expert), y);
    Rows x = each(out, style.activation_op(), "", [&](std::size_t r) {
      return style.gated ? activate(style.activation, gate[r], up[r])
                         : activate(style.activation, up[r], {});
    });
    if (style.inner_norms) x = norm(out, name(Slot::kFeedForwardInnerNorm), x);
    x = linear(out, spec().tensor(Slot::kDown, expert), x);
    return style.output_norms ? norm(out, name(Slot::kFeedForwardOutNorm), x) : x;
  }

  // For each token: its experts' numbers, then their weights. A shared expert is the last.
  std::pair<Rows, Rows> choose_experts(const Rows& y) {
    const MoeConfig& moe = spec().moe;
    const Rows logits = linear(Role::kRouter, name(Slot::kRouter), y);
    const Rows shared =
        moe.shared_width == 0 ? Rows() : linear(Role::kRouter, name(Slot::kSharedExpertGate), y);
    Rows numbers(rows());
    Rows weights(rows());
    for (std::size_t r = 0; r < rows(); ++r) {
      std::vector<Choice> choices = route(logits[r], moe.active, moe.normalise);
      if (!shared.empty()) choices.push_back({moe.experts, sigmoid(shared[r][0])});
      for (const Choice& choice : choices) {
        numbers[r].push_back(static_cast<float>(choice.expert));
        weights[r].push_back(choice.weight);
      }
    }
    report(Role::kRouter, OpKind::kRoute, "experts", numbers);
    report(Role::kRouter, OpKind::kRoute, "weights", weights);
    return {numbers, weights};
  }

  Rows experts(const Rows& y) {
    const auto [numbers, weights] = choose_experts(y);
    const std::vector<std::size_t> all = places_;
    Rows sums(rows(), Vector(model_.hidden));
    for (std::size_t expert = 0; expert <= spec().moe.experts; ++expert) {
      places_.clear();
      Rows inputs;
      Vector shares;
      for (std::size_t r = 0; r < all.size(); ++r) {
        const auto found = std::ranges::find(numbers[r], static_cast<float>(expert));
        if (found == numbers[r].end()) continue;
        places_.push_back(all[r]);
        inputs.push_back(y[r]);
        shares.push_back(weights[r][found - numbers[r].begin()]);
      }
      unlabelled_ = "expert " + std::to_string(expert);
      if (expert < spec().moe.experts) report(Role::kExpertIn, OpKind::kGather, "", inputs);
      const Rows outputs = inputs.empty() ? Rows() : feed_forward(inputs, expert);
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        Vector& sum = sums[places_[i] - all.front()];
        sum = mix(sum, shares[i], outputs[i]);
      }
    }
    places_ = all;
    unlabelled_.clear();
    report(Role::kExpertOut, OpKind::kMix, "", sums);
    return sums;
  }

  void head(const Rows& x) {
    layer_ = kNoLayer;
    for (const Vector& row :
         linear(Role::kHead, head_name(model_), norm(Role::kHead, kFinalNormName, x))) {
      logits_.insert(logits_.end(), row.begin(), row.end());
      best_.push_back(argmax(row));
    }
  }

  Rows linear(Role role, std::string_view weight, Rows x) {
    const MatrixView matrix = tensor(weight);
    const bool rotated = model_.hadamard.folded.contains(weight);
    if (rotated) {
      x = each(role, OpKind::kHadamard, "", [&](std::size_t r) {
        return hadamard(multiply(x[r], signs(x[r].size())), model_.hadamard.block);
      });
    }
    const bool quantised = is_quantised(matrix.layout.format.kind) && !float_rows_;
    std::vector<Activations> codes(rows());
    if (quantised) {
      const InputFormat& format = stored(weight).info.input;
      std::string label = rotated ? "rotated" : "";
      if (!format.is_default())
        label += describe(format) + (unlabelled_.empty() ? "" : " " + unlabelled_);
      each(role, OpKind::kQuantize, label, [&](std::size_t r) {
        codes[r] = quantize_as(x[r], format);
        Vector rounded(x[r].size());
        for (std::size_t k = 0; k < rounded.size(); ++k) {
          rounded[k] = static_cast<float>(codes[r].codes[k] *
                                          codes[r].multipliers[k / contract::kActivationGroup]) *
                       codes[r].scale;
        }
        return rounded;
      });
    }
    Rows y(rows(), Vector(matrix.layout.rows));
    pool_.for_each(matrix.layout.panels(), [&](std::size_t panel, std::size_t /*thread*/) {
      const std::size_t first = panel * kPanelRows;
      std::vector<WeightRow> weights;
      for (std::size_t n = first; n < std::min(first + kPanelRows, matrix.layout.rows); ++n) {
        if (quantised) {
          weights.push_back(read_codes(matrix, n));
          continue;
        }
        const Vector floats = float_row(weight, n);
        for (std::size_t r = 0; r < rows(); ++r) y[r][n] = chain(x[r], floats.data());
      }
      for (std::size_t r = 0; r < rows(); ++r) {
        for (std::size_t i = 0; i < weights.size(); ++i)
          y[r][first + i] = product(weights[i], codes[r]);
      }
    });
    report(role,
           role == Role::kHead ? OpKind::kLmHead
           : quantised         ? OpKind::kGemv
                               : OpKind::kFloatGemv,
           weight, y);
    const std::string bias = bias_name(weight);
    if (pack_.container->find(bias) == nullptr) return y;
    return each(role, OpKind::kAdd, bias,
                [&](std::size_t r) { return add(y[r], tensor(bias).floats()); });
  }

  Rows norm(Role role, std::string_view weight, const Rows& x) {
    return each(role, model_.style.norm_op(), weight, [&](std::size_t r) {
      const Floats gains = tensor(weight).floats();
      return model_.style.layer_norm
                 ? layer_norm(x[r], gains, tensor(bias_name(weight)).floats(), model_.norm_epsilon)
                 : rms_norm(x[r], gains, model_.norm_epsilon);
    });
  }

  Rows scaled(Role role, const Rows& x, float gain) {
    return gain == 1
               ? x
               : each(role, OpKind::kScale, "", [&](std::size_t r) { return scale(x[r], gain); });
  }

  Rows residual(Role role, const Rows& x, const Rows& update) {
    return each(role, OpKind::kAdd, "residual",
                [&](std::size_t r) { return add(x[r], update[r]); });
  }

  // One op: row(r) for each token in hand.
  Rows each(Role role, OpKind op, std::string_view label,
            const std::function<Vector(std::size_t)>& row) {
    Rows result(rows());
    pool_.for_each(rows(), [&](std::size_t r, std::size_t /*thread*/) { result[r] = row(r); });
    report(role, op, label, result);
    return result;
  }

  void report(Role role, OpKind op, std::string_view label, const Rows& result) const {
    for (std::size_t r = 0; observer_ && r < result.size(); ++r)
      observer_({layer_, role, op, label.empty() ? unlabelled_ : label, places_[r],
                 result[r].size(), result[r]});
  }

  [[nodiscard]] Vector float_row(std::string_view matrix, std::size_t row) const {
    if (!float_rows_) return read_floats(tensor(matrix), row);
    Vector values(tensor(matrix).layout.cols);
    float_rows_(matrix, row, values);
    return values;
  }
  [[nodiscard]] Floats signs(std::size_t width) const { return tensor(signs_name(width)).floats(); }
  [[nodiscard]] std::size_t rows() const { return places_.size(); }
  [[nodiscard]] const LayerSpec& spec() const { return specs_.at(layer_); }
  [[nodiscard]] std::string name(Slot slot) const { return spec().tensor(slot); }
  [[nodiscard]] const StoredTensor& stored(std::string_view full_name) const {
    const StoredTensor* twin = in_prompt_ ? pack_.container->find(twin_name(full_name)) : nullptr;
    return twin != nullptr ? *twin : pack_.container->at(full_name);
  }
  [[nodiscard]] MatrixView tensor(std::string_view full_name) const {
    return stored(full_name).view();
  }

  const Pack& pack_;
  const ModelConfig& model_;
  std::vector<LayerSpec> specs_;
  ThreadPool& pool_;
  RowReader float_rows_;
  Observer observer_;
  std::size_t position_ = 0;
  std::vector<KvCache> caches_;
  std::vector<DeltaState> deltas_;
  Vector logits_;
  std::vector<Token> best_;

  bool in_prompt_ = false;
  int layer_ = kNoLayer;
  std::vector<std::size_t> places_;  // The position of each token in hand.
  std::string unlabelled_;           // Traced in place of an empty label.
};

}  // namespace

std::unique_ptr<Forward> open(const Pack& pack, ThreadPool& pool) {
  return open_in_floats(pack, pool, nullptr);
}

std::vector<float> draft_logits(const Pack& pack, ThreadPool& pool, std::span<const Token> sequence,
                                std::size_t drafts) {
  return Oracle(pack, pool, nullptr).draft(sequence, drafts);
}

std::unique_ptr<Forward> open_in_floats(const Pack& pack, ThreadPool& pool, RowReader rows) {
  return std::make_unique<Oracle>(pack, pool, std::move(rows));
}

}  // namespace plangate::oracle
