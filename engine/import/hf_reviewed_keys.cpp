// SPDX-License-Identifier: Apache-2.0
// The keys of config.json, as reviewed against transformers 5.17.
#include <fmt/core.h>

#include <string>
#include <string_view>

#include "engine/import/hf.h"
#include "engine/import/keys.h"

namespace plangate {
namespace {

// Each is read for the families in which transformers reads it, and has no effect in the others.
constexpr KeyList kHfSettings =
    "model_type vocab_size hidden_size intermediate_size num_hidden_layers hidden_act rms_norm_eps "
    "max_position_embeddings tie_word_embeddings mlp_bias eos_token_id transformers_weights "
    "num_attention_heads num_key_value_heads head_dim attention_bias attn_output_gate is_causal "
    "layer_types full_attention_interval sliding_window use_sliding_window max_window_layers "
    "rope_parameters rope_scaling rope_theta partial_rotary_factor rope_interleaved "
    "original_max_position_embeddings linear_conv_kernel_dim linear_key_head_dim "
    "linear_value_head_dim linear_num_key_heads linear_num_value_heads num_experts "
    "num_local_experts num_experts_per_tok moe_intermediate_size shared_expert_intermediate_size "
    "norm_topk_prob decoder_sparse_step mlp_only_layers quantization quantization_config "
    "compression_config output_gate_type hidden_activation query_pre_attn_scalar "
    "rope_local_base_freq sliding_window_pattern n_inner activation_function layer_norm_epsilon "
    "scale_attn_weights scale_attn_by_inverse_layer_idx";

constexpr KeyList kHfRopeSettings =
    "rope_type type rope_theta partial_rotary_factor factor original_max_position_embeddings "
    "low_freq_factor high_freq_factor beta_fast beta_slow truncate mscale mscale_all_dim "
    "attention_factor short_factor long_factor";
// Text has the same position on each of mrope's axes.
constexpr KeyList kHfRopeWithoutEffect = "mrope_section mrope_interleaved finetuned";

// How transformers loads, splits and runs a model, and what it returns.
constexpr KeyList kHfRunning =
    "_* architectures auto_map custom_pipelines dtype torch_dtype mamba_ssm_dtype use_bfloat16 "
    "attn_implementation experts_implementation use_flash_attn use_flash_attention_2 use_cache "
    "cache_implementation pretraining_tp chunk_size_feed_forward base_model_tp_plan "
    "base_model_pp_plan return_dict output_attentions output_hidden_states output_router_logits "
    "output_past torchscript tf_legacy_loss is_decoder tie_encoder_decoder "
    "keys_to_ignore_at_inference time_step_limit";
constexpr KeyList kHfTraining =
    "*dropout *dropout_prob *_pdrop initializer_range gradient_checkpointing router_aux_loss_coef "
    "loss_type finetuning_task problem_type id2label label2id num_labels task_specific_params";
// These choose tokens, and change no logit.
constexpr KeyList kHfGenerating =
    "*_token_id *_token_ids tokenizer_class prefix max_length min_length max_new_tokens do_sample "
    "early_stopping num_beams num_beam_groups diversity_penalty temperature top_k top_p min_p "
    "typical_p repetition_penalty encoder_repetition_penalty length_penalty no_repeat_ngram_size "
    "encoder_no_repeat_ngram_size bad_words_ids num_return_sequences output_scores "
    "return_dict_in_generate remove_invalid_values exponential_decay_length_penalty "
    "suppress_tokens begin_suppress_tokens epsilon_cutoff eta_cutoff";
// Parts that the text's logits do not pass through.
constexpr KeyList kHfOtherParts =
    "vision_* image_* video_* audio_config use_mrope language_model_only mtp_num_hidden_layers "
    "mtp_use_dedicated_embeddings num_nextn_predict_layers";
// Left by the tools that trained or converted the model, or meant for other engines.
constexpr KeyList kHfOtherTools =
    "is_llama_config transformers.js_config unsloth_* flm_* addr_* pipeline_tag base_model "
    "max_sequence_length max_seq_len model_max_length seq_length";

// Other code reads these, and they ask for something only when they are true.
constexpr KeyList kHfOffWhenFalse =
    "is_encoder_decoder add_cross_attention rope_traditional quantize_activations lm_head_bias "
    "use_bidirectional_attention";

void review_hf_level(const Field& level, const std::string& path, KeyList nested,
                     const Family& family, KeyReview& review) {
  review.check(level, path,
               {kHfSettings, kHfRunning, kHfTraining, kHfGenerating, kHfOtherParts, kHfOtherTools,
                kHfOffWhenFalse, nested, family.own_keys});
  for (const auto& [key, value] : level.members()) {
    if (value.json().is_null()) continue;
    if (is_listed(key, kHfOffWhenFalse) && value.boolean()) review.add(path, key);
    // DeltaNet's gate is always this.
    if (key == "output_gate_type" && !is_listed(value.string(), "silu swish"))
      review.add(path, key);
    const std::string inner = fmt::format("{}{}.", path, key);
    if (key == "rope_parameters" && family.default_local_theta != 0) {
      review.check(value, inner, {"full_attention sliding_attention"});
      for (const auto& [kind, block] : value.members()) {
        if (block.json().get<Json::Object>() != nullptr)
          review.check(block, fmt::format("{}{}.", inner, kind),
                       {kHfRopeSettings, kHfRopeWithoutEffect});
      }
    } else if (is_listed(key, "rope_parameters rope_scaling")) {
      review.check(value, inner, {kHfRopeSettings, kHfRopeWithoutEffect});
    }
  }
}

}  // namespace

void review_hf_keys(const Field& root, const Field& text, KeyReview& review) {
  const bool nested = &root.json() != &text.json();
  review_hf_level(root, "", nested ? "text_config" : "", family_of(root), review);
  if (nested) review_hf_level(text, "text_config.", "", family_of(root), review);
}

}  // namespace plangate
