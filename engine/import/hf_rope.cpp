// SPDX-License-Identifier: Apache-2.0
// The rope's settings in config.json, with the precedence that transformers gives them.
#include <fmt/core.h>

#include <cmath>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "engine/base/portable_math.h"
#include "engine/base/progress.h"
#include "engine/import/hf.h"

namespace plangate {
namespace {

// A setting that may also stand outside the block. A null has no default in transformers.
std::optional<Field> in_block_or_beside(const Field& block, const Field& text,
                                        std::string_view key) {
  for (const Field* level : {&block, &text}) {
    if (level->json().find(key) != nullptr) return level->at(key);
  }
  return std::nullopt;
}

void read_rotary_dims(const Field& block, const Field& text, HfConfig& config) {
  constexpr std::string_view kKey = "partial_rotary_factor";
  double share = config.family.default_rotary_share.value_or(1);
  const bool partial = config.family.default_rotary_share.has_value();
  const auto given = partial || block.json().find(kKey) != nullptr
                         ? in_block_or_beside(block, text, kKey)
                         : text.find(kKey);
  if (given && partial) {
    share = given->number();
    if (!(share > 0 && share <= 1)) given->reject("above 0 and at most 1");
  } else if (given && given->number() != 1) {
    // transformers then makes too few frequencies for the head, and fails.
    if (config.rope.scaling != RopeScaling::kDefault)
      given->reject(fmt::format("1, since {} rotates the whole head", config.family.name));
    notice(fmt::format("{}: {} has no effect, since {} rotates the whole head", text.file(), kKey,
                       config.family.name));
  }
  AttentionConfig& attention = config.model.attention;
  attention.rotary_dims = static_cast<std::size_t>(static_cast<double>(attention.head_dim) * share);
}

void read_yarn(const Field& block, HfConfig& config) {
  RopeSettings& rope = config.rope;
  const auto unless_zero = [&](std::string_view key, double absent) {
    const double value = block.number_or(key, 0);
    return value != 0 ? value : absent;
  };
  rope.beta_fast = unless_zero("beta_fast", rope.beta_fast);
  rope.beta_slow = unless_zero("beta_slow", rope.beta_slow);
  rope.whole_ramp_ends = block.boolean_or("truncate", block.json().find("truncate") == nullptr);
  const double own = block.number_or("mscale", 0);
  const double all = block.number_or("mscale_all_dim", 0);
  const double gain = own != 0 && all != 0
                          ? yarn_gain(rope.factor, own) / yarn_gain(rope.factor, all)
                          : yarn_gain(rope.factor);
  config.model.attention.rope_gain = static_cast<float>(block.number_or("attention_factor", gain));
}

void read_longrope(const Field& block, HfConfig& config) {
  RopeSettings& rope = config.rope;
  rope.short_divisors = collect(block.at("short_factor").items(), &Field::number);
  rope.long_divisors = collect(block.at("long_factor").items(), &Field::number);
  rope.longest_context = config.model.context;
  const double stretch =
      block.number_or("factor", static_cast<double>(rope.longest_context) / rope.original_context);
  const double gain =
      stretch > 1 && rope.original_context > 1
          ? std::sqrt(1 + portable_log(stretch) / portable_log(rope.original_context))
          : 1;
  config.model.attention.rope_gain = static_cast<float>(block.number_or("attention_factor", gain));
}

void read_scaling(const Field& block, const Field& text, HfConfig& config) {
  RopeSettings& rope = config.rope;
  const auto context = static_cast<double>(config.model.context);
  // Here the key outside the block wins, unless each kind of layer has a block.
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  const std::size_t beside =
      config.model.window.own_rope ? 0 : size_in(text, config.family, kOriginal, kMaxContext, 0);
  rope.original_context =
      beside != 0 ? static_cast<double>(beside) : block.number_or(kOriginal, context);
  const bool yarn = rope.scaling == RopeScaling::kYarn;
  if (rope.scaling == RopeScaling::kLongRope) {
    read_longrope(block, config);
  } else {
    rope.factor = yarn && block.json().find("factor") != nullptr
                      ? block.number_or("factor", context / rope.original_context)
                      : block.at("factor").number();
  }
  if (yarn) read_yarn(block, config);
  if (rope.scaling == RopeScaling::kLlama3) {
    rope.low_frequency_factor = block.at("low_freq_factor").number();
    rope.high_frequency_factor = block.at("high_freq_factor").number();
  }
  config.model.context = scaled_context(rope, config.model.context, kMaxContext);
}

// `theta_key` is what the base is called outside the block.
void read_rope_block(const Field& block, const Field& text, std::string_view theta_key,
                     HfConfig& config) {
  RopeSettings& rope = config.rope;
  if (block.json().find("rope_theta") != nullptr) {
    rope.theta = block.at("rope_theta").number();
  } else if (text.json().find(theta_key) != nullptr) {
    rope.theta = text.at(theta_key).number();
  }
  const std::string type = block.string_or("rope_type", block.string_or("type", "default"));
  rope.scaling = config.family.yarn_means_longrope && (type == "su" || type == "yarn")
                     ? RopeScaling::kLongRope
                     : rope_scaling_named(type, text.file());
  read_rotary_dims(block, text, config);
  if (rope.scaling != RopeScaling::kDefault) read_scaling(block, text, config);
}

// rope_scaling then adds to the block of the layers that see everything.
void read_both_ropes(const Field& text, const JsonOrigin& origin, HfConfig& config) {
  const auto block_of = [&](std::string_view kind) {
    const auto all = text.find("rope_parameters");
    const auto own = all ? all->find(kind) : std::nullopt;
    Json block = Json::object();
    if (!all) block["rope_type"] = "default";
    if (own) {
      for (const auto& [key, value] : own->members()) block[key] = value.json();
    }
    return block;
  };
  Json global = block_of("full_attention");
  if (const auto older = text.find("rope_scaling")) {
    for (const auto& [key, value] : older->members()) global[key] = value.json();
    if (older->find("type") && !older->find("rope_type") && global.find("rope_type") != nullptr)
      notice(text.file() +
             ": rope_scaling.type has no effect in this family, which reads rope_type");
  }
  config.model.window.own_rope = true;
  HfConfig local = config;
  local.rope.theta = config.family.default_local_theta;
  const Json sliding = block_of("sliding_attention");
  read_rope_block({sliding, origin, "rope_parameters.sliding_attention"}, text,
                  "rope_local_base_freq", local);
  if (local.rope.scaling == RopeScaling::kLongRope)
    refuse(Reason::kFeatureUnsupported,
           text.file() + ": LongRoPE in layers with a window is not supported",
           "use a model without it");
  config.local_rope = local.rope;
  config.model.window.rope_gain = local.model.attention.rope_gain;
  read_rope_block({global, origin, "rope_parameters.full_attention"}, text, "rope_theta", config);
}

}  // namespace

SourceTensor HfConfig::frequencies(const TensorSpec& spec, const Path& folder) const {
  return float_tensor(
      spec.shape, rope_frequencies(spec.name == kRopeName ? rope : local_rope,
                                   model.attention.rotary_dims, (folder / "config.json").string()));
}

void read_hf_rope(const Field& text, HfConfig& config) {
  const JsonOrigin origin{text.file(), Reason::kConfigInvalid, "mend config.json"};
  config.rope.theta = config.family.default_theta;
  if (config.family.default_local_theta != 0) return read_both_ropes(text, origin, config);
  const auto filled = [&](std::string_view key) {
    const auto found = text.find(key);
    return found && !found->members().empty() ? found : std::nullopt;
  };
  const auto older = filled("rope_scaling");
  const auto newer = filled("rope_parameters");
  if (older && newer && older->json() != newer->json())
    notice(
        fmt::format("{}: rope_scaling replaces the whole of rope_parameters, rope_theta included",
                    text.file()));
  const Json empty = Json::object();
  read_rope_block(older.value_or(newer.value_or(Field(empty, origin))), text, "rope_theta", config);
}

}  // namespace plangate
