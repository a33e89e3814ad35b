// SPDX-License-Identifier: Apache-2.0
#include "engine/plan/tensor_table.h"

#include <fmt/core.h>

#include <utility>

namespace plangate {
namespace {

struct LayerRows {
  std::vector<TensorSpec>& table;
  std::size_t layer;

  void add(std::string_view suffix, std::vector<std::size_t> shape, Use use, Role role) const {
    table.push_back(
        {layer_tensor(layer, suffix), std::move(shape), use, static_cast<int>(layer), role});
  }
  void parameter(std::string_view suffix, std::size_t size, Role role) const {
    add(suffix, {size}, Use::kParameter, role);
  }
  void projection(std::string_view suffix, std::size_t rows, std::size_t cols, Role role,
                  bool bias = false) const {
    add(suffix, {rows, cols}, Use::kProjection, role);
    if (bias) parameter(bias_name(suffix), rows, role);
  }
};

void add_attention(const LayerRows& rows, const ModelConfig& config) {
  const AttentionConfig& a = config.attention;
  rows.parameter("input_layernorm.weight", config.hidden, Role::kAttnIn);
  rows.projection("self_attn.q_proj.weight", a.query_width() * (a.output_gate ? 2 : 1),
                  config.hidden, Role::kAttnIn, a.qkv_bias);
  rows.projection("self_attn.k_proj.weight", a.kv_width(), config.hidden, Role::kAttnIn,
                  a.qkv_bias);
  rows.projection("self_attn.v_proj.weight", a.kv_width(), config.hidden, Role::kAttnIn,
                  a.qkv_bias);
  if (a.qk_norm) {
    rows.parameter("self_attn.q_norm.weight", a.head_dim, Role::kAttn);
    rows.parameter("self_attn.k_norm.weight", a.head_dim, Role::kAttn);
  }
  rows.projection("self_attn.o_proj.weight", config.hidden, a.query_width(), Role::kAttnOut,
                  a.out_bias);
}

void add_gdn(const LayerRows& rows, const ModelConfig& config) {
  const GdnConfig& g = config.gdn;
  rows.parameter("input_layernorm.weight", config.hidden, Role::kGdnIn);
  rows.projection("linear_attn.in_proj_qkv.weight", g.channels(), config.hidden, Role::kGdnIn);
  rows.projection("linear_attn.in_proj_z.weight", g.value_width(), config.hidden, Role::kGdnIn);
  rows.add("linear_attn.in_proj_a.weight", {g.value_heads, config.hidden}, Use::kSensitive,
           Role::kGdnIn);
  rows.add("linear_attn.in_proj_b.weight", {g.value_heads, config.hidden}, Use::kSensitive,
           Role::kGdnIn);
  rows.add("linear_attn.conv1d.taps", {g.conv_taps, g.channels()}, Use::kParameter, Role::kGdn);
  rows.parameter("linear_attn.a", g.value_heads, Role::kGdn);
  rows.parameter("linear_attn.dt_bias", g.value_heads, Role::kGdn);
  rows.parameter("linear_attn.norm.weight", g.value_dim, Role::kGdnOut);
  rows.projection("linear_attn.out_proj.weight", config.hidden, g.value_width(), Role::kGdnOut);
}

void add_ffn(const LayerRows& rows, const ModelConfig& config) {
  rows.parameter("post_attention_layernorm.weight", config.hidden, Role::kFfnIn);
  rows.projection("mlp.gate_proj.weight", config.ffn, config.hidden, Role::kFfnIn, config.ffn_bias);
  rows.projection("mlp.up_proj.weight", config.ffn, config.hidden, Role::kFfnIn, config.ffn_bias);
  rows.projection("mlp.down_proj.weight", config.hidden, config.ffn, Role::kFfnOut,
                  config.ffn_bias);
}

}  // namespace

std::string layer_tensor(std::size_t layer, std::string_view suffix) {
  return fmt::format("model.layers.{}.{}", layer, suffix);
}

std::string bias_name(std::string_view matrix) {
  return std::string(matrix.substr(0, matrix.rfind('.'))) + ".bias";
}

std::string_view head_name(const ModelConfig& config) {
  return config.tied_head ? kEmbeddingName : kHeadName;
}

std::vector<TensorSpec> tensor_table(const ModelConfig& config) {
  const std::vector<std::size_t> words{config.vocabulary, config.hidden};
  std::vector<TensorSpec> table;
  if (!config.tied_head)
    table.push_back({std::string(kEmbeddingName), words, Use::kLookup, kNoLayer, Role::kEmbed});
  table.push_back({std::string(kRopeName),
                   {config.attention.rotary_dims / 2},
                   Use::kParameter,
                   kNoLayer,
                   Role::kAttn});
  for (std::size_t layer = 0; layer < config.layers.size(); ++layer) {
    const LayerRows rows{table, layer};
    (config.layers[layer] == Mixer::kAttn ? add_attention : add_gdn)(rows, config);
    add_ffn(rows, config);
  }
  table.push_back(
      {std::string(kFinalNormName), {config.hidden}, Use::kParameter, kNoLayer, Role::kHead});
  table.push_back({std::string(head_name(config)), words, Use::kProjection, kNoLayer, Role::kHead});
  return table;
}

}  // namespace plangate
