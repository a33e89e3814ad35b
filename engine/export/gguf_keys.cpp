// SPDX-License-Identifier: Apache-2.0
#include "engine/export/gguf_keys.h"

#include <fmt/core.h>

#include <array>
#include <string>
#include <vector>

#include "engine/export/gguf_rope.h"
#include "engine/import/gguf_names.h"
#include "engine/import/gguf_rotation.h"

namespace plangate {
namespace {

void add_shapes(const ModelConfig& config, const std::string& prefix, GgufWriter& writer) {
  const auto size = [&](const std::string& key, std::size_t value) {
    writer.add_size(prefix + key, value);
  };
  size("block_count", config.layers.size() + (config.draft_head ? 1 : 0));
  if (config.draft_head) size("nextn_predict_layers", 1);
  size("context_length", config.context);
  size("embedding_length", config.hidden);
  size("feed_forward_length", config.ffn);
  size("vocab_size", config.vocabulary);
  size("attention.head_count", config.attention.heads);
  size("attention.head_count_kv", config.attention.kv_heads);
  size("attention.key_length", config.attention.head_dim);
  size("attention.value_length", config.attention.head_dim);
  if (config.attention.rotary_dims != 0) size("rope.dimension_count", config.attention.rotary_dims);
  if (config.window.own_rope) {
    size("attention.sliding_window", config.window.size);
    size("attention.sliding_window_pattern", window_period(config));
  }
  writer.add_float(prefix + (config.style.layer_norm ? "attention.layer_norm_epsilon"
                                                     : "attention.layer_norm_rms_epsilon"),
                   config.norm_epsilon);
  if (find_family(config.family)->has_delta_net()) {
    size("full_attention_interval", attention_interval(config));
    size("ssm.conv_kernel", config.gdn.conv_taps);
    size("ssm.group_count", config.gdn.key_heads);
    size("ssm.time_step_rank", config.gdn.value_heads);
    size("ssm.state_size", config.gdn.key_dim);
    size("ssm.inner_size", config.gdn.value_width());
    // Text gives all three axes one position, so how the pairs are shared out does not matter.
    const auto pairs = static_cast<std::int32_t>(config.attention.rotary_dims / 2);
    writer.add_ints(prefix + "rope.dimension_sections",
                    std::array{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
  }
  if (config.moe.experts == 0) return;
  size("expert_count", config.moe.experts);
  size("expert_used_count", config.moe.active);
  size("expert_feed_forward_length", config.moe.width);
  if (config.moe.shared_width != 0)
    size("expert_shared_feed_forward_length", config.moe.shared_width);
  writer.add_bool(prefix + "expert_weights_norm", config.moe.normalise);
}

void add_rotation(const Source& source, GgufWriter& writer) {
  const ModelConfig& config = source.config;
  const std::string prefix(kRotationKeys);
  const bool tied = config.hadamard.embedding && config.tied_head;
  std::vector<std::string> folded;
  for (const TensorSpec& spec : tensor_table(config)) {
    if (config.hadamard.folded.contains(spec.name) && spec.name != kEmbeddingName)
      folded.push_back(gguf_name(config, spec));
  }
  std::vector<std::int32_t> widths;
  std::vector<std::int32_t> signs;
  for (const std::size_t width : rotated_widths(config)) {
    widths.push_back(static_cast<std::int32_t>(width));
    for (const float sign : source.tensors.at(signs_name(width)).all_floats())
      signs.push_back(sign < 0 ? -1 : 1);
  }
  writer.add_size(prefix + "version", tied ? 2 : 1);
  if (tied) writer.add_bool(prefix + "tied_output", true);
  writer.add_size(prefix + "block_size", config.hadamard.block);
  writer.add_string(prefix + "transform", kRotationTransform);
  writer.add_string(prefix + "axis", kRotationAxis);
  writer.add_string(prefix + "sign_mode", "explicit");
  writer.add_ints(prefix + "sign_widths", widths);
  writer.add_ints(prefix + "sign_values", signs);
  writer.add_strings(prefix + "weight_names", folded);
  if (config.hadamard.embedding)
    writer.add_strings(prefix + "inverse_weight_names",
                       std::array{std::string("token_embd.weight")});
  if (config.has(Mixer::kGdn)) writer.add_bool(prefix + "gdn_v_grouped", !config.gdn.tiled_output);
}

}  // namespace

void add_model_keys(const Source& source, const LlamaCppModel& model, GgufWriter& writer) {
  const std::string prefix = fmt::format("{}.", model.architecture);
  writer.add_string("general.architecture", model.architecture);
  add_shapes(source.config, prefix, writer);
  if (source.config.attention.rotary_dims != 0) add_rope_keys(source, model, writer);
  if (source.config.hadamard.block != 0) add_rotation(source, writer);
}

}  // namespace plangate
