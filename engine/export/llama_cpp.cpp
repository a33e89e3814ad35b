// SPDX-License-Identifier: Apache-2.0
#include "engine/export/llama_cpp.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string>

#include "engine/import/families/table.h"

namespace plangate {
namespace {

// A family is exported only once its architecture has been read in llama.cpp, and has a row here.
constexpr std::array kLlamaCppModels{
    LlamaCppModel{
        .architecture = "llama", .qkv_bias = true, .other_biases = true, .rope_divisors = true},
    LlamaCppModel{.architecture = "qwen2", .qkv_bias = true, .any_head_size = false},
    LlamaCppModel{.architecture = "qwen3", .qkv_bias = true},
    LlamaCppModel{.architecture = "qwen3moe", .qkv_bias = true},
    LlamaCppModel{.architecture = "qwen35", .partial_rope = true},
    LlamaCppModel{.architecture = "qwen35moe", .partial_rope = true},
};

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
  if (attention.rotary_dims != attention.head_dim && !model.partial_rope)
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
  return "";
}

}  // namespace

const LlamaCppModel& llama_cpp_model(const Source& source) {
  const Family* family = find_family(source.config.family);
  const auto* model =
      std::ranges::find(kLlamaCppModels, family != nullptr ? family->gguf_architecture : "",
                        &LlamaCppModel::architecture);
  if (family == nullptr || model == kLlamaCppModels.end()) refuse_export(source, "these layers");
  if (const std::string part = lacking_part(source.config, *family, *model); !part.empty())
    refuse_export(source, part);
  return *model;
}

void refuse_export(const Source& source, std::string_view what) {
  refuse(Reason::kFeatureUnsupported,
         fmt::format("{}: llama.cpp cannot run a {} model with {}", source.origin,
                     source.config.family, what),
         "keep the model as a pack");
}

std::size_t attention_interval(const ModelConfig& config) {
  return std::ranges::find(config.layers, Mixer::kAttn) - config.layers.begin() + 1;
}

}  // namespace plangate
