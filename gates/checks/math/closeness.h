// SPDX-License-Identifier: Apache-2.0
// How far a forward pass is from the float oracle's.
#pragma once

#include <vector>

#include "engine/contract/forward.h"
#include "gates/checks/math/baseline.h"

namespace plangate::gates {

struct Closeness {
  std::size_t tokens = 0;
  double worst_logit = 0;  // The largest difference, over the largest logit.
  double mean_kld = 0;
  double p99_kld = 0;
  double top1_agreement = 0;
  double perplexity = 0;
  double float_perplexity = 0;
  std::vector<double> layer_errors;  // RMS error over RMS value of each layer's output.

  // The layer that adds most to the error.
  [[nodiscard]] std::size_t steepest_layer() const;
  [[nodiscard]] Json to_json() const;
};

// Over the first `most_tokens` of the sequences, which must be the baseline's.
[[nodiscard]] Closeness measure_closeness(Forward& forward, const ModelConfig& model,
                                          const Baseline& baseline, const Sequences& sequences,
                                          std::size_t most_tokens);

}  // namespace plangate::gates
