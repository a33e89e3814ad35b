// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/import/families/family.h"

namespace plangate::families {

inline constexpr SlotName kGemma3InHf[]{
    {Slot::kMixerOutNorm, "post_attention_layernorm.weight"},
    {Slot::kFeedForwardNorm, "pre_feedforward_layernorm.weight"}};
inline constexpr KeyName kGemma3Keys[]{{"hidden_act", "hidden_activation"}};

// The models that also see images give few of these.
inline constexpr DefaultSize kGemma3Sizes[]{
    {"vocab_size", 262208},      {"hidden_size", 2304},
    {"intermediate_size", 9216}, {"num_hidden_layers", 26},
    {"num_attention_heads", 8},  {"num_key_value_heads", 4},
    {"head_dim", 256},           {"query_pre_attn_scalar", 256},
    {"sliding_window", 4096},    {"sliding_window_pattern", 6}};

inline constexpr Family kGemma3{
    .name = "gemma3_text",
    .gguf_architecture = "gemma3",
    .default_context = 131072,
    .default_theta = 1e6,
    .default_local_theta = 1e4,
    .default_sizes = kGemma3Sizes,
    .key_names = kGemma3Keys,
    .own_keys = "mm_tokens_per_image *_token_index",
    .tied_by_default = true,
    .window = WindowRule::kPattern,
    .style = {.output_norms = true, .activation = Nonlinearity::kGeluTanh},
    .scales_embedding = true,
    .score_scalar_key = "query_pre_attn_scalar",
    .qkv_bias = {.key = "attention_bias"},
    .out_bias = {.key = "attention_bias"},
    .qk_norm = true,
    .hf_names = kGemma3InHf,
    .hf_norms_add_one = true};

}  // namespace plangate::families
