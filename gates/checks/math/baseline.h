// SPDX-License-Identifier: Apache-2.0
// What the float oracle gives for some tokens, kept in float32 so that no rounding of the baseline
// hides in the figures.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "engine/container/safetensors.h"
#include "engine/hub/pack_cache.h"

namespace plangate::gates {

inline constexpr std::string_view kBaselineFormat = "plangate.float_baseline";

using Sequences = std::vector<std::vector<Token>>;

class Baseline {
 public:
  // Runs the program, unless the folder has its answer for this source, these tokens and this
  // build.
  Baseline(const Path& program, const SourceRef& source, const Sequences& sequences,
           const Path& folder, std::size_t threads);

  // `token` counts through all the sequences.
  [[nodiscard]] std::span<const float> logits(std::size_t token) const {
    return row("logits", token);
  }
  [[nodiscard]] std::span<const float> stream(std::size_t layer, std::size_t token) const {
    return row("streams", layer * tokens_ + token);
  }

 private:
  [[nodiscard]] std::span<const float> row(std::string_view tensor, std::size_t index) const;

  SafetensorsFile file_;
  std::size_t tokens_;
};

}  // namespace plangate::gates
