// SPDX-License-Identifier: Apache-2.0
// Where a scale can move between tensors and leave the model's output as it was.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "engine/plan/tensor_table.h"

namespace plangate::experiments {

// Dividing the producer's channels by any factors, and multiplying the consumers' columns by them,
// changes nothing.
struct FoldSite {
  std::string producer;  // A norm's weight, or a matrix whose rows are the channels.
  std::string bias;      // The producer's, or empty.
  std::vector<std::string> consumers;
  std::vector<std::int64_t> channel_of;  // For each column of a consumer.
  std::size_t channels = 0;
  bool from_matrix = false;
  bool crosses_cache = false;  // Cached values change, so every component must fold it alike.
};

// A layer's tensors. The draft head is not a layer here.
[[nodiscard]] std::vector<TensorSpec> tensors_of_layer(const ModelConfig& config,
                                                       std::size_t layer);
// Whether a scheme applies to it. The heads and the embedding are always i8.
[[nodiscard]] bool takes_scheme(const TensorSpec& spec);

// In order of use. A matrix that takes a rotated input has none.
[[nodiscard]] std::vector<FoldSite> fold_sites(const ModelConfig& config, std::size_t layer);

}  // namespace plangate::experiments
