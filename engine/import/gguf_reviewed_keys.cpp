// SPDX-License-Identifier: Apache-2.0
// The keys under a GGUF file's architecture, as reviewed against llama.cpp and Ollama.
#include <algorithm>
#include <string>
#include <string_view>

#include "engine/import/gguf.h"
#include "engine/import/keys.h"

namespace plangate {
namespace {

constexpr KeyList kGgufSettings =
    "block_count nextn_predict_layers context_length embedding_length feed_forward_length "
    "full_attention_interval attention.recurrent_layers attention.head_count "
    "attention.head_count_kv attention.key_length attention.value_length attention.causal "
    "attention.sliding_window attention.layer_norm_rms_epsilon rope.dimension_count rope.freq_base "
    "rope.scale_linear rope.scaling.type rope.scaling.factor rope.scaling.attn_factor "
    "rope.scaling.original_context_length rope.scaling.yarn_beta_fast rope.scaling.yarn_beta_slow "
    "expert_count expert_used_count expert_feed_forward_length expert_shared_feed_forward_length "
    "expert_weights_norm norm_top_k_prob ssm.conv_kernel ssm.inner_size ssm.state_size "
    "ssm.time_step_rank ssm.group_count ssm.v_head_reordered attention.layer_norm_epsilon "
    "attention.sliding_window_pattern rope.freq_base_swa";

// The embedding gives the vocabulary's size, text has the same position on each of mrope's axes,
// and the rest belong to parts that the text's logits do not pass through.
constexpr KeyList kGgufWithoutEffect =
    "vocab_size tensor_data_layout rope.dimension_sections rope.mrope_section "
    "rope.mrope_interleaved mrope_sections rope.scaling.finetuned "
    "pooling_type classifier.output_labels n_deepstack_layers "
    "vision.* audio.* mm.* split.* *_token_id";

constexpr KeyList kGgufOffAtZero =
    "attention.max_alibi_bias attention.clamp_kqv attention.scale *_logit_softcapping "
    "use_parallel_residual leading_dense_block_count rope.scaling.yarn_log_multiplier";
constexpr KeyList kGgufOffAtZeroOrOne =
    "logit_scale embedding_scale residual_scale expert_weights_scale expert_gating_func "
    "expert_shared_count expert_group_count expert_group_used_count "
    "rope.scaling.yarn_attn_factor";

}  // namespace

void review_gguf_keys(const Gguf& file, KeyReview& review) {
  const std::string path = std::string(file.string("general.architecture")) + ".";
  for (const std::string_view whole : file.keys_under(path)) {
    const std::string_view key = whole.substr(path.size());
    if (is_listed(key, kGgufSettings) || is_listed(key, kGgufWithoutEffect)) continue;
    const bool one_is_off = is_listed(key, kGgufOffAtZeroOrOne);
    const auto is_off = [&](double value) { return value == 0 || (one_is_off && value == 1); };
    if (!(one_is_off || is_listed(key, kGgufOffAtZero)) ||
        !std::ranges::all_of(file.numbers(whole), is_off))
      review.add(path, key);
  }
}

}  // namespace plangate
