// SPDX-License-Identifier: Apache-2.0
#include "engine/plan/tensor_table.h"

#include <fmt/core.h>

#include <optional>
#include <set>
#include <utility>

#include "engine/container/container.h"

namespace plangate {
namespace {

bool is_in_draft_head(const ModelConfig& config, std::string_view name) {
  return config.draft_head && name.starts_with(layer_tensor(config.layers.size(), ""));
}

class LayerRows {
 public:
  LayerRows(std::vector<TensorSpec>& table, const LayerSpec& layer, std::size_t hidden)
      : table_(table), layer_(layer), hidden_(hidden) {}

  void fill() {
    if (layer_.in_draft_head) {
      add(Slot::kDraftEmbeddingNorm, {hidden_}, Role::kDraftIn);
      add(Slot::kDraftHiddenNorm, {hidden_}, Role::kDraftIn);
      projection(Slot::kDraftJoin, hidden_, 2 * hidden_, Role::kDraftIn);
    }
    layer_.mixer == Mixer::kAttn ? attention(layer_.attention) : gdn(layer_.gdn);
    norm(Slot::kFeedForwardNorm, hidden_, layer_.has_experts() ? Role::kRouter : Role::kFfnIn);
    layer_.has_experts() ? experts(layer_.moe) : network(layer_.ffn, Role::kFfnIn, Role::kFfnOut);
    if (layer_.in_draft_head) add(Slot::kDraftNorm, {hidden_}, Role::kHead);
  }

 private:
  void add(Slot slot, std::vector<std::size_t> shape, Role role, Use use = Use::kParameter,
           bool bias = false) {
    const std::string name = layer_.tensor(slot, expert_);
    table_.push_back({bias ? bias_name(name) : name, std::move(shape), use, layer_.index, role,
                      slot, bias, expert_, expert_ && *expert_ < layer_.moe.experts,
                      layer_.in_draft_head});
  }
  void projection(Slot slot, std::size_t rows, std::size_t cols, Role role, bool bias = false) {
    add(slot, {rows, cols}, role, Use::kProjection);
    if (bias) add(slot, {rows}, role, Use::kParameter, true);
  }
  void norm(Slot slot, std::size_t width, Role role) {
    add(slot, {width}, role);
    if (layer_.style.layer_norm) add(slot, {width}, role, Use::kParameter, true);
  }
  void attention(const AttentionConfig& a) {
    norm(Slot::kMixerNorm, hidden_, Role::kAttnIn);
    projection(Slot::kQuery, a.query_width() * (a.output_gate ? 2 : 1), hidden_, Role::kAttnIn,
               a.qkv_bias);
    projection(Slot::kKey, a.kv_width(), hidden_, Role::kAttnIn, a.qkv_bias);
    projection(Slot::kValue, a.kv_width(), hidden_, Role::kAttnIn, a.qkv_bias);
    if (a.qk_norm) {
      add(Slot::kQueryNorm, {a.head_dim}, Role::kAttn);
      add(Slot::kKeyNorm, {a.head_dim}, Role::kAttn);
    }
    if (layer_.style.inner_norms) norm(Slot::kMixerInnerNorm, a.query_width(), Role::kAttnOut);
    projection(Slot::kAttentionOut, hidden_, a.query_width(), Role::kAttnOut, a.out_bias);
    if (layer_.style.output_norms) norm(Slot::kMixerOutNorm, hidden_, Role::kAttnOut);
  }
  void gdn(const GdnConfig& g) {
    add(Slot::kMixerNorm, {hidden_}, Role::kGdnIn);
    projection(Slot::kDeltaIn, g.channels(), hidden_, Role::kGdnIn);
    projection(Slot::kDeltaGate, g.value_width(), hidden_, Role::kGdnIn);
    add(Slot::kDeltaDecay, {g.value_heads, hidden_}, Role::kGdnIn, Use::kSensitive);
    add(Slot::kDeltaBeta, {g.value_heads, hidden_}, Role::kGdnIn, Use::kSensitive);
    add(Slot::kDeltaConv, {g.conv_taps, g.channels()}, Role::kGdn);
    add(Slot::kDeltaDecayRate, {g.value_heads}, Role::kGdn);
    add(Slot::kDeltaDecayBias, {g.value_heads}, Role::kGdn);
    add(Slot::kDeltaNorm, {g.value_dim}, Role::kGdnOut);
    projection(Slot::kDeltaOut, hidden_, g.value_width(), Role::kGdnOut);
  }
  void network(std::size_t width, Role in, Role out) {
    if (layer_.style.gated) projection(Slot::kGate, width, hidden_, in, layer_.ffn_bias);
    projection(Slot::kUp, width, hidden_, in, layer_.ffn_bias);
    if (layer_.style.inner_norms) norm(Slot::kFeedForwardInnerNorm, width, out);
    projection(Slot::kDown, hidden_, width, out, layer_.ffn_bias);
    if (layer_.style.output_norms) norm(Slot::kFeedForwardOutNorm, hidden_, out);
  }
  void experts(const MoeConfig& moe) {
    const bool shared = moe.shared_width != 0;
    add(Slot::kRouter, {moe.experts, hidden_}, Role::kRouter, Use::kRouter);
    if (shared) add(Slot::kSharedExpertGate, {1, hidden_}, Role::kRouter, Use::kRouter);
    for (expert_ = 0; *expert_ < moe.experts + (shared ? 1 : 0); ++*expert_)
      network(*expert_ < moe.experts ? moe.width : moe.shared_width, Role::kExpertIn,
              Role::kExpertOut);
    expert_.reset();
  }

  std::vector<TensorSpec>& table_;
  const LayerSpec& layer_;
  std::size_t hidden_;
  std::optional<std::size_t> expert_;
};

std::vector<TensorSpec> table_without_signs(const ModelConfig& config) {
  const std::vector<std::size_t> words{config.vocabulary, config.hidden};
  std::vector<TensorSpec> table;
  if (!config.tied_head)
    table.push_back({std::string(kEmbeddingName), words, Use::kLookup, kNoLayer, Role::kEmbed});
  const auto parameter = [&](std::string_view name, std::vector<std::size_t> shape, Role role) {
    table.push_back({std::string(name), std::move(shape), Use::kParameter, kNoLayer, role});
  };
  if (config.learned_positions)
    parameter(kPositionsName, {config.context, config.hidden}, Role::kEmbed);
  const std::size_t pairs = config.attention.rotary_dims / 2;
  if (pairs != 0) parameter(kRopeName, {pairs}, Role::kAttn);
  if (config.window.own_rope) parameter(kLocalRopeName, {pairs}, Role::kAttn);
  const std::vector<LayerSpec> layers = layer_specs(config);
  for (const LayerSpec& layer : layers) {
    if (!layer.in_draft_head) LayerRows(table, layer, config.hidden).fill();
  }
  parameter(kFinalNormName, {config.hidden}, Role::kHead);
  if (config.style.layer_norm) {
    parameter(bias_name(kFinalNormName), {config.hidden}, Role::kHead);
    table.back().bias = true;
  }
  table.push_back({std::string(head_name(config)), words, Use::kProjection, kNoLayer, Role::kHead});
  if (config.draft_head) LayerRows(table, layers.back(), config.hidden).fill();
  return table;
}

}  // namespace

std::string signs_name(std::size_t width) { return fmt::format("model.hadamard.signs.{}", width); }

std::string layer_tensor(std::size_t layer, std::string_view suffix) {
  return fmt::format("model.layers.{}.{}", layer, suffix);
}

std::string bias_name(std::string_view matrix) {
  return std::string(matrix.substr(0, matrix.rfind('.'))) + ".bias";
}

std::string_view head_name(const ModelConfig& config) {
  return config.tied_head ? kEmbeddingName : kHeadName;
}

bool read_one_input(const ModelConfig& config, std::string_view a, std::string_view b) {
  const auto owner = [](std::string_view name) {
    return name.substr(0, name.rfind('.', name.rfind('.') - 1));
  };
  return owner(a) == owner(b) &&
         config.hadamard.folded.contains(a) == config.hadamard.folded.contains(b);
}

bool may_have_twin(const TensorSpec& spec) {
  return spec.layer != kNoLayer && spec.role != Role::kGdn && !spec.in_draft_head;
}

double share_read(const ModelConfig& config, std::string_view name) {
  if (name.starts_with(kTwinPrefix) || name == kPositionsName) return 0;
  if ((name == kEmbeddingName && !config.tied_head) || is_in_draft_head(config, name)) return 0;
  return name.find(".mlp.experts.") == std::string_view::npos
             ? 1
             : static_cast<double>(config.moe.active) / static_cast<double>(config.moe.experts);
}

std::set<std::size_t> rotated_widths(const ModelConfig& config) {
  std::set<std::size_t> widths;
  if (config.hadamard.block == 0) return widths;
  if (config.hadamard.embedding) widths.insert(config.hidden);
  for (const TensorSpec& spec : table_without_signs(config)) {
    if (config.hadamard.folded.contains(spec.name)) widths.insert(spec.shape.back());
  }
  return widths;
}

std::vector<TensorSpec> tensor_table(const ModelConfig& config) {
  std::vector<TensorSpec> table = table_without_signs(config);
  for (const std::size_t width : rotated_widths(config))
    table.push_back({signs_name(width), {width}, Use::kParameter, kNoLayer, Role::kEmbed});
  return table;
}

}  // namespace plangate
