// SPDX-License-Identifier: Apache-2.0
// Sensitivity and mixed precision, for any model that can be run with some layers widened.
#pragma once

#include <cstddef>
#include <set>
#include <string>
#include <vector>

#include "gates/experiments/settings.h"

namespace plangate::experiments {

struct Quality {
  double kld = 0;
  double snr = 0;
};

struct MixedLayer {
  std::string name;
  std::size_t narrow_bytes = 0;
  std::size_t wide_bytes = 0;
  Quality alone;  // With only this layer narrow, against none.
};

class MixedModel {
 public:
  virtual ~MixedModel() = default;
  // Against the model with every layer wide, on a little calibration data.
  [[nodiscard]] virtual Quality probe(const std::vector<bool>& wide) = 0;
  // Against the input model, on other calibration data where there is any.
  [[nodiscard]] virtual Quality check(const std::vector<bool>& wide) = 0;

  std::vector<MixedLayer> layers;
  std::size_t other_bytes = 0;
};

struct Mix {
  std::set<std::string> widened;
  Json facts;  // `layers`, `curve`, and for GREEDY `chosen`, `goal`, `met` and `random`.
};

// Measures each layer alone, and the quality of ever wider mixes. With GREEDY, widens the layers
// that give most for their cost until the floor or the budget is reached.
[[nodiscard]] Mix choose_mix(MixedModel& model, const Mixing& mixing);

}  // namespace plangate::experiments
