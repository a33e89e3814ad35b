// SPDX-License-Identifier: Apache-2.0
#include "engine/hub/retry.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdlib>
#include <optional>
#include <string>
#include <thread>

#include "engine/base/progress.h"

namespace plangate {
namespace {

constexpr std::array kTransientStatuses{408L, 429L, 500L, 502L, 503L, 504L};
constexpr int kMostWaits = 5;
constexpr double kFirstWaitSeconds = 0.5;
constexpr double kLongestWaitSeconds = 600;

// The hub's own limit reads `RateLimit: "api";r=0;t=55`: no request is left for 55 seconds.
std::optional<double> asked_wait(const HttpResponse& response) {
  std::string limit = response.header("ratelimit");
  std::erase(limit, ' ');
  const std::string spent = ";r=0;t=";
  if (const std::size_t at = limit.find(spent); response.status == 429 && at != std::string::npos)
    return static_cast<double>(std::strtoul(&limit[at + spent.size()], nullptr, 10));
  if (response.retry_after > 0 || response.header("retry-after") == "0")
    return static_cast<double>(response.retry_after);
  return std::nullopt;
}

}  // namespace

bool is_transient(const HttpResponse& response) {
  return response.broke_off || std::ranges::count(kTransientStatuses, response.status) != 0;
}

bool Retries::wait_after(const HttpResponse& failure) {
  const double seconds = asked_wait(failure).value_or(kFirstWaitSeconds * (1 << waits_));
  if (waits_ == kMostWaits || seconds > kLongestWaitSeconds) return false;
  ++waits_;
  notice(fmt::format("trying again in {} s, after {}", seconds, failure.problem()));
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
  return true;
}

HttpResponse with_retries(const std::function<HttpResponse()>& request) {
  for (Retries retries;;) {
    HttpResponse response = request();
    if (!is_transient(response) || !retries.wait_after(response)) return response;
  }
}

}  // namespace plangate
