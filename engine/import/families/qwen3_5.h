// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/import/families/family.h"

namespace plangate::families {

inline constexpr SlotName kQwen35InHf[]{
    {Slot::kDeltaConv, "linear_attn.conv1d.weight"},
    {Slot::kDeltaDecayRate, "linear_attn.A_log"},
    {Slot::kDraftEmbeddingNorm, "mtp.pre_fc_norm_embedding.weight"},
    {Slot::kDraftHiddenNorm, "mtp.pre_fc_norm_hidden.weight"}};
inline constexpr SlotName kQwen35InGguf[]{{Slot::kFeedForwardNorm, "post_attention_norm.weight"}};
inline constexpr SlotName kQwen35InQ4nx[]{{Slot::kDeltaIn, "linear_attn.qkv_proj.weight"},
                                          {Slot::kDeltaGate, "self_attn.gate_proj.weight"},
                                          {Slot::kDeltaDecay, "linear_attn.ssm_alpha_proj.weight"},
                                          {Slot::kDeltaBeta, "linear_attn.ssm_beta_proj.weight"},
                                          {Slot::kDeltaConv, "linear_attn.ssm_conv1d.weight"},
                                          {Slot::kDeltaDecayRate, "linear_attn.ssm_a"},
                                          {Slot::kDeltaDecayBias, "linear_attn.ssm_dt.bias"},
                                          {Slot::kDeltaNorm, "linear_attn.ssm_norm.weight"},
                                          {Slot::kDeltaOut, "linear_attn.ssm_out_proj.weight"}};

inline constexpr DefaultSize kQwen35Sizes[]{
    {"num_key_value_heads", 4},   {"head_dim", 256},
    {"linear_num_key_heads", 16}, {"linear_num_value_heads", 32},
    {"linear_key_head_dim", 128}, {"linear_value_head_dim", 128},
    {"linear_conv_kernel_dim", 4}};

inline constexpr Family kQwen35{.name = "qwen3_5",
                                .gguf_architecture = "qwen35",
                                .default_rotary_share = 0.25,
                                .default_attention_interval = 4,
                                .default_sizes = kQwen35Sizes,
                                .window = WindowRule::kNever,
                                .qkv_bias = {.key = "attention_bias"},
                                .out_bias = {.key = "attention_bias"},
                                .output_gate = {true, "attn_output_gate"},
                                .qk_norm = true,
                                .hf_names = kQwen35InHf,
                                .gguf_names = kQwen35InGguf,
                                .q4nx_names = kQwen35InQ4nx,
                                .hf_draft_layer = "mtp.layers.0.",
                                .hf_norms_add_one = true};

}  // namespace plangate::families
