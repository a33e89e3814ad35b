// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "engine/import/families/family.h"

namespace plangate::families {

inline constexpr SlotName kPhi3InHf[]{{Slot::kQuery, "self_attn.qkv_proj.weight"},
                                      {Slot::kKey, "self_attn.qkv_proj.weight"},
                                      {Slot::kValue, "self_attn.qkv_proj.weight"},
                                      {Slot::kGate, "mlp.gate_up_proj.weight"},
                                      {Slot::kUp, "mlp.gate_up_proj.weight"}};
inline constexpr SlotName kPhi3InGguf[]{{Slot::kQuery, "attn_qkv.weight"},
                                        {Slot::kKey, "attn_qkv.weight"},
                                        {Slot::kValue, "attn_qkv.weight"},
                                        {Slot::kGate, "ffn_up.weight"}};
inline constexpr DefaultSize kPhi3Sizes[]{{"original_max_position_embeddings", 4096}};

inline constexpr Family kPhi3{.name = "phi3",
                              .gguf_architecture = "phi3",
                              .default_context = 4096,
                              .default_epsilon = 1e-5,
                              .default_rotary_share = 1,
                              .default_sizes = kPhi3Sizes,
                              .own_keys = "full_attn_mod interpolate_factor",
                              .yarn_means_longrope = true,
                              .window = WindowRule::kAll,
                              .hf_names = kPhi3InHf,
                              .gguf_names = kPhi3InGguf,
                              .fuses_qkv = true,
                              .fuses_gate_up = true};

}  // namespace plangate::families
