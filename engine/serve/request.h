// SPDX-License-Identifier: Apache-2.0
// The bodies of the OpenAI API's requests. docs/serving.md lists their fields.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/serve/offer.h"

namespace plangate::serve {

inline constexpr std::size_t kMostChoices = 128;
inline constexpr std::size_t kMostTopLogprobs = 20;
inline constexpr std::size_t kMostStops = 64;
inline constexpr std::size_t kLongestStop = 1024;

struct Prompt {
  std::vector<Token> tokens;
  std::optional<std::string> text;  // Unless it came as tokens.
  std::size_t settled = 0;
};

struct Request {
  bool chat = false;
  std::vector<Prompt> prompts;
  std::size_t copies = 1;  // Of each prompt, with seeds that count up.
  std::optional<std::size_t> max_tokens;
  GenerateOptions options;
  std::vector<Token> stop_tokens;
  std::vector<std::string> stops;
  std::optional<std::size_t> top_logprobs;  // Nothing if no log-probabilities are wanted.
  bool echo = false;
  bool stream = false;
  bool stream_usage = false;
  bool token_ids = false;
  Json::Array tools;  // That the reply may call.
  bool parallel_calls = true;
  bool may_think = false;
  bool starts_in_thought = false;
};

// A request's JSON. Its refusals start with kRequestOrigin, and then name the field.
class Body {
 public:
  explicit Body(std::string_view text);
  [[nodiscard]] Field root() const { return {json_, origin_}; }

 private:
  Json json_;
  JsonOrigin origin_;
};
inline constexpr std::string_view kRequestOrigin = "the request";

[[nodiscard]] Request read_chat_request(const Field& body, const Offer& offer);
[[nodiscard]] Request read_completion_request(const Field& body, const Offer& offer);
// The answers to /tokenize and /detokenize.
[[nodiscard]] Json tokenized(const Field& body, const Offer& offer);
[[nodiscard]] Json detokenized(const Field& body, const Offer& offer);

}  // namespace plangate::serve
