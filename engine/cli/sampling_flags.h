// SPDX-License-Identifier: Apache-2.0
// The flags that choose tokens, for run, chat and serve.
#pragma once

#include <string>
#include <vector>

#include "engine/cli/model_flags.h"
#include "engine/text/generate.h"

namespace plangate {

struct SamplingFlags {
  // The default temperature is what `sampling` has now.
  void declare(const Command& command);
  // After parsing. With --model-sampling, a flag that was given overrides the model's `defaults`.
  [[nodiscard]] GenerateOptions settings(const Command& command, const ModelOptions& options,
                                         const Json::Object& defaults) const;

  Sampling sampling;
  double repetition_penalty = 1;
  bool model_sampling = false;
};

// -n, for which -1 gives kUntilTheEnd.
inline constexpr std::size_t kUntilTheEnd = ~std::size_t{0};
void declare_token_count(const Command& command, const std::string& usual,
                         std::optional<std::size_t>& count);

}  // namespace plangate
