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
#include "engine/import/stops.h"

namespace plangate {
namespace {

bool is_on(const Switch& setting, const Field& text) {
  return setting.key.empty() ? setting.value : text.boolean_or(setting.key, setting.value);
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
    for (const std::string_view key : {"quantization_config", "quantization"}) {
      if (const auto quantisation = level->find(key)) {
        refuse_feature(root,
                       fmt::format("{} with quant_method \"{}\"", key,
                                   quantisation->string_or("quant_method", "unnamed")),
                       "use the unquantised checkpoint, or a GGUF file");
      }
    }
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
      } else if (items[i].string() != "full_attention") {
        refuse_feature(text, fmt::format("the layer type \"{}\"", items[i].string()));
      }
    }
  } else if (family.has_delta_net()) {
    const auto given = text.find("full_attention_interval");
    const std::size_t interval = given ? given->size(1) : family.default_attention_interval;
    for (std::size_t i = 0; i < layers.size(); ++i)
      layers[i] = (i + 1) % interval == 0 ? Mixer::kAttn : Mixer::kGdn;
  } else if (text.boolean_or("use_sliding_window", false) &&
             text.size_or("max_window_layers", 28) < layers.size()) {
    refuse_feature(text, "sliding-window attention (use_sliding_window)");
  }
  return layers;
}

MoeConfig experts_of(const Field& text, const FamilyExperts& kind, std::size_t layers) {
  const auto count = text.find("num_local_experts");
  MoeConfig moe{.experts = (count ? *count : text.at("num_experts")).size(1, kMaxExperts),
                .active = text.at("num_experts_per_tok").size(),
                .width = text.at("moe_intermediate_size").size(),
                .shared_width = kind.shared ? text.at("shared_expert_intermediate_size").size() : 0,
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

// transformers 5 writes rope_parameters; 4 writes rope_theta beside rope_scaling, which wins.
void read_rope(const Field& text, HfConfig& config) {
  const auto setting = [&](std::string_view key) -> std::optional<Field> {
    for (const std::string_view group : {"rope_scaling", "rope_parameters"}) {
      const auto settings = text.find(group);
      if (settings && settings->find(key)) return settings->find(key);
      if (settings && key == "rope_type" && settings->find("type")) return settings->find("type");
    }
    return key == "factor" ? std::nullopt : text.find(key);
  };
  const auto number = [&](std::string_view key, double absent) {
    return setting(key) ? setting(key)->number() : absent;
  };
  const auto required = [&](std::string_view key) {
    if (!setting(key))
      refuse(Reason::kConfigInvalid, fmt::format("{}: this rope_type needs {}", text.file(), key),
             "add it to the rope's settings");
    return setting(key)->number();
  };
  // transformers has no default for these once they are null.
  for (const std::string_view key : {"rope_theta", "partial_rotary_factor"}) {
    for (const auto& level :
         {std::optional(text), text.find("rope_parameters"), text.find("rope_scaling")}) {
      if (!setting(key) && level && level->json().find(key) != nullptr)
        static_cast<void>(level->at(key));
    }
  }

  AttentionConfig& attention = config.model.attention;
  const double share = number("partial_rotary_factor", config.family.default_rotary_share);
  if (!(share > 0 && share <= 1)) setting("partial_rotary_factor")->reject("above 0 and at most 1");
  attention.rotary_dims = static_cast<std::size_t>(static_cast<double>(attention.head_dim) * share);

  RopeSettings& rope = config.rope;
  rope.theta = number("rope_theta", rope.theta);
  if (const auto type = setting("rope_type"))
    rope.scaling = rope_scaling_named(type->string(), text.file());
  if (rope.scaling == RopeScaling::kDefault) return;
  rope.factor = required("factor");
  rope.original_context =
      number("original_max_position_embeddings", static_cast<double>(config.model.context));
  if (rope.scaling == RopeScaling::kLlama3) {
    rope.low_frequency_factor = required("low_freq_factor");
    rope.high_frequency_factor = required("high_freq_factor");
  } else if (rope.scaling == RopeScaling::kYarn) {
    rope.beta_fast = number("beta_fast", rope.beta_fast);
    rope.beta_slow = number("beta_slow", rope.beta_slow);
    rope.whole_ramp_ends = !setting("truncate") || setting("truncate")->boolean();
    const bool ratio = number("mscale", 0) != 0 && number("mscale_all_dim", 0) != 0;
    const double gain = ratio ? yarn_gain(rope.factor, number("mscale", 0)) /
                                    yarn_gain(rope.factor, number("mscale_all_dim", 0))
                              : yarn_gain(rope.factor);
    attention.rope_gain = static_cast<float>(number("attention_factor", gain));
  }
}

}  // namespace

HfConfig read_hf_config(const Path& folder) {
  const Path path = folder / "config.json";
  const Json json = read_json(path);
  const JsonOrigin origin{path.string(), Reason::kConfigInvalid,
                          "mend config.json, or get it again"};
  const Field root(json, origin);
  const Family& family = family_of(root);
  const Field text = root.find("text_config").value_or(root);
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
  if (family.experts) model.moe = experts_of(text, *family.experts, model.layers.size());
  if (!family.experts || !model.moe.dense_layers.empty())
    model.ffn = text.at("intermediate_size").size(1, kMaxWidth);

  AttentionConfig& attention = model.attention;
  attention.heads = text.at("num_attention_heads").size(1, kMaxHeads);
  attention.kv_heads = text.size_or("num_key_value_heads", attention.heads);
  attention.head_dim = text.find("head_dim") ? text.at("head_dim").size(1, kMaxHeadDim)
                                             : model.hidden / attention.heads;
  attention.out_bias = is_on(family.out_bias, text);
  attention.qkv_bias = is_on(family.qkv_bias, text);
  attention.qk_norm = family.qk_norm;
  attention.output_gate = is_on(family.output_gate, text);
  read_rope(text, config);
  if (model.has(Mixer::kGdn)) {
    model.gdn = {.key_heads = text.at("linear_num_key_heads").size(),
                 .value_heads = text.at("linear_num_value_heads").size(),
                 .key_dim = text.at("linear_key_head_dim").size(),
                 .value_dim = text.at("linear_value_head_dim").size(),
                 .conv_taps = text.size_or("linear_conv_kernel_dim", 4)};
  }

  model.stop_tokens = hf_stop_tokens(folder, root);
  validate(model, origin);
  return config;
}

}  // namespace plangate
