// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/import/hf.h"
#include "engine/import/keys.h"
#include "engine/import/stops.h"

namespace plangate {
namespace {

bool is_on(const Switch& setting, const Field& text) {
  return setting.key.empty() ? setting.value : text.boolean_or(setting.key, setting.value);
}

[[noreturn]] void refuse_feature(const Field& root, std::string_view what,
                                 std::string remedy = "use a model without it") {
  refuse(Reason::kFeatureUnsupported, fmt::format("{}: {} is not supported", root.file(), what),
         std::move(remedy));
}

void refuse_unsupported(const Field& root, const Field& text) {
  for (const Field* level : {&root, &text}) {
    // transformers takes a null for false.
    if (level->json().find("is_causal") != nullptr && !level->boolean_or("is_causal", false))
      refuse_feature(root, "attention to later tokens (is_causal is not true)");
  }
  if (root.find("q4nx_hadamard"))
    refuse_feature(root, "a Q4NX pack in a rotated basis (q4nx_hadamard)",
                   "use the GGUF file that it was made from");
  if (text.boolean_or("rope_interleaved", false)) refuse_feature(root, "rope_interleaved");
}

std::vector<Mixer> layers_of(const Field& text, const Family& family) {
  std::vector<Mixer> layers(size_in(text, family, "num_hidden_layers", kMaxLayers), Mixer::kAttn);
  if (const auto types = text.find("layer_types")) {
    const std::vector<Field> items = types->items();
    if (items.size() != layers.size())
      types->reject(fmt::format("{} long, as num_hidden_layers says", layers.size()));
    for (std::size_t i = 0; i < items.size(); ++i) {
      if (family.has_delta_net() && items[i].string() == "linear_attention") {
        layers[i] = Mixer::kGdn;
      } else if (!is_listed(items[i].string(), "full_attention sliding_attention")) {
        refuse_feature(text, fmt::format("the layer type \"{}\"", items[i].string()));
      }
    }
  } else if (family.has_delta_net()) {
    const auto given = text.find("full_attention_interval");
    const std::size_t interval = given ? given->size(1) : family.default_attention_interval;
    for (std::size_t i = 0; i < layers.size(); ++i)
      layers[i] = (i + 1) % interval == 0 ? Mixer::kAttn : Mixer::kGdn;
  }
  return layers;
}

Nonlinearity activation_of(const Field& text, const Family& family) {
  const std::string_view key = key_in(text, family, "hidden_act");
  const std::string name = text.string_or(key, name_of(family.style.activation));
  const auto activation =
      name == "swish"         ? Nonlinearity::kSilu
      : name == "gelu_python" ? Nonlinearity::kGelu
      : is_listed(name, "gelu_new gelu_fast gelu_accurate gelu_pytorch_tanh gelu_python_tanh")
          ? Nonlinearity::kGeluTanh
          : parse_enum<Nonlinearity>(name);
  // DeltaNet's convolution takes it too.
  if (family.has_delta_net() && activation != Nonlinearity::kSilu)
    refuse_feature(text, fmt::format("{} \"{}\" (only silu is)", key, name));
  if (!activation)
    refuse_feature(text,
                   fmt::format("{} \"{}\" (silu, gelu, gelu_new, relu and relu2 are)", key, name));
  return *activation;
}

AttentionConfig attention_of(const Field& text, const Family& family, std::size_t hidden) {
  AttentionConfig attention{.heads = size_in(text, family, "num_attention_heads", kMaxHeads),
                            .qkv_bias = is_on(family.qkv_bias, text),
                            .out_bias = is_on(family.out_bias, text),
                            .qk_norm = family.qk_norm,
                            .output_gate = is_on(family.output_gate, text),
                            .query_gain_by_layer = is_on(family.scales_scores_by_layer, text)};
  attention.kv_heads = size_in(text, family, "num_key_value_heads", kMaxHeads, attention.heads);
  // No model has more of them than heads, so a default that does is not meant.
  if (!text.find("num_key_value_heads"))
    attention.kv_heads = std::min(attention.kv_heads, attention.heads);
  attention.head_dim = size_in(text, family, "head_dim", kMaxHeadDim, hidden / attention.heads);
  const std::size_t scalar = !is_on(family.scales_scores, text) ? 1
                             : family.score_scalar_key.empty()
                                 ? attention.head_dim
                                 : size_in(text, family, family.score_scalar_key, kMaxWidth);
  attention.query_gain = query_gain_for(attention.head_dim, scalar);
  return attention;
}

MoeConfig experts_of(const Field& text, const Family& family, const FamilyExperts& kind,
                     std::size_t layers) {
  const auto size = [&](std::string_view key, std::size_t high) {
    return size_in(text, family, key, high);
  };
  MoeConfig moe{
      .experts =
          size(text.find("num_local_experts") ? "num_local_experts" : "num_experts", kMaxExperts),
      .active = size("num_experts_per_tok", kMaxExperts),
      .width = size("moe_intermediate_size", kMaxWidth),
      .shared_width = kind.shared ? size("shared_expert_intermediate_size", kMaxWidth) : 0,
      .normalise = is_on(kind.normalise, text)};
  if (!kind.dense_layers) return moe;
  const auto step = text.find("decoder_sparse_step");
  const auto listed = text.find("mlp_only_layers");
  const std::vector<std::size_t> dense = listed ? listed->sizes() : std::vector<std::size_t>();
  for (std::size_t layer = 0; layer < layers; ++layer) {
    if (std::ranges::count(dense, layer) != 0 || (step && (layer + 1) % step->size(1) != 0))
      moe.dense_layers.insert(layer);
  }
  return moe;
}

}  // namespace

std::string_view key_in(const Field& text, const Family& family, std::string_view usual) {
  const auto name = std::ranges::find(family.key_names, usual, &KeyName::usual);
  return name == family.key_names.end() || (name->usual_wins && text.find(usual)) ? usual
                                                                                  : name->own;
}

std::size_t size_in(const Field& text, const Family& family, std::string_view usual,
                    std::size_t high, std::optional<std::size_t> absent) {
  const std::string_view key = key_in(text, family, usual);
  const auto known = std::ranges::find(family.default_sizes, key, &DefaultSize::key);
  if (text.json().find(key) == nullptr && known != family.default_sizes.end()) return known->value;
  return absent && !text.find(key) ? *absent : text.at(key).size(1, high);
}

const Family& family_of(const Field& root) {
  const std::string type = root.at("model_type").string();
  for (const Family& family : kFamilies) {
    if (type == family.name || type == fmt::format("{}_text", family.name) ||
        type + "_text" == family.name || is_listed(type, family.alias))
      return family;
  }
  refuse(Reason::kArchitectureUnknown,
         fmt::format("{}: model_type is \"{}\"; the supported types are {}", root.file(), type,
                     join(collect(kFamilies, &Family::name))),
         "use a model of one of those families");
}

HfSettings::HfSettings(const Path& folder)
    : json_(read_json(folder / "config.json")),
      origin_{(folder / "config.json").string(), Reason::kConfigInvalid,
              "mend config.json, or get it again"} {}

// A model that has no other parts reads its own level.
Field HfSettings::text() const {
  Field whole = root();
  const Family& family = family_of(whole);
  const bool has_parts = (family.has_delta_net() || family.name.ends_with("_text")) &&
                         !whole.at("model_type").string().ends_with("_text");
  if (!has_parts && whole.find("hidden_size")) return whole;
  return whole.find("text_config").value_or(whole);
}

HfConfig read_hf_config(const Path& folder) {
  const HfSettings file(folder);
  const JsonOrigin& origin = file.origin();
  const Field root = file.root();
  const Family& family = family_of(root);
  const Field text = file.text();
  refuse_unsupported(root, text);

  HfConfig config{.family = family};
  ModelConfig& model = config.model;
  model.vocabulary = size_in(text, family, "vocab_size", kMaxVocabulary);
  model.hidden = size_in(text, family, "hidden_size", kMaxWidth);
  model.context =
      size_in(text, family, "max_position_embeddings", kMaxContext, family.default_context);
  const std::string_view epsilon = key_in(text, family, "rms_norm_eps");
  model.norm_epsilon = static_cast<float>(
      text.json().find(epsilon) == nullptr ? family.default_epsilon : text.at(epsilon).number());
  model.tied_head = root.boolean_or("tie_word_embeddings",
                                    text.boolean_or("tie_word_embeddings", family.tied_by_default));
  model.ffn_bias = is_on(family.ffn_bias, text);
  set_family(model, family);
  model.style.activation = activation_of(text, family);
  model.layers = layers_of(text, family);
  if (family.experts) model.moe = experts_of(text, family, *family.experts, model.layers.size());
  if (!family.experts || !model.moe.dense_layers.empty())
    model.ffn = size_in(text, family, "intermediate_size", kMaxWidth,
                        family.style.gated ? std::nullopt : std::optional(4 * model.hidden));
  model.attention = attention_of(text, family, model.hidden);
  if (family.has_rope()) read_hf_rope(text, config);
  read_hf_window(text, config);
  if (model.has(Mixer::kGdn)) {
    model.gdn = {.key_heads = size_in(text, family, "linear_num_key_heads", kMaxHeads),
                 .value_heads = size_in(text, family, "linear_num_value_heads", kMaxHeads),
                 .key_dim = size_in(text, family, "linear_key_head_dim", kMaxHeadDim),
                 .value_dim = size_in(text, family, "linear_value_head_dim", kMaxHeadDim),
                 .conv_taps = size_in(text, family, "linear_conv_kernel_dim", kMaxConvTaps, 4)};
  }

  model.stop_tokens = hf_stop_tokens(folder, root);
  validate(model, origin);
  return config;
}

}  // namespace plangate
