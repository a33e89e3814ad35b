// SPDX-License-Identifier: Apache-2.0
// The rope's settings in config.json, with the precedence that transformers gives them.
#include <fmt/core.h>

#include <cstddef>
#include <optional>
#include <string_view>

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
  double share = config.family.default_rotary_share;
  const bool partial = share < 1;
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

void read_scaling(const Field& block, const Field& text, HfConfig& config) {
  RopeSettings& rope = config.rope;
  const auto context = static_cast<double>(config.model.context);
  // Here the key outside the block wins.
  constexpr std::string_view kOriginal = "original_max_position_embeddings";
  rope.original_context = text.number_or(kOriginal, block.number_or(kOriginal, context));
  const bool yarn = rope.scaling == RopeScaling::kYarn;
  rope.factor = yarn && block.json().find("factor") != nullptr
                    ? block.number_or("factor", context / rope.original_context)
                    : block.at("factor").number();
  if (yarn) read_yarn(block, config);
  if (rope.scaling == RopeScaling::kLlama3) {
    rope.low_frequency_factor = block.at("low_freq_factor").number();
    rope.high_frequency_factor = block.at("high_freq_factor").number();
  }
  config.model.context = scaled_context(rope, config.model.context, kMaxContext);
}

}  // namespace

void read_hf_rope(const Field& text, HfConfig& config) {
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
  const JsonOrigin origin{text.file(), Reason::kConfigInvalid, "mend config.json"};
  const Field block = older.value_or(newer.value_or(Field(empty, origin)));

  RopeSettings& rope = config.rope;
  if (const auto theta = in_block_or_beside(block, text, "rope_theta"))
    rope.theta = theta->number();
  rope.scaling = rope_scaling_named(
      block.string_or("rope_type", block.string_or("type", "default")), text.file());
  read_rotary_dims(block, text, config);
  if (rope.scaling != RopeScaling::kDefault) read_scaling(block, text, config);
}

}  // namespace plangate
