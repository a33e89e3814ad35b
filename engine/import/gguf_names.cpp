// SPDX-License-Identifier: Apache-2.0
#include "engine/import/gguf_names.h"

#include <fmt/core.h>

#include <stdexcept>

namespace plangate {
namespace {

constexpr std::array<std::pair<std::string_view, std::string_view>, 29> kLayerNames{{
    {"mtp.embedding_norm", "nextn.enorm"},
    {"mtp.hidden_norm", "nextn.hnorm"},
    {"mtp.fc", "nextn.eh_proj"},
    {"mtp.norm", "nextn.shared_head_norm"},
    {"input_layernorm", "attn_norm"},
    {"post_attention_layernorm", "ffn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"mlp.gate.weight", "ffn_gate_inp.weight"},
    {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
    {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
    {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
    {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
    {"linear_attn.in_proj_qkv", "attn_qkv"},
    {"linear_attn.in_proj_z", "attn_gate"},
    {"linear_attn.in_proj_a", "ssm_alpha"},
    {"linear_attn.in_proj_b", "ssm_beta"},
    {"linear_attn.conv1d.taps", "ssm_conv1d.weight"},
    {"linear_attn.a", "ssm_a"},
    {"linear_attn.dt_bias", "ssm_dt.bias"},
    {"linear_attn.norm", "ssm_norm"},
    {"linear_attn.out_proj", "ssm_out"},
}};

}  // namespace

std::string gguf_name(const ModelConfig& config, const TensorSpec& spec) {
  if (spec.name == kEmbeddingName) return "token_embd.weight";
  if (spec.name == kFinalNormName) return "output_norm.weight";
  if (spec.name == kHeadName) return "output.weight";
  const std::string_view suffix =
      std::string_view(spec.name).substr(layer_tensor(spec.layer, "").size());
  if (spec.expert && *spec.expert < config.moe.experts) {
    const std::string_view matrix = suffix.substr(ffn_prefix(config, spec.expert).size());
    return fmt::format("blk.{}.ffn_{}_exps.weight", spec.layer, matrix.substr(0, matrix.find('_')));
  }
  for (const auto& [neutral, gguf] : kLayerNames) {
    if (!suffix.starts_with(neutral)) continue;
    const std::string_view stem =
        gguf == "ffn_norm" && config.attention.output_gate ? "post_attention_norm" : gguf;
    return fmt::format("blk.{}.{}{}", spec.layer, stem, suffix.substr(neutral.size()));
  }
  throw std::logic_error(spec.name + " has no GGUF name");
}

std::function<std::size_t(std::size_t)> gguf_output_order(const ModelConfig& config,
                                                          const TensorSpec& spec) {
  const auto is = [&](std::string_view part) { return spec.name.find(part) != std::string::npos; };
  if (config.family == "llama" && (is(".q_proj.") || is(".k_proj."))) {
    // GGUF's llama rotates neighbours, so it interleaves the two halves of each head.
    return [dim = config.attention.head_dim,
            pairs = config.attention.rotary_dims / 2](std::size_t index) {
      const std::size_t d = index % dim;
      return d < 2 * pairs ? index - d + 2 * (d % pairs) + d / pairs : index;
    };
  }
  if (spec.role != Role::kGdn && (spec.role != Role::kGdnIn || spec.use == Use::kParameter))
    return {};
  const GdnConfig gdn = config.gdn;
  const bool channels = is("in_proj_qkv") || is("conv1d");
  const std::size_t first = channels ? gdn.channels() - gdn.value_width() : 0;
  const std::size_t per_head = channels || is("in_proj_z") ? gdn.value_dim : 1;
  return [=](std::size_t index) {
    return index < first ? index
                         : first + gdn.tiled_slot((index - first) / per_head) * per_head +
                               (index - first) % per_head;
  };
}

}  // namespace plangate
