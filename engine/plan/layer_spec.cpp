// SPDX-License-Identifier: Apache-2.0
#include "engine/plan/layer_spec.h"

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

#include "engine/plan/tensor_table.h"

namespace plangate {
namespace {

std::string_view suffix_of(Slot slot) {
  // clang-format off
  switch (slot) {
    case Slot::kMixerNorm: return "input_layernorm.weight";
    case Slot::kQuery: return "self_attn.q_proj.weight";
    case Slot::kKey: return "self_attn.k_proj.weight";
    case Slot::kValue: return "self_attn.v_proj.weight";
    case Slot::kQueryNorm: return "self_attn.q_norm.weight";
    case Slot::kKeyNorm: return "self_attn.k_norm.weight";
    case Slot::kAttentionOut: return "self_attn.o_proj.weight";
    case Slot::kDeltaIn: return "linear_attn.in_proj_qkv.weight";
    case Slot::kDeltaGate: return "linear_attn.in_proj_z.weight";
    case Slot::kDeltaDecay: return "linear_attn.in_proj_a.weight";
    case Slot::kDeltaBeta: return "linear_attn.in_proj_b.weight";
    case Slot::kDeltaConv: return "linear_attn.conv1d.taps";
    case Slot::kDeltaDecayRate: return "linear_attn.a";
    case Slot::kDeltaDecayBias: return "linear_attn.dt_bias";
    case Slot::kDeltaNorm: return "linear_attn.norm.weight";
    case Slot::kDeltaOut: return "linear_attn.out_proj.weight";
    case Slot::kFeedForwardNorm: return "post_attention_layernorm.weight";
    case Slot::kGate: return "gate_proj.weight";
    case Slot::kUp: return "up_proj.weight";
    case Slot::kDown: return "down_proj.weight";
    case Slot::kRouter: return "mlp.gate.weight";
    case Slot::kSharedExpertGate: return "mlp.shared_expert_gate.weight";
    case Slot::kDraftEmbeddingNorm: return "mtp.embedding_norm.weight";
    case Slot::kDraftHiddenNorm: return "mtp.hidden_norm.weight";
    case Slot::kDraftJoin: return "mtp.fc.weight";
    case Slot::kDraftNorm: return "mtp.norm.weight";
    case Slot::kMixerInnerNorm: return "self_attn.attn_sub_norm.weight";
    case Slot::kMixerOutNorm: return "post_mixer_layernorm.weight";
    case Slot::kFeedForwardInnerNorm: return "mlp.ffn_sub_norm.weight";
    case Slot::kFeedForwardOutNorm: return "post_feedforward_layernorm.weight";
  }
  // clang-format on
  throw std::logic_error("there is no such slot");
}

void fill_attention(const ModelConfig& config, LayerSpec& spec) {
  AttentionConfig& attention = spec.attention = config.attention;
  if (std::exchange(attention.query_gain_by_layer, false))
    attention.query_gain /= static_cast<float>(spec.index + 1);
  if (attention.rotary_dims != 0) spec.rope = kRopeName;
  if (!config.window.layers.contains(spec.index)) return;
  if (config.has_window()) spec.window = config.window.size;
  if (!config.window.own_rope) return;
  spec.rope = kLocalRopeName;
  attention.rope_gain = config.window.rope_gain;
}

}  // namespace

bool is_norm(Slot slot) {
  return slot != Slot::kDeltaNorm && suffix_of(slot).ends_with("norm.weight");
}

std::string LayerSpec::tensor(Slot slot, std::optional<std::size_t> expert) const {
  const bool in_network = slot == Slot::kGate || slot == Slot::kUp || slot == Slot::kDown;
  const std::string network = !in_network              ? ""
                              : !expert                ? "mlp."
                              : *expert == moe.experts ? "mlp.shared_expert."
                                                       : fmt::format("mlp.experts.{}.", *expert);
  return layer_tensor(index, network + std::string(suffix_of(slot)));
}

std::vector<LayerSpec> layer_specs(const ModelConfig& config) {
  std::vector<LayerSpec> specs(config.layers.size() + (config.draft_head ? 1 : 0));
  for (std::size_t i = 0; i < specs.size(); ++i) {
    LayerSpec& spec = specs[i];
    spec.index = static_cast<int>(i);
    spec.in_draft_head = i == config.layers.size();
    spec.style = config.style;
    spec.mixer = spec.in_draft_head ? Mixer::kAttn : config.layers[i];
    if (spec.mixer == Mixer::kAttn) {
      fill_attention(config, spec);
    } else {
      spec.gdn = config.gdn;
    }
    if (config.has_experts(i)) {
      spec.moe = config.moe;
    } else {
      spec.ffn = config.ffn;
      spec.ffn_bias = config.ffn_bias;
    }
  }
  return specs;
}

}  // namespace plangate
