// SPDX-License-Identifier: Apache-2.0
// The texts that an experiment calibrates and evaluates on, which are files in its folder.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "engine/import/source.h"
#include "gates/experiments/llm/tuning_job.h"

namespace plangate::experiments {

// Copies the user's, or for an empty path the default. A model with no tokenizer gets none.
void write_texts(const Source& source, const Path& calibration, const Path& evaluation,
                 const Path& folder);

class Texts {
 public:
  // Where the model has no tokenizer, both are seeded random ids.
  Texts(const Source& source, const Path& folder);

  // Spread evenly over the text.
  [[nodiscard]] Sequences calibration(const Sampling& sampling) const;
  // From the start of the text, as `plangate perplexity` takes its chunks.
  [[nodiscard]] Sequences evaluation(const Sampling& sampling) const;

  std::vector<Token> calibration_tokens;
  std::vector<Token> evaluation_tokens;
  bool random = false;
  // The share of the evaluation text that repeats 16 tokens in a row of the calibration text.
  [[nodiscard]] double overlap() const;

 private:
  [[nodiscard]] Sequences cut(std::span<const Token> tokens, const Sampling& sampling,
                              bool spread) const;

  std::size_t context_;
  std::optional<Token> bos_;
};

}  // namespace plangate::experiments
