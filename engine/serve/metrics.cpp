// SPDX-License-Identifier: Apache-2.0
#include "engine/serve/metrics.h"

#include <fmt/core.h>

#include <string_view>

namespace plangate::serve {

void Metrics::count_response(int status) {
  const std::scoped_lock lock(mutex_);
  ++responses_[status];
}

void Metrics::time_first_token(double seconds) {
  const std::scoped_lock lock(mutex_);
  first_token_seconds_ += seconds;
  for (std::size_t i = 0; i <= kBounds.size(); ++i)
    first_tokens_within_[i] += i == kBounds.size() || seconds <= kBounds[i] ? 1 : 0;
}

std::string Metrics::text() const {
  std::string out;
  const auto declare = [&](std::string_view name, std::string_view type, std::string_view help) {
    out += fmt::format("# HELP plangate_{0} {1}\n# TYPE plangate_{0} {2}\n", name, help, type);
  };
  const auto add = [&](std::string_view name, std::size_t value, std::string_view help) {
    declare(name, name.ends_with("_total") ? "counter" : "gauge", help);
    out += fmt::format("plangate_{} {}\n", name, value);
  };
  add("slots_busy", running, "Prompts that are being read or continued.");
  add("prompts_waiting", waiting, "Prompts that wait for a slot.");
  add("prefix_cache_bytes", prefix_bytes, "Memory that kept prefixes take.");
  add("prompt_tokens_total", prompt_tokens, "Tokens of the prompts that were answered.");
  add("reused_tokens_total", reused_tokens, "Those of them that came from the prefix cache.");
  add("generated_tokens_total", generated_tokens, "Tokens that were generated.");
  add("drafted_tokens_total", drafted_tokens, "Tokens that were drafted.");
  add("accepted_drafts_total", accepted_drafts, "Those of them that were right.");
  add("cancelled_total", cancelled, "Requests whose client left before the end.");
  add("target_failures_total", target_failures, "Times that the target failed, or did not open.");
  const std::scoped_lock lock(mutex_);
  declare("responses_total", "counter", "Responses, by HTTP status.");
  for (const auto& [status, count] : responses_)
    out += fmt::format("plangate_responses_total{{status=\"{}\"}} {}\n", status, count);
  declare("first_token_seconds", "histogram", "Time from a request's arrival to its first token.");
  for (std::size_t i = 0; i <= kBounds.size(); ++i)
    out += fmt::format("plangate_first_token_seconds_bucket{{le=\"{}\"}} {}\n",
                       i == kBounds.size() ? "+Inf" : fmt::format("{}", kBounds[i]),
                       first_tokens_within_[i]);
  return out +
         fmt::format("plangate_first_token_seconds_sum {}\nplangate_first_token_seconds_count {}\n",
                     first_token_seconds_, first_tokens_within_.back());
}

}  // namespace plangate::serve
