// SPDX-License-Identifier: Apache-2.0
#include "engine/serve/logprobs.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "engine/base/utf8.h"
#include "engine/text/perplexity.h"

namespace plangate::serve {
namespace {

constexpr double kImpossible = -9999;  // The API's stand-in for what JSON cannot hold.

std::string bytes_of_token(Token token, const std::optional<Tokenizer>& tokenizer) {
  return tokenizer ? tokenizer->spelling(token) : "";
}

// A token that is no text by itself is spelt as the API does, so that two are never alike.
std::string label_of(Token token, const std::optional<Tokenizer>& tokenizer) {
  std::string bytes = bytes_of_token(token, tokenizer);
  if (bytes.empty()) return fmt::format("token_id:{}", token);
  if (valid_utf8_prefix(bytes) == bytes.size()) return bytes;
  std::string label = "bytes:";
  for (const char byte : bytes) label += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
  return label;
}

}  // namespace

Scored score(std::span<const float> logits, Token token, std::size_t top) {
  const double total = log_partition(logits);
  if (!std::isfinite(total))
    refuse(Reason::kLogitsNotFinite, "the logits are not finite",
           "serve with --kv f32, in case the cache overflows; otherwise run `plangate gate`");
  const auto logprob = [&](Token id) { return std::max(logits[id] - total, kImpossible); };
  std::vector<Token> best;
  for (Token id = 0; top != 0 && id < logits.size(); ++id) {
    if (best.size() == top && logits[id] <= logits[best.back()]) continue;
    best.insert(std::ranges::find_if(best, [&](Token other) { return logits[other] < logits[id]; }),
                id);
    best.resize(std::min(best.size(), top));
  }
  return {token, logprob(token),
          collect(best, [&](Token id) { return std::pair(id, logprob(id)); })};
}

Json chat_logprobs(std::span<const Scored> all, const std::optional<Tokenizer>& tokenizer) {
  const auto entry = [&](const std::pair<Token, double>& scored) {
    const std::string bytes = bytes_of_token(scored.first, tokenizer);
    return Json::object({{"token", label_of(scored.first, tokenizer)},
                         {"logprob", scored.second},
                         {"bytes", Json::array(bytes_of(bytes))}});
  };
  return Json::object({{"content", collect(all, [&](const Scored& each) {
                          Json json = entry({each.token, each.logprob.value()});
                          json["top_logprobs"] = collect(each.top, entry);
                          return json;
                        })}});
}

Json legacy_logprobs(std::span<const Scored> all, const std::optional<Tokenizer>& tokenizer) {
  const auto top_of = [&](const Scored& each) {
    if (!each.logprob) return Json();
    Json top = Json::object();
    const auto add = [&](Token token, double logprob) {
      const std::string label = label_of(token, tokenizer);
      if (top.find(label) == nullptr) top[label] = logprob;
    };
    for (const auto& [token, logprob] : each.top) add(token, logprob);
    add(each.token, *each.logprob);
    return top;
  };
  return Json::object(
      {{"tokens",
        collect(all, [&](const Scored& each) { return Json(label_of(each.token, tokenizer)); })},
       {"token_logprobs",
        collect(all,
                [](const Scored& each) { return each.logprob ? Json(*each.logprob) : Json(); })},
       {"top_logprobs", collect(all, top_of)},
       {"text_offset", Json::array(collect(all, &Scored::offset))}});
}

}  // namespace plangate::serve
