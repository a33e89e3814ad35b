// SPDX-License-Identifier: Apache-2.0
#include "engine/export/llama_cpp.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "engine/import/families/table.h"
#include "engine/import/keys.h"

namespace plangate {
namespace {

constexpr auto kRopeDivisors = names("rope_freqs.weight");
// Both get the factors that the plan has chosen, so llama.cpp's context cannot choose others.
constexpr auto kLongRopeDivisors = names("rope_factors_short.weight", "rope_factors_long.weight");

// A family is exported only once its architecture has been read in llama.cpp, and has a row here.
constexpr std::array kLlamaCppModels{
    LlamaCppModel{.architecture = "llama",
                  .qkv_bias = true,
                  .other_biases = true,
                  .rope_divisors = kRopeDivisors},
    LlamaCppModel{.architecture = "qwen2", .qkv_bias = true, .any_head_size = false},
    LlamaCppModel{.architecture = "qwen3", .qkv_bias = true},
    LlamaCppModel{.architecture = "qwen3moe", .qkv_bias = true},
    LlamaCppModel{.architecture = "qwen35", .partial_rope = true},
    LlamaCppModel{.architecture = "qwen35moe", .partial_rope = true},
    LlamaCppModel{.architecture = "gemma3", .window = true},
    LlamaCppModel{.architecture = "phi3",
                  .rope_divisors = kLongRopeDivisors,
                  .partial_rope = true,
                  .any_head_size = false},
    LlamaCppModel{
        .architecture = "gpt2", .qkv_bias = true, .other_biases = true, .any_head_size = false},
    LlamaCppModel{.architecture = "bitnet",
                  .any_head_size = false,
                  .activation = Nonlinearity::kSilu,
                  .own_head = false},
    LlamaCppModel{.architecture = "bitnet-b1.58",
                  .any_head_size = false,
                  .own_head = false,
                  .only_in = "bitnet.cpp and ik_llama.cpp"},
};

std::string lacking_style(const ModelConfig& config, const Family& family,
                          const LlamaCppModel& model) {
  ModelConfig usual{.hidden = config.hidden};
  set_family(usual, family);
  usual.style.activation = model.activation.value_or(usual.style.activation);
  if (config.style.activation != usual.style.activation)
    return fmt::format("the activation {} (hidden_act)", name_of(config.style.activation));
  if (config.style != usual.style || config.embedding_gain != usual.embedding_gain ||
      config.learned_positions != usual.learned_positions)
    return "other layers than its family's";
  const AttentionConfig& attention = config.attention;
  // The norm on the queries can take up a gain.
  if (attention.query_gain_by_layer || (attention.query_gain != 1 && !attention.qk_norm))
    return "another scale on its scores (scale_attn_weights or scale_attn_by_inverse_layer_idx)";
  if (!config.tied_head && !model.own_head) return "a head of its own (tie_word_embeddings)";
  if (!model.window || config.window.layers.empty()) return "";
  if (!config.window.own_rope || config.window.rope_gain != 1 || attention.rope_gain != 1)
    return "YaRN or LongRoPE beside its windows";
  const std::size_t period = window_period(config);
  for (std::size_t i = 0; i < config.layers.size(); ++i) {
    if (config.window.layers.contains(i) != ((i + 1) % period != 0))
      return "windows at uneven intervals (layer_types)";
  }
  return "";
}

// The first part of the model that the architecture lacks; empty if there is none.
std::string lacking_part(const ModelConfig& config, const Family& family,
                         const LlamaCppModel& model) {
  const AttentionConfig& attention = config.attention;
  if (attention.output_gate != family.output_gate.value)
    return attention.output_gate ? "an output gate" : "no output gate (attn_output_gate)";
  if (attention.qk_norm != family.qk_norm) return "other norms on its queries and keys";
  if ((attention.qkv_bias && !model.qkv_bias) || (attention.out_bias && !model.other_biases))
    return "biases in its attention (attention_bias)";
  if (config.ffn_bias && !model.other_biases) return "feed-forward biases (mlp_bias)";
  if (family.has_rope() && attention.rotary_dims != attention.head_dim && !model.partial_rope)
    return fmt::format("a rope on {} of a head's {} dimensions (partial_rotary_factor)",
                       attention.rotary_dims, attention.head_dim);
  if (attention.query_width() != config.hidden && !model.any_head_size)
    return fmt::format("{} heads of {} in a width of {} (head_dim)", attention.heads,
                       attention.head_dim, config.hidden);

  if (config.has(Mixer::kGdn) && !family.has_delta_net()) return "DeltaNet layers";
  if (config.gdn.key_dim != config.gdn.value_dim)
    return fmt::format("DeltaNet keys of {} and values of {} (linear_value_head_dim)",
                       config.gdn.key_dim, config.gdn.value_dim);
  if (!config.has(Mixer::kGdn) && family.has_delta_net()) return "no DeltaNet layer (layer_types)";
  const std::size_t interval = attention_interval(config);
  for (std::size_t i = 0; i < config.layers.size(); ++i) {
    if ((config.layers[i] == Mixer::kAttn) != ((i + 1) % interval == 0))
      return "attention layers at uneven intervals (layer_types)";
  }

  const MoeConfig& moe = config.moe;
  if ((moe.experts != 0) != family.experts.has_value() ||
      (family.experts && (moe.shared_width != 0) != family.experts->shared))
    return "other experts than its family's";
  if (moe.experts != 0 && !moe.normalise)
    return "experts' weights that are not normalised (norm_topk_prob)";
  if (!moe.dense_layers.empty())
    return fmt::format("no experts in layer {} (mlp_only_layers or decoder_sparse_step)",
                       *moe.dense_layers.begin());
  return lacking_style(config, family, model);
}

}  // namespace

const LlamaCppModel& llama_cpp_model(const Source& source) {
  const Family* family = find_family(source.config.family);
  const auto* model = std::ranges::find_if(kLlamaCppModels, [&](const LlamaCppModel& each) {
    return family != nullptr && (each.architecture == family->gguf_architecture ||
                                 (is_listed(each.architecture, family->gguf_aliases) &&
                                  each.activation == source.config.style.activation));
  });
  if (family == nullptr || model == kLlamaCppModels.end()) refuse_export(source, "these layers");
  if (const std::string part = lacking_part(source.config, *family, *model); !part.empty())
    refuse_export(source, part);
  if (const std::size_t size = source.config.window.size;
      source.config.has_window() && !model->window)
    refuse_export(
        source, fmt::format("a window of {} (sliding_window)", size),
        fmt::format("give --max-context {}, within which the window hides nothing", size));
  return *model;
}

void refuse_export(const Source& source, std::string_view what, std::string remedy) {
  refuse(Reason::kFeatureUnsupported,
         fmt::format("{}: llama.cpp cannot run a {} model with {}", source.origin,
                     source.config.family, what),
         std::move(remedy));
}

std::size_t window_period(const ModelConfig& config) {
  std::size_t first = 0;
  while (config.window.layers.contains(first)) ++first;
  return first + 1;
}

std::size_t attention_interval(const ModelConfig& config) {
  return std::ranges::find(config.layers, Mixer::kAttn) - config.layers.begin() + 1;
}

}  // namespace plangate
