// SPDX-License-Identifier: Apache-2.0
#include "engine/import/gguf_names.h"

#include <fmt/core.h>

#include <stdexcept>

namespace plangate {
namespace {

constexpr SlotName kGgufNames[]{
    {Slot::kMixerNorm, "attn_norm.weight"},
    {Slot::kQuery, "attn_q.weight"},
    {Slot::kKey, "attn_k.weight"},
    {Slot::kValue, "attn_v.weight"},
    {Slot::kQueryNorm, "attn_q_norm.weight"},
    {Slot::kKeyNorm, "attn_k_norm.weight"},
    {Slot::kAttentionOut, "attn_output.weight"},
    {Slot::kDeltaIn, "attn_qkv.weight"},
    {Slot::kDeltaGate, "attn_gate.weight"},
    {Slot::kDeltaDecay, "ssm_alpha.weight"},
    {Slot::kDeltaBeta, "ssm_beta.weight"},
    {Slot::kDeltaConv, "ssm_conv1d.weight"},
    {Slot::kDeltaDecayRate, "ssm_a"},
    {Slot::kDeltaDecayBias, "ssm_dt.bias"},
    {Slot::kDeltaNorm, "ssm_norm.weight"},
    {Slot::kDeltaOut, "ssm_out.weight"},
    {Slot::kFeedForwardNorm, "ffn_norm.weight"},
    {Slot::kGate, "ffn_gate.weight"},
    {Slot::kUp, "ffn_up.weight"},
    {Slot::kDown, "ffn_down.weight"},
    {Slot::kRouter, "ffn_gate_inp.weight"},
    {Slot::kSharedExpertGate, "ffn_gate_inp_shexp.weight"},
    {Slot::kDraftEmbeddingNorm, "nextn.enorm.weight"},
    {Slot::kDraftHiddenNorm, "nextn.hnorm.weight"},
    {Slot::kDraftJoin, "nextn.eh_proj.weight"},
    {Slot::kDraftNorm, "nextn.shared_head_norm.weight"},
    {Slot::kMixerInnerNorm, "attn_sub_norm.weight"},
    {Slot::kMixerOutNorm, "post_attention_norm.weight"},
    {Slot::kFeedForwardInnerNorm, "ffn_sub_norm.weight"},
    {Slot::kFeedForwardOutNorm, "post_ffw_norm.weight"},
};

}  // namespace

std::string gguf_name(const ModelConfig& config, const TensorSpec& spec) {
  if (spec.name == kEmbeddingName) return "token_embd.weight";
  if (spec.name == kFinalNormName) return "output_norm.weight";
  if (spec.name == bias_name(kFinalNormName)) return "output_norm.bias";
  if (spec.name == kPositionsName) return "position_embd.weight";
  if (spec.name == kHeadName) return "output.weight";
  auto name = name_in(find_family(config.family)->gguf_names, spec);
  if (!name) name = name_in(kGgufNames, spec);
  if (!name) throw std::logic_error(spec.name + " has no GGUF name");
  if (spec.expert) name->insert(name->find('.'), spec.routed ? "_exps" : "_shexp");
  return fmt::format("blk.{}.{}", spec.layer, *name);
}

float gguf_query_gain(const ModelConfig& config) {
  constexpr std::size_t kLayersOfGemma27b = 62;
  const AttentionConfig& attention = config.attention;
  return config.family == families::kGemma3.name && config.layers.size() == kLayersOfGemma27b
             ? query_gain_for(attention.head_dim, config.hidden / attention.heads)
             : 1;
}

std::function<std::size_t(std::size_t)> gguf_output_order(const ModelConfig& config,
                                                          const TensorSpec& spec) {
  if (find_family(config.family)->gguf_rotates_neighbours &&
      (spec.slot == Slot::kQuery || spec.slot == Slot::kKey)) {
    return [dim = config.attention.head_dim,
            pairs = config.attention.rotary_dims / 2](std::size_t index) {
      const std::size_t d = index % dim;
      return d < 2 * pairs ? index - d + 2 * (d % pairs) + d / pairs : index;
    };
  }
  if (spec.role != Role::kGdn && (spec.role != Role::kGdnIn || spec.use == Use::kParameter))
    return {};
  const GdnConfig gdn = config.gdn;
  const bool channels = spec.slot == Slot::kDeltaIn || spec.slot == Slot::kDeltaConv;
  const std::size_t first = channels ? gdn.channels() - gdn.value_width() : 0;
  const std::size_t per_head = channels || spec.slot == Slot::kDeltaGate ? gdn.value_dim : 1;
  return [=](std::size_t index) {
    return index < first ? index
                         : first + gdn.tiled_slot((index - first) / per_head) * per_head +
                               (index - first) % per_head;
  };
}

}  // namespace plangate
