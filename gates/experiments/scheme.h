// SPDX-License-Identifier: Apache-2.0
// Wn-Am: n-bit weights and m-bit activations, whose ranges are calibrated unless it says dynamic.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "engine/container/format.h"
#include "engine/target/target.h"

namespace plangate::experiments {

enum class Scheme { kW8A8, kW8A8Dynamic, kW4A8Dynamic, kW8A16, kW8A16Dynamic };
constexpr auto enum_names(Scheme /*unused*/) {
  return names("W8-A8", "W8-A8_dynamic", "W4-A8_dynamic", "W8-A16", "W8-A16_dynamic");
}

constexpr Kind kind_of(Scheme scheme) {
  return scheme == Scheme::kW4A8Dynamic ? Kind::kI4 : Kind::kI8;
}

constexpr InputScheme input_of(Scheme scheme) {
  constexpr std::array kInputs{InputScheme::kI8Static, InputScheme::kI8Dynamic,
                               InputScheme::kI8Dynamic, InputScheme::kI16Static,
                               InputScheme::kI16Dynamic};
  return kInputs.at(static_cast<std::size_t>(scheme));
}

constexpr bool is_static(Scheme scheme) {
  return scheme == Scheme::kW8A8 || scheme == Scheme::kW8A16;
}

// What mixed precision gives a sensitive layer. The widest scheme is its own.
constexpr Scheme widened(Scheme scheme) {
  return scheme == Scheme::kW4A8Dynamic ? Scheme::kW8A8Dynamic
         : scheme == Scheme::kW8A8      ? Scheme::kW8A16
                                        : Scheme::kW8A16Dynamic;
}

// Any gemv can give exact sums, so a target has the schemes of the kinds that it multiplies.
[[nodiscard]] std::vector<Scheme> schemes_of(const Target& target);

// The least and greatest of the values seen, and always zero.
struct Range {
  // Ignores values that are not finite.
  void cover(std::span<const float> values);
  [[nodiscard]] InputFormat format(InputScheme scheme) const;

  float low = 0;
  float high = 0;
};

}  // namespace plangate::experiments
