// SPDX-License-Identifier: Apache-2.0
#include "engine/export/gguf_keys.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/progress.h"
#include "engine/import/gguf_names.h"
#include "engine/import/gguf_rotation.h"

namespace plangate {
namespace {

[[noreturn]] void refuse_setting(const Source& source, std::string_view what) {
  refuse(Reason::kFeatureUnsupported,
         fmt::format("{}: GGUF cannot describe {}", source.origin, what),
         "keep the model as a pack");
}

const Family& exported_family(const Source& source) {
  const ModelConfig& config = source.config;
  const Family* family = find_family(config.family);
  if (family == nullptr) refuse_setting(source, "the family " + config.family);
  if (config.attention.output_gate != family->output_gate.value ||
      config.attention.qk_norm != family->qk_norm ||
      (config.has(Mixer::kGdn) && !family->has_delta_net()))
    refuse_setting(source, fmt::format("this form of {}", config.family));
  return *family;
}

std::size_t attention_interval(const Source& source) {
  const std::vector<Mixer>& layers = source.config.layers;
  const std::size_t interval = std::ranges::find(layers, Mixer::kAttn) - layers.begin() + 1;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    if ((layers[i] == Mixer::kAttn) != ((i + 1) % interval == 0))
      refuse_setting(source, "attention layers at uneven intervals");
  }
  return interval;
}

void add_shapes(const Source& source, const std::string& prefix, GgufWriter& writer) {
  const ModelConfig& config = source.config;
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
  size("rope.dimension_count", config.attention.rotary_dims);
  writer.add_float(prefix + "attention.layer_norm_rms_epsilon", config.norm_epsilon);
  if (exported_family(source).has_delta_net()) {
    size("full_attention_interval", attention_interval(source));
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

// What divides each frequency of the keys to give the model's own.
void add_rope_divisors(const std::vector<float>& plain, const std::vector<float>& wanted,
                       GgufWriter& writer) {
  std::vector<float> divisors;
  bool exact = true;
  for (std::size_t i = 0; i < plain.size(); ++i) {
    const float nearest = plain[i] / wanted[i];
    const std::array near{nearest, std::nextafter(nearest, 0.0F),
                          std::nextafter(nearest, INFINITY)};
    const auto* found =
        std::ranges::find_if(near, [&](float d) { return plain[i] / d == wanted[i]; });
    exact = exact && found != near.end();
    divisors.push_back(found != near.end() ? *found : nearest);
  }
  if (!exact) notice("lossy: GGUF gives some rope frequencies only to within their last bit");
  writer.add_tensor("rope_freqs.weight", std::array{divisors.size()}, 0,
                    divisors.size() * sizeof(float),
                    [divisors](OutputFile& out) { out.append(bytes_of(divisors)); });
}

void add_rope(const Source& source, const std::string& prefix, GgufWriter& writer) {
  const RopeSettings given = source.rope.value_or(RopeSettings{});
  const auto key = [&](const std::string& name, double value) {
    writer.add_float(prefix + name, static_cast<float>(value));
    return static_cast<float>(value);
  };
  RopeSettings written{.theta = key("rope.freq_base", given.theta)};
  double gain = 1;
  if (given.scaling == RopeScaling::kLinear || given.scaling == RopeScaling::kYarn) {
    written.scaling = given.scaling;
    writer.add_string(prefix + "rope.scaling.type", name_of(given.scaling));
    written.factor = key("rope.scaling.factor", given.factor);
  }
  if (given.scaling == RopeScaling::kYarn) {
    written.original_context = std::floor(std::min<double>(given.original_context, kMaxContext));
    writer.add_size(prefix + "rope.scaling.original_context_length",
                    std::lround(written.original_context));
    written.beta_fast = key("rope.scaling.yarn_beta_fast", given.beta_fast);
    written.beta_slow = key("rope.scaling.yarn_beta_slow", given.beta_slow);
    gain = yarn_gain(written.factor);
  }
  const AttentionConfig& attention = source.config.attention;
  if (static_cast<float>(gain) != attention.rope_gain)
    key("rope.scaling.attn_factor", attention.rope_gain / gain);
  const std::vector<float> plain = rope_frequencies(written, attention.rotary_dims, source.origin);
  const std::vector<float> wanted = source.tensors.find(kRopeName)->second.all_floats();
  if (plain != wanted) add_rope_divisors(plain, wanted, writer);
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

enum TokenType : std::int32_t { kNormal = 1, kUnknown, kControl, kUserDefined, kUnused, kByte };

void add_vocabulary(const TokenizerSpec& spec, std::size_t size, GgufWriter& writer) {
  const bool scored = spec.alphabet == Alphabet::kCharacters;
  std::vector<std::string> tokens;
  std::vector<std::int32_t> types;
  for (const std::string& piece : spec.pieces) {
    tokens.push_back(scored ? piece : to_printable(piece));
    types.push_back(scored && piece.size() == 6 && piece.starts_with("<0x") ? kByte : kNormal);
  }
  for (const AddedToken& added : spec.added) {
    tokens[added.id] = spec.pieces[added.id];
    types[added.id] = added.id == spec.unknown ? kUnknown : added.special ? kControl : kUserDefined;
  }
  tokens.resize(std::max(size, tokens.size()));
  types.resize(tokens.size());
  for (std::size_t id = 0; id < tokens.size(); ++id) {
    if (!tokens[id].empty()) continue;
    tokens[id] = fmt::format("[PAD{}]", id);
    types[id] = kUnused;
  }
  writer.add_strings("tokenizer.ggml.tokens", tokens);
  writer.add_ints("tokenizer.ggml.token_type", types);
  if (scored) {
    std::vector<float> scores = spec.scores;
    scores.resize(tokens.size(), std::numeric_limits<float>::lowest());
    writer.add_floats("tokenizer.ggml.scores", scores);
    writer.add_bool("tokenizer.ggml.add_space_prefix", spec.space_prefix != SpacePrefix::kNone);
    return;
  }
  std::vector<std::string> merges;
  merges.reserve(spec.merges.size());
  for (const auto& [left, right] : spec.merges)
    merges.push_back(tokens[left] + " " + tokens[right]);
  writer.add_strings("tokenizer.ggml.merges", merges);
}

void add_tokenizer(const Source& source, GgufWriter& writer) {
  const std::optional<TokenizerSpec> spec = source.tokenizer();
  const auto pre =
      spec && spec->alphabet == Alphabet::kBytes ? gguf_pre_tokenizer(*spec) : std::nullopt;
  const std::vector<Token>& stops = source.config.stop_tokens;
  for (std::size_t i = 0; i < std::min<std::size_t>(stops.size(), 3); ++i)
    writer.add_size(fmt::format("tokenizer.ggml.{}_token_id", names("eos", "eot", "eom")[i]),
                    stops[i]);
  if (!spec || (!pre && spec->scores.empty()) || spec->before.size() > 1 ||
      (!spec->after.empty() && (stops.empty() || spec->after != std::vector{stops.front()}))) {
    if (spec) notice("GGUF cannot describe this tokenizer, so it is left out");
    return writer.add_string("tokenizer.ggml.model", "no_vocab");
  }
  writer.add_string("tokenizer.ggml.model", pre ? "gpt2" : "llama");
  if (pre) writer.add_string("tokenizer.ggml.pre", *pre);
  add_vocabulary(*spec, source.config.vocabulary, writer);
  writer.add_bool("tokenizer.ggml.add_bos_token", !spec->before.empty());
  writer.add_bool("tokenizer.ggml.add_eos_token", !spec->after.empty());
  if (!spec->before.empty()) writer.add_size("tokenizer.ggml.bos_token_id", spec->before.front());
}

}  // namespace

void add_model_keys(const Source& source, GgufWriter& writer) {
  const std::string architecture(exported_family(source).gguf_architecture);
  writer.add_string("general.architecture", architecture);
  add_shapes(source, architecture + ".", writer);
  add_rope(source, architecture + ".", writer);
  if (source.config.hadamard.block != 0) add_rotation(source, writer);
  add_tokenizer(source, writer);
}

}  // namespace plangate
