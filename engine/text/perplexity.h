// SPDX-License-Identifier: Apache-2.0
// Measures of how well logits predict, and how far two sets of them differ.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "engine/contract/forward.h"
#include "engine/text/tokenizer.h"

namespace plangate {

struct Perplexity {
  double value = 0;
  double standard_error = 0;  // Taking each token's surprise as an independent sample.
  std::size_t tokens = 0;
  std::size_t chunks = 0;
};

// By llama.cpp's method, so that figures compare: each chunk starts a new sequence, with BOS in
// place of its first token if the model has one, and only its second half is scored.
// `max_chunks` of 0 takes them all.
[[nodiscard]] Perplexity perplexity(Forward& forward, const Tokenizer& tokenizer,
                                    std::string_view text, std::size_t context,
                                    std::size_t max_chunks);

// The logarithm of the softmax's denominator.
[[nodiscard]] double log_partition(std::span<const float> logits);
// KL(softmax reference || softmax other).
[[nodiscard]] double kl_divergence(std::span<const float> reference, std::span<const float> other);

}  // namespace plangate
