// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/scheme.h"

#include <algorithm>
#include <cmath>

#include "engine/contract/contract.h"

namespace plangate::experiments {

std::vector<Scheme> schemes_of(const Target& target) {
  std::vector<Scheme> served;
  for (const Scheme scheme : all_of_enum<Scheme>()) {
    if (target.serves(kind_of(scheme))) served.push_back(scheme);
  }
  return served;
}

void Range::cover(std::span<const float> values) {
  for (const float value : values) {
    if (!std::isfinite(value)) continue;
    low = std::min(low, value);
    high = std::max(high, value);
  }
}

InputFormat Range::format(InputScheme scheme) const {
  InputFormat input{scheme};
  if (!input.is_static()) return input;
  const double step = input.planes() == 2 ? std::max(-low, high) / double{contract::kMaxWideCode}
                                          : (double{high} - low) / 255;
  input.scale = step == 0 ? 1
                          : static_cast<float>(std::clamp<double>(step, contract::kMinStaticScale,
                                                                  contract::kMaxStaticScale));
  if (input.planes() == 1)
    input.zero_point = static_cast<int>(std::min(std::nearbyint(-low / input.scale), 255.0F)) - 128;
  return input;
}

}  // namespace plangate::experiments
