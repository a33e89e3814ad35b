// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/llm/texts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>

#include "engine/base/hash.h"
#include "engine/base/output.h"
#include "engine/base/text_file.h"
#include "engine/contract/forward.h"
#include "engine/text/tokenizer.h"
#include "fixtures/prompts.h"
#include "gates/experiments/folder.h"

namespace plangate::experiments {
namespace {

#include "default_texts.inc"

constexpr std::size_t kLeastTokens = 8;
constexpr std::size_t kRandomTokens = 1024;

std::optional<Tokenizer> tokenizer_of(const Source& source) {
  std::optional<TokenizerSpec> spec = source.tokenizer();
  return spec ? std::optional(Tokenizer(*std::move(spec))) : std::nullopt;
}

std::vector<Token> tokens_of(const Path& file, const std::optional<Tokenizer>& tokenizer,
                             const Source& source) {
  const std::string text = read_text(file);
  std::vector<Token> tokens =
      require_tokenizer(tokenizer, source.origin).encode(text, {.find_special = false});
  if (tokens.size() < kLeastTokens)
    refuse(Reason::kPromptEmpty, fmt::format("{} has {} tokens", file.string(), tokens.size()),
           fmt::format("give a text of at least {}; thousands are better", kLeastTokens));
  check_tokens(tokens, source.config.vocabulary, 0, tokens.size());
  return tokens;
}

}  // namespace

void write_texts(const Source& source, const Path& calibration, const Path& evaluation,
                 const Path& folder) {
  const std::optional<Tokenizer> tokenizer = tokenizer_of(source);
  const auto write = [&](const Path& given, std::string_view fallback, std::string_view name) {
    if (!given.empty()) static_cast<void>(tokens_of(given, tokenizer, source));
    if (tokenizer)
      write_file(folder / name, given.empty() ? std::string(fallback) : read_file(given));
  };
  write(calibration, kCalibrationText, kCalibrationFile);
  write(evaluation, kEvaluationText, kEvaluationFile);
}

Texts::Texts(const Source& source, const Path& folder) : context_(source.config.context) {
  const std::optional<Tokenizer> tokenizer = tokenizer_of(source);
  random = !tokenizer;
  if (tokenizer) bos_ = tokenizer->bos();
  const auto load = [&](std::string_view name, std::uint64_t seed) {
    return random && !is_present(folder / name)
               ? fixtures::random_tokens(kRandomTokens, source.config.vocabulary, seed)
               : tokens_of(folder / name, tokenizer, source);
  };
  calibration_tokens = load(kCalibrationFile, 1);
  evaluation_tokens = load(kEvaluationFile, 2);
}

Sequences Texts::calibration(const Sampling& sampling) const {
  return cut(calibration_tokens, sampling, true);
}

Sequences Texts::evaluation(const Sampling& sampling) const {
  return cut(evaluation_tokens, sampling, false);
}

Sequences Texts::cut(std::span<const Token> tokens, const Sampling& sampling, bool spread) const {
  const std::size_t length =
      std::min({static_cast<std::size_t>(sampling.length), context_, tokens.size()});
  const std::size_t available = tokens.size() / length;
  const std::size_t count = sampling.samples < 0
                                ? available
                                : std::min(available, static_cast<std::size_t>(sampling.samples));
  Sequences sequences;
  for (std::size_t i = 0; i < count; ++i) {
    const auto own = tokens.subspan((spread ? i * available / count : i) * length, length);
    sequences.emplace_back(own.begin(), own.end()).front() = bos_.value_or(own.front());
  }
  return sequences;
}

double Texts::overlap() const {
  constexpr std::size_t kRun = 16;
  const auto run_at = [](std::span<const Token> tokens, std::size_t at) {
    return hash_bytes(bytes_of(tokens.subspan(at, kRun)));
  };
  std::unordered_set<std::uint64_t> seen;
  for (std::size_t at = 0; at + kRun <= calibration_tokens.size(); ++at)
    seen.insert(run_at(calibration_tokens, at));
  double repeats = 0;
  double runs = 0;
  for (std::size_t at = 0; at + kRun <= evaluation_tokens.size(); ++at, ++runs)
    repeats += seen.contains(run_at(evaluation_tokens, at)) ? 1 : 0;
  return repeats / std::max(runs, 1.0);
}

}  // namespace plangate::experiments
