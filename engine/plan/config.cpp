// SPDX-License-Identifier: Apache-2.0
#include "engine/plan/config.h"

#include <fmt/core.h>

#include <bit>

#include "engine/plan/tensor_table.h"

namespace plangate {
namespace {

constexpr std::size_t kConfigVersion = 2;

void check_shared(std::string_view what, std::size_t shared, std::size_t readers,
                  const JsonOrigin& origin) {
  origin.require(
      readers % shared == 0,
      fmt::format("{} ({}) do not divide the {} heads that read them", what, shared, readers));
}

void check_experts(const ModelConfig& config, const JsonOrigin& origin) {
  const MoeConfig& moe = config.moe;
  origin.require_count("the number of experts", moe.experts, kMaxExperts);
  origin.require_count("the number of experts in all layers", moe.experts * config.layers.size(),
                       kMaxExpertsInAll);
  origin.require_count("the number of experts for each token", moe.active, moe.experts);
  origin.require_count("an expert's size", moe.width, kMaxWidth);
  if (moe.shared_width != 0)
    origin.require_count("the shared expert's size", moe.shared_width, kMaxWidth);
  for (const std::size_t layer : moe.dense_layers)
    origin.require(layer < config.layers.size(), fmt::format("there is no layer {}", layer));
}

void check_gdn(const GdnConfig& gdn, const JsonOrigin& origin) {
  origin.require_count("the number of DeltaNet key heads", gdn.key_heads, kMaxHeads);
  origin.require_count("the number of DeltaNet value heads", gdn.value_heads, kMaxHeads);
  origin.require_count("the DeltaNet key size", gdn.key_dim, kMaxHeadDim);
  origin.require_count("the DeltaNet value size", gdn.value_dim, kMaxHeadDim);
  origin.require_count("the DeltaNet's width", gdn.channels(), kMaxWidth);
  origin.require_count("the convolution's length", gdn.conv_taps, kMaxConvTaps);
  check_shared("the DeltaNet key heads", gdn.key_heads, gdn.value_heads, origin);
}

void check_gain(std::string_view what, float gain, const JsonOrigin& origin) {
  origin.require(gain > 0 && gain < 1e3F, fmt::format("the {}'s gain is {}", what, gain));
}

void check_window(const ModelConfig& config, const JsonOrigin& origin) {
  const WindowConfig& window = config.window;
  origin.require_count("the window", window.size, kMaxContext);
  check_gain("windows' rope", window.rope_gain, origin);
  origin.require(window.own_rope ? config.attention.rotary_dims != 0 : window.rope_gain == 1,
                 "the windows' rope has settings, and no frequencies");
  for (const std::size_t layer : window.layers)
    origin.require(layer < config.layers.size() && config.layers[layer] == Mixer::kAttn,
                   fmt::format("layer {} has a window, and is no attention layer", layer));
}

void check_style(const ModelConfig& config, const JsonOrigin& origin) {
  const LayerStyle& style = config.style;
  const bool hybrid = config.has(Mixer::kGdn) || config.draft_head;
  origin.require(!style.layer_norm || !(hybrid || config.attention.qk_norm),
                 "LayerNorm cannot go with DeltaNet, a draft head, or norms on queries and keys");
  origin.require((style.gated && !style.inner_norms && !style.output_norms) ||
                     !(hybrid || config.moe.experts != 0),
                 "DeltaNet, a draft head and experts need a gated network with no further norms");
  origin.require(!config.learned_positions || !config.draft_head,
                 "a draft head cannot go with learned positions");
}

// Requires that the rest of the config is valid.
void check_rotation(const ModelConfig& config, const JsonOrigin& origin) {
  const std::size_t block = config.hadamard.block;
  origin.require(std::has_single_bit(block),
                 fmt::format("the Hadamard block is {}, and must be a power of two", block));
  origin.require(config.moe.experts == 0, "a mixture of experts cannot be Hadamard-rotated");
  auto unknown = config.hadamard.folded;
  for (const TensorSpec& spec : tensor_table(config)) {
    if (spec.use != Use::kParameter && spec.use != Use::kLookup) unknown.erase(spec.name);
  }
  if (!unknown.empty())
    origin.reject(
        fmt::format("{} is listed as rotated, and is no matrix of this model", *unknown.begin()));
  for (const std::size_t width : rotated_widths(config))
    origin.require(width % block == 0,
                   fmt::format("the Hadamard block of {} does not divide a rotated width of {}",
                               block, width));
}

// The keys of version 2. A config that needs none of them is written as version 1.
Json newer_keys(const ModelConfig& config) {
  Json json = Json::object();
  if (const LayerStyle& style = config.style; style != LayerStyle{}) {
    json["style"] = Json::object({{"layer_norm", style.layer_norm},
                                  {"inner_norms", style.inner_norms},
                                  {"output_norms", style.output_norms},
                                  {"gated", style.gated},
                                  {"activation", style.activation}});
  }
  if (const WindowConfig& window = config.window; window != WindowConfig{}) {
    json["window"] = Json::object({{"size", window.size},
                                   {"layers", Json::array(window.layers)},
                                   {"own_rope", window.own_rope},
                                   {"rope_gain", window.rope_gain}});
  }
  if (config.attention.query_gain != 1) json["query_gain"] = config.attention.query_gain;
  if (config.attention.query_gain_by_layer) json["query_gain_by_layer"] = true;
  if (config.embedding_gain != 1) json["embedding_gain"] = config.embedding_gain;
  if (config.learned_positions) json["learned_positions"] = true;
  return json;
}

void read_newer_keys(const Field& root, ModelConfig& config) {
  if (const auto style = root.find("style")) {
    config.style = {.layer_norm = style->at("layer_norm").boolean(),
                    .inner_norms = style->at("inner_norms").boolean(),
                    .output_norms = style->at("output_norms").boolean(),
                    .gated = style->at("gated").boolean(),
                    .activation = style->at("activation").choice<Nonlinearity>()};
  }
  if (const auto window = root.find("window")) {
    const std::vector<std::size_t> layers = window->at("layers").sizes();
    config.window = {.size = window->at("size").size(1),
                     .layers = {layers.begin(), layers.end()},
                     .own_rope = window->at("own_rope").boolean(),
                     .rope_gain = static_cast<float>(window->at("rope_gain").number())};
  }
  config.attention.query_gain = static_cast<float>(root.number_or("query_gain", 1));
  config.attention.query_gain_by_layer = root.boolean_or("query_gain_by_layer", false);
  config.embedding_gain = static_cast<float>(root.number_or("embedding_gain", 1));
  config.learned_positions = root.boolean_or("learned_positions", false);
}

}  // namespace

void validate(const ModelConfig& config, const JsonOrigin& origin) {
  origin.require_count("the number of layers", config.layers.size(), kMaxLayers);
  origin.require_count("the vocabulary's size", config.vocabulary, kMaxVocabulary);
  origin.require_count("the hidden size", config.hidden, kMaxWidth);
  if (config.moe.experts == 0 || !config.moe.dense_layers.empty())
    origin.require_count("the feed-forward size", config.ffn, kMaxWidth);
  origin.require_count("the context length", config.context, kMaxContext);
  origin.require(
      config.norm_epsilon >= 0 && config.norm_epsilon <= 1,
      fmt::format("the norm's epsilon is {}, and must be from 0 to 1", config.norm_epsilon));

  const AttentionConfig& attention = config.attention;
  origin.require_count("the number of attention heads", attention.heads, kMaxHeads);
  origin.require_count("the number of key/value heads", attention.kv_heads, kMaxHeads);
  origin.require_count("the head size", attention.head_dim, kMaxHeadDim);
  origin.require_count("the attention's width", attention.query_width(), kMaxWidth);
  check_shared("the key/value heads", attention.kv_heads, attention.heads, origin);
  if (!config.learned_positions || attention.rotary_dims != 0)
    origin.require_count("the number of rotary dimensions", attention.rotary_dims,
                         attention.head_dim);
  origin.require(attention.rotary_dims % 2 == 0,
                 fmt::format("{} rotary dimensions cannot be paired", attention.rotary_dims));
  check_gain("rope", attention.rope_gain, origin);
  check_gain("query", attention.query_gain, origin);
  check_gain("embedding", config.embedding_gain, origin);
  check_style(config, origin);

  if (config.window != WindowConfig{}) check_window(config, origin);
  if (config.has(Mixer::kGdn)) check_gdn(config.gdn, origin);
  if (config.moe != MoeConfig{}) check_experts(config, origin);
  if (config.hadamard != HadamardConfig{}) check_rotation(config, origin);
}

Json to_json(const ModelConfig& config) {
  const AttentionConfig& attention = config.attention;
  Json newer = newer_keys(config);
  Json json = Json::object({
      {"format", kConfigFormat},
      {"version", newer.members().empty() ? std::size_t{1} : kConfigVersion},
      {"family", config.family},
      {"vocabulary", config.vocabulary},
      {"hidden", config.hidden},
      {"ffn", config.ffn},
      {"context", config.context},
      {"norm_epsilon", config.norm_epsilon},
      {"tied_head", config.tied_head},
      {"ffn_bias", config.ffn_bias},
      {"stop_tokens", Json::array(config.stop_tokens)},
      {"attention", Json::object({{"heads", attention.heads},
                                  {"kv_heads", attention.kv_heads},
                                  {"head_dim", attention.head_dim},
                                  {"rotary_dims", attention.rotary_dims},
                                  {"rope_gain", attention.rope_gain},
                                  {"qkv_bias", attention.qkv_bias},
                                  {"out_bias", attention.out_bias},
                                  {"qk_norm", attention.qk_norm},
                                  {"output_gate", attention.output_gate}})},
  });
  if (config.has(Mixer::kGdn)) {
    const GdnConfig& gdn = config.gdn;
    json["gdn"] = Json::object({{"key_heads", gdn.key_heads},
                                {"value_heads", gdn.value_heads},
                                {"key_dim", gdn.key_dim},
                                {"value_dim", gdn.value_dim},
                                {"conv_taps", gdn.conv_taps},
                                {"tiled_output", gdn.tiled_output}});
  }
  if (const MoeConfig& moe = config.moe; moe.experts != 0) {
    json["moe"] = Json::object({{"experts", moe.experts},
                                {"active", moe.active},
                                {"width", moe.width},
                                {"shared_width", moe.shared_width},
                                {"normalise", moe.normalise},
                                {"dense_layers", Json::array(moe.dense_layers)}});
  }
  if (const HadamardConfig& hadamard = config.hadamard; hadamard.block != 0) {
    json["hadamard"] = Json::object({{"block", hadamard.block},
                                     {"embedding", hadamard.embedding},
                                     {"folded", Json::array(hadamard.folded)}});
  }
  if (config.draft_head) json["draft_head"] = true;
  for (const auto& [key, value] : newer.members()) json[key] = value;
  json["layers"] = Json::array(config.layers);
  return json;
}

ModelConfig config_from(const Json& json, const JsonOrigin& origin) {
  const Field root(json, origin);
  root.format_version(kConfigFormat, kConfigVersion);
  ModelConfig config;
  config.family = root.at("family").string();
  config.vocabulary = root.at("vocabulary").size();
  config.hidden = root.at("hidden").size();
  config.ffn = root.at("ffn").size();
  config.context = root.at("context").size();
  config.norm_epsilon = static_cast<float>(root.at("norm_epsilon").number());
  config.tied_head = root.at("tied_head").boolean();
  config.ffn_bias = root.at("ffn_bias").boolean();
  config.draft_head = root.boolean_or("draft_head", false);
  for (const Field& token : root.at("stop_tokens").items())
    config.stop_tokens.push_back(token.size(0, kMaxVocabulary));
  for (const Field& layer : root.at("layers").items())
    config.layers.push_back(layer.choice<Mixer>());
  const Field attention = root.at("attention");
  config.attention = {.heads = attention.at("heads").size(),
                      .kv_heads = attention.at("kv_heads").size(),
                      .head_dim = attention.at("head_dim").size(),
                      .rotary_dims = attention.at("rotary_dims").size(),
                      .rope_gain = static_cast<float>(attention.at("rope_gain").number()),
                      .qkv_bias = attention.at("qkv_bias").boolean(),
                      .out_bias = attention.at("out_bias").boolean(),
                      .qk_norm = attention.at("qk_norm").boolean(),
                      .output_gate = attention.at("output_gate").boolean()};
  if (config.has(Mixer::kGdn)) {
    const Field gdn = root.at("gdn");
    config.gdn = {.key_heads = gdn.at("key_heads").size(),
                  .value_heads = gdn.at("value_heads").size(),
                  .key_dim = gdn.at("key_dim").size(),
                  .value_dim = gdn.at("value_dim").size(),
                  .conv_taps = gdn.at("conv_taps").size(),
                  .tiled_output = gdn.at("tiled_output").boolean()};
  }
  if (const auto moe = root.find("moe")) {
    const std::vector<std::size_t> dense = moe->at("dense_layers").sizes();
    config.moe = {.experts = moe->at("experts").size(1),
                  .active = moe->at("active").size(),
                  .width = moe->at("width").size(),
                  .shared_width = moe->at("shared_width").size(),
                  .normalise = moe->at("normalise").boolean(),
                  .dense_layers = {dense.begin(), dense.end()}};
  }
  if (const auto hadamard = root.find("hadamard")) {
    config.hadamard.block = hadamard->at("block").size(1);
    config.hadamard.embedding = hadamard->at("embedding").boolean();
    for (const Field& name : hadamard->at("folded").items())
      config.hadamard.folded.insert(name.string());
  }
  read_newer_keys(root, config);
  validate(config, origin);
  return config;
}

}  // namespace plangate
