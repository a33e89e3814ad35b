// SPDX-License-Identifier: Apache-2.0
// The prism.hadamard.* keys, which say that a file's weights are in a rotated basis.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "engine/import/gguf.h"

namespace plangate {

inline constexpr std::string_view kRotationKeys = "prism.hadamard.";
inline constexpr std::string_view kRotationTransform = "normalized-sylvester-walsh-hadamard";
inline constexpr std::string_view kRotationAxis = "input-last-dimension";

[[nodiscard]] bool has_rotation(const Gguf& file);
// Whether ssm_out's columns are in Hugging Face's order of heads.
[[nodiscard]] bool has_grouped_output(const Gguf& file);

// Fills in config.hadamard, and gives the tensors of signs. Requires that the rest of the config is
// valid. Refuses whatever it does not understand, since a wrong guess would still run.
[[nodiscard]] std::map<std::string, SourceTensor, std::less<>> read_rotation(const Gguf& file,
                                                                             ModelConfig& config);

}  // namespace plangate
