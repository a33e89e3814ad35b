// SPDX-License-Identifier: Apache-2.0
#include "engine/text/perplexity.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "engine/base/progress.h"

namespace plangate {
namespace {

constexpr std::size_t kRowsAtOnce = 128;

}  // namespace

double log_partition(std::span<const float> logits) {
  const double top = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - top);
  return top + std::log(sum);
}

Perplexity perplexity(Forward& forward, const Tokenizer& tokenizer, std::string_view text,
                      std::size_t context, std::size_t max_chunks) {
  std::vector<Token> tokens = tokenizer.encode(text, {.find_special = false});
  Perplexity result{
      .chunks = std::min(tokens.size() / context, max_chunks == 0 ? tokens.size() : max_chunks)};
  if (result.chunks == 0) {
    refuse(Reason::kUsage,
           fmt::format("the text has {} tokens, which is less than one chunk of {}", tokens.size(),
                       context),
           "give a longer text, or a smaller --context");
  }
  Progress progress("scoring");
  double surprise = 0;
  double squares = 0;
  for (std::size_t index = 0; index < result.chunks; ++index) {
    const std::span<Token> chunk = std::span(tokens).subspan(index * context, context);
    if (tokenizer.bos()) chunk[0] = *tokenizer.bos();
    forward.reset();
    forward.feed(chunk.first(context / 2), Want::kNothing);
    for (std::size_t first = context / 2; first + 1 < context; first += kRowsAtOnce) {
      const std::size_t rows = std::min(kRowsAtOnce, context - 1 - first);
      const std::span<const float> logits =
          forward.feed(chunk.subspan(first, rows), Want::kAllLogits).logits;
      const std::size_t words = logits.size() / rows;
      check_tokens(chunk, words, 0, context);
      for (std::size_t row = 0; row < rows; ++row) {
        const double own = log_partition(logits.subspan(row * words, words)) -
                           logits[row * words + chunk[first + row + 1]];
        surprise += own;
        squares += own * own;
      }
      result.tokens += rows;
    }
    progress.update(index + 1, result.chunks);
  }
  const auto count = static_cast<double>(result.tokens);
  const double mean = surprise / count;
  result.value = std::exp(mean);
  result.standard_error = result.value * std::sqrt(std::max(0.0, squares / count - mean * mean) /
                                                   std::max(1.0, count - 1));
  return result;
}

double kl_divergence(std::span<const float> reference, std::span<const float> other) {
  const double reference_partition = log_partition(reference);
  const double other_partition = log_partition(other);
  double sum = 0;
  for (std::size_t i = 0; i < reference.size(); ++i) {
    const double log_p = reference[i] - reference_partition;
    if (std::isinf(log_p)) continue;
    sum += std::exp(log_p) * (log_p - (other[i] - other_partition));
  }
  return sum;
}

}  // namespace plangate
