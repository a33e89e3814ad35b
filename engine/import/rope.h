// SPDX-License-Identifier: Apache-2.0
// Every kind of rope scaling ends as a list of frequencies and one gain.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "engine/base/json.h"

namespace plangate {

enum class RopeScaling { kDefault, kLinear, kLlama3, kYarn, kLongRope };
constexpr auto enum_names(RopeScaling /*unused*/) {
  return names("default", "linear", "llama3", "yarn", "longrope");
}

struct RopeSettings {
  double theta = 10000;
  RopeScaling scaling = RopeScaling::kDefault;
  double factor = 1;
  double original_context = 1;
  double low_frequency_factor = 1;  // llama3
  double high_frequency_factor = 4;
  double beta_fast = 32;  // yarn
  double beta_slow = 1;
  bool whole_ramp_ends = true;
  // longrope: what divides each frequency, in the original context and in any longer one.
  std::vector<double> short_divisors, long_divisors;
  std::size_t longest_context = 0;
};

[[nodiscard]] Json to_json(const RopeSettings& settings);
[[nodiscard]] RopeSettings rope_settings_from(const Field& field);

// Refuses a name that is not supported.
[[nodiscard]] RopeScaling rope_scaling_named(std::string_view name, std::string_view origin);
// Refuses impossible settings. Only LongRoPE's depend on the context.
[[nodiscard]] std::vector<float> rope_frequencies(const RopeSettings& settings,
                                                  std::size_t rotary_dims, std::string_view origin,
                                                  std::size_t context = 0);
// The context that a model states, the longer one that YaRN gives it, up to `most`, or LongRoPE's
// original one.
[[nodiscard]] std::size_t scaled_context(const RopeSettings& settings, std::size_t stated,
                                         std::size_t most);
[[nodiscard]] double yarn_gain(double factor, double strength = 1);

}  // namespace plangate
