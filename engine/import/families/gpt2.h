// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/import/families/family.h"

namespace plangate::families {

inline constexpr SlotName kGpt2InHf[]{{Slot::kMixerNorm, "ln_1.weight"},
                                      {Slot::kQuery, "attn.c_attn.weight"},
                                      {Slot::kKey, "attn.c_attn.weight"},
                                      {Slot::kValue, "attn.c_attn.weight"},
                                      {Slot::kAttentionOut, "attn.c_proj.weight"},
                                      {Slot::kFeedForwardNorm, "ln_2.weight"},
                                      {Slot::kUp, "mlp.c_fc.weight"},
                                      {Slot::kDown, "mlp.c_proj.weight"}};
inline constexpr SlotName kGpt2InGguf[]{{Slot::kQuery, "attn_qkv.weight"},
                                        {Slot::kKey, "attn_qkv.weight"},
                                        {Slot::kValue, "attn_qkv.weight"}};
inline constexpr KeyName kGpt2Keys[]{
    {"hidden_size", "n_embd", true},         {"max_position_embeddings", "n_positions", true},
    {"num_attention_heads", "n_head", true}, {"num_hidden_layers", "n_layer", true},
    {"intermediate_size", "n_inner"},        {"hidden_act", "activation_function"},
    {"rms_norm_eps", "layer_norm_epsilon"}};
inline constexpr DefaultSize kGpt2Sizes[]{
    {"vocab_size", 50257}, {"n_embd", 768}, {"n_head", 12}, {"n_layer", 12}};

inline constexpr Family kGpt2{
    .name = "gpt2",
    .gguf_architecture = "gpt2",
    .default_context = 1024,
    .default_epsilon = 1e-5,
    .default_sizes = kGpt2Sizes,
    .key_names = kGpt2Keys,
    .own_keys =
        "n_embd n_positions n_head n_layer reorder_and_upcast_attn n_ctx "
        "n_special predict_special_tokens summary_*",
    .tied_by_default = true,
    .style = {.layer_norm = true, .gated = false, .activation = Nonlinearity::kGeluTanh},
    .scales_scores = {true, "scale_attn_weights"},
    .scales_scores_by_layer = {.key = "scale_attn_by_inverse_layer_idx"},
    .qkv_bias = {true},
    .out_bias = {true},
    .ffn_bias = {true},
    .hf_names = kGpt2InHf,
    .gguf_names = kGpt2InGguf,
    .hf_places = {"h.", "wte.weight", "ln_f.weight", "wpe.weight", true},
    .fuses_qkv = true};

}  // namespace plangate::families
