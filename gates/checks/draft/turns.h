// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/text/generate.h"
#include "gates/runner/transcript.h"

namespace plangate::gates {

using Generate = std::function<std::vector<Token>(std::span<const Token>, const GenerateOptions&)>;

// Adds a turn's tokens, the logits that each was chosen from, and the state that it leaves.
inline void record_turn(const Generate& generate, Forward& model, std::span<const Token> prompt,
                        GenerateOptions options, Transcript& out) {
  options.on_logits = [&](std::span<const float> row) {
    out.logits.insert(out.logits.end(), row.begin(), row.end());
  };
  for (const Token token : generate(prompt, options)) out.best.push_back(token);
  for (StateArray& array : model.state()) out.state.push_back(std::move(array));
}

inline Generate plain_decoding(Forward& model) {
  return [&model](std::span<const Token> prompt, const GenerateOptions& options) {
    return generate(model, prompt, options);
  };
}

// Fails unless the two are the same, byte for byte.
inline void compare_turns(const Context& context, const std::string& place, const Transcript& plain,
                          const Transcript& drafted, Result& result) {
  const auto [expected, found] = std::ranges::mismatch(plain.best, drafted.best);
  if (expected == plain.best.end() && found == drafted.best.end())
    return static_cast<void>(compare_transcripts(context, place, plain, drafted, result));
  result.fail(place + ", token " + std::to_string(expected - plain.best.begin()),
              "plain decoding gives " + join(plain.best, ",") + ", and drafting gives " +
                  join(drafted.best, ","));
}

}  // namespace plangate::gates
