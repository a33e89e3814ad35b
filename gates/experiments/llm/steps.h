// SPDX-License-Identifier: Apache-2.0
// The parts of the language model's workload that are files of their own.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "gates/experiments/llm/assemble.h"
#include "gates/experiments/workload.h"

namespace plangate::experiments {

struct Equalized {
  Changes changes;
  std::size_t channels = 0;
};

// Moves powers of two between each pair of float matrices that follow one another, so that no
// channel is small in one and large in the other.
[[nodiscard]] Equalized equalize(const Candidate& candidate);

[[nodiscard]] Mix mix_layers(const Setup& setup, const Candidate& candidate, const Mixing& mixing,
                             const Ranges& ranges, const Sequences& sequences);
// The layer that a matrix is widened with: itself, or for an expert all those of its role.
[[nodiscard]] std::string mixed_layer_of(const TensorSpec& spec);

// Scores the second half of each sequence.
[[nodiscard]] std::vector<Score> score_checkpoints(const Setup& setup, const Sequences& sequences);
[[nodiscard]] Json::Array profile_pack(const Pack& pack, ThreadPool& pool);

}  // namespace plangate::experiments
