// SPDX-License-Identifier: Apache-2.0
// Every kind of rope scaling ends as a list of frequencies and one gain.
#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "engine/base/json.h"

namespace plangate {

enum class RopeScaling { kDefault, kLinear, kLlama3, kYarn };
constexpr auto enum_names(RopeScaling /*unused*/) {
  return names("default", "linear", "llama3", "yarn");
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
};

[[nodiscard]] Json to_json(const RopeSettings& settings);
[[nodiscard]] RopeSettings rope_settings_from(const Field& field);

// Refuses a name that is not supported.
[[nodiscard]] RopeScaling rope_scaling_named(std::string_view name, std::string_view origin);
// Refuses impossible settings.
[[nodiscard]] std::vector<float> rope_frequencies(const RopeSettings& settings,
                                                  std::size_t rotary_dims, std::string_view origin);
// The context that a model states, or the longer one that YaRN gives it, up to `most`.
[[nodiscard]] std::size_t scaled_context(const RopeSettings& settings, std::size_t stated,
                                         std::size_t most);
[[nodiscard]] double yarn_gain(double factor, double strength = 1);

}  // namespace plangate
