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

// A key that is left out takes the family's default, or else `absent`. Without either it is
// refused.
std::size_t size_in(const Field& text, const Family& family, std::string_view key, std::size_t high,
                    std::optional<std::size_t> absent = std::nullopt) {
  const auto usual = std::ranges::find(family.default_sizes, key, &DefaultSize::key);
  if (text.json().find(key) == nullptr && usual != family.default_sizes.end()) return usual->value;
  return absent && !text.find(key) ? *absent : text.at(key).size(1, high);
}

const Family& family_of(const Field& root) {
  const std::string type = root.at("model_type").string();
  std::vector<std::string_view> supported;
  for (const Family& family : kFamilies) {
    if (type == family.name || type == fmt::format("{}_text", family.name)) return family;
    supported.push_back(family.name);
  }
  refuse(Reason::kArchitectureUnknown,
         fmt::format("{}: model_type is \"{}\"; the supported types are {}", root.file(), type,
                     join(supported)),
         "use a model of one of those families");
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
  if (const std::string activation = text.string_or("hidden_act", "silu");
      activation != "silu" && activation != "swish") {
    refuse_feature(root, fmt::format("hidden_act \"{}\" (only silu is)", activation));
  }
  if (root.find("q4nx_hadamard"))
    refuse_feature(root, "a Q4NX pack in a rotated basis (q4nx_hadamard)",
                   "use the GGUF file that it was made from");
  if (text.boolean_or("rope_interleaved", false)) refuse_feature(root, "rope_interleaved");
}

std::vector<Mixer> layers_of(const Field& text, const Family& family) {
  std::vector<Mixer> layers(text.at("num_hidden_layers").size(1, kMaxLayers), Mixer::kAttn);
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

std::optional<std::size_t> window_of(const Field& text, WindowRule rule) {
  constexpr std::size_t kUsualWindow = 4096;
  const bool switched = rule != WindowRule::kAlways;
  if (rule == WindowRule::kNever || (switched && !text.boolean_or("use_sliding_window", false)))
    return std::nullopt;
  if (const auto given = text.find("sliding_window")) return given->size();
  return switched && text.json().find("sliding_window") == nullptr ? std::optional(kUsualWindow)
                                                                   : std::nullopt;
}

// A window as long as the context hides nothing.
void refuse_window(const Field& text, WindowRule rule, const ModelConfig& model) {
  const auto types = text.find("layer_types");
  const bool listed = types && std::ranges::any_of(types->items(), [](const Field& type) {
                        return type.string() == "sliding_attention";
                      });
  const std::optional<std::size_t> window = window_of(text, rule);
  if (listed && !window)
    refuse_feature(text, "the layer type \"sliding_attention\" with no window");
  if (!window || *window >= model.context) return;
  if (rule == WindowRule::kSwitched || listed ||
      (!types && (rule == WindowRule::kAlways ||
                  text.size_or("max_window_layers", 28) < model.layers.size())))
    refuse_feature(text, fmt::format("sliding-window attention (sliding_window is {}, in a context "
                                     "of {})",
                                     *window, model.context));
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

HfSettings::HfSettings(const Path& folder)
    : json_(read_json(folder / "config.json")),
      origin_{(folder / "config.json").string(), Reason::kConfigInvalid,
              "mend config.json, or get it again"} {}

// A model that has no other parts reads its own level.
Field HfSettings::text() const {
  Field whole = root();
  const bool has_parts =
      family_of(whole).has_delta_net() && !whole.at("model_type").string().ends_with("_text");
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
  model.family = family.name;
  model.vocabulary = text.at("vocab_size").size(1, kMaxVocabulary);
  model.hidden = text.at("hidden_size").size(1, kMaxWidth);
  model.context = text.find("max_position_embeddings")
                      ? text.at("max_position_embeddings").size(1, kMaxContext)
                      : family.default_context;
  model.norm_epsilon = text.json().find("rms_norm_eps") == nullptr
                           ? 1e-6F
                           : static_cast<float>(text.at("rms_norm_eps").number());
  model.tied_head =
      root.boolean_or("tie_word_embeddings", text.boolean_or("tie_word_embeddings", false));
  model.ffn_bias = is_on(family.ffn_bias, text);
  model.layers = layers_of(text, family);
  if (family.experts) model.moe = experts_of(text, family, *family.experts, model.layers.size());
  if (!family.experts || !model.moe.dense_layers.empty())
    model.ffn = text.at("intermediate_size").size(1, kMaxWidth);

  AttentionConfig& attention = model.attention;
  attention.heads = text.at("num_attention_heads").size(1, kMaxHeads);
  attention.kv_heads = size_in(text, family, "num_key_value_heads", kMaxHeads, attention.heads);
  // No model has more of them than heads, so a default that does is not meant.
  if (!text.find("num_key_value_heads"))
    attention.kv_heads = std::min(attention.kv_heads, attention.heads);
  attention.head_dim =
      size_in(text, family, "head_dim", kMaxHeadDim, model.hidden / attention.heads);
  attention.out_bias = is_on(family.out_bias, text);
  attention.qkv_bias = is_on(family.qkv_bias, text);
  attention.qk_norm = family.qk_norm;
  attention.output_gate = is_on(family.output_gate, text);
  read_hf_rope(text, config);
  refuse_window(text, family.window, model);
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
