// SPDX-License-Identifier: Apache-2.0
#include "engine/plan/tensor_table.h"

#include <fmt/core.h>

#include <optional>
#include <set>
#include <span>
#include <utility>

#include "engine/container/container.h"

namespace plangate {
namespace {

struct LayerRows {
  std::vector<TensorSpec>& table;
  std::size_t layer;
  std::optional<std::size_t> expert;

  void add(std::string_view suffix, std::vector<std::size_t> shape, Use use, Role role) const {
    table.push_back({layer_tensor(layer, suffix), std::move(shape), use, static_cast<int>(layer),
                     role, expert});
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

void add_ffn(const LayerRows& rows, const ModelConfig& config, std::size_t width) {
  const std::string prefix = ffn_prefix(config, rows.expert);
  const Role in = rows.expert ? Role::kExpertIn : Role::kFfnIn;
  const Role out = rows.expert ? Role::kExpertOut : Role::kFfnOut;
  const bool bias = config.ffn_bias && !rows.expert;
  rows.projection(prefix + "gate_proj.weight", width, config.hidden, in, bias);
  rows.projection(prefix + "up_proj.weight", width, config.hidden, in, bias);
  rows.projection(prefix + "down_proj.weight", config.hidden, width, out, bias);
}

void add_experts(const LayerRows& rows, const ModelConfig& config) {
  const MoeConfig& moe = config.moe;
  rows.add("mlp.gate.weight", {moe.experts, config.hidden}, Use::kRouter, Role::kRouter);
  if (moe.shared_width != 0)
    rows.add("mlp.shared_expert_gate.weight", {1, config.hidden}, Use::kRouter, Role::kRouter);
  for (std::size_t expert = 0; expert < moe.experts; ++expert)
    add_ffn({rows.table, rows.layer, expert}, config, moe.width);
  if (moe.shared_width != 0)
    add_ffn({rows.table, rows.layer, moe.experts}, config, moe.shared_width);
}

void add_layer(const LayerRows& rows, const ModelConfig& config, Mixer mixer) {
  (mixer == Mixer::kAttn ? add_attention : add_gdn)(rows, config);
  const bool experts = config.has_experts(rows.layer);
  rows.parameter("post_attention_layernorm.weight", config.hidden,
                 experts ? Role::kRouter : Role::kFfnIn);
  experts ? add_experts(rows, config) : add_ffn(rows, config, config.ffn);
}

void add_draft_head(std::vector<TensorSpec>& table, const ModelConfig& config) {
  const std::size_t first = table.size();
  const LayerRows rows{table, config.layers.size()};
  rows.parameter(kDraftEmbeddingNorm, config.hidden, Role::kDraftIn);
  rows.parameter(kDraftHiddenNorm, config.hidden, Role::kDraftIn);
  rows.projection(kDraftJoin, config.hidden, 2 * config.hidden, Role::kDraftIn);
  add_layer(rows, config, Mixer::kAttn);
  rows.parameter(kDraftNorm, config.hidden, Role::kHead);
  for (TensorSpec& spec : std::span(table).subspan(first)) spec.in_draft_head = true;
}

std::vector<TensorSpec> table_without_signs(const ModelConfig& config) {
  const std::vector<std::size_t> words{config.vocabulary, config.hidden};
  std::vector<TensorSpec> table;
  if (!config.tied_head)
    table.push_back({std::string(kEmbeddingName), words, Use::kLookup, kNoLayer, Role::kEmbed});
  table.push_back({std::string(kRopeName),
                   {config.attention.rotary_dims / 2},
                   Use::kParameter,
                   kNoLayer,
                   Role::kAttn});
  for (std::size_t layer = 0; layer < config.layers.size(); ++layer)
    add_layer({table, layer}, config, config.layers[layer]);
  table.push_back(
      {std::string(kFinalNormName), {config.hidden}, Use::kParameter, kNoLayer, Role::kHead});
  table.push_back({std::string(head_name(config)), words, Use::kProjection, kNoLayer, Role::kHead});
  if (config.draft_head) add_draft_head(table, config);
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

std::string ffn_prefix(const ModelConfig& config, std::optional<std::size_t> expert) {
  if (!expert) return "mlp.";
  return *expert == config.moe.experts ? "mlp.shared_expert."
                                       : fmt::format("mlp.experts.{}.", *expert);
}

bool read_one_input(const ModelConfig& config, std::string_view a, std::string_view b) {
  const auto owner = [](std::string_view name) {
    return name.substr(0, name.rfind('.', name.rfind('.') - 1));
  };
  return owner(a) == owner(b) &&
         config.hadamard.folded.contains(a) == config.hadamard.folded.contains(b);
}

bool is_in_draft_head(const ModelConfig& config, std::string_view name) {
  return config.draft_head && name.starts_with(layer_tensor(config.layers.size(), ""));
}

bool may_have_twin(const TensorSpec& spec) {
  return spec.layer != kNoLayer && spec.role != Role::kGdn && !spec.in_draft_head;
}

double share_read(const ModelConfig& config, std::string_view name) {
  if (name.starts_with(kTwinPrefix)) return 0;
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
