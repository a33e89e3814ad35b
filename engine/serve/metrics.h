// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <map>
#include <mutex>
#include <string>

namespace plangate::serve {

// What /metrics shows. Any thread may change it.
class Metrics {
 public:
  void count_response(int status);
  void time_first_token(double seconds);
  // In Prometheus's text format.
  [[nodiscard]] std::string text() const;

  std::atomic<std::size_t> running = 0;
  std::atomic<std::size_t> waiting = 0;
  std::atomic<std::size_t> prefix_bytes = 0;
  std::atomic<std::size_t> prompt_tokens = 0;
  std::atomic<std::size_t> reused_tokens = 0;
  std::atomic<std::size_t> generated_tokens = 0;
  std::atomic<std::size_t> drafted_tokens = 0;
  std::atomic<std::size_t> accepted_drafts = 0;
  std::atomic<std::size_t> cancelled = 0;
  std::atomic<std::size_t> target_failures = 0;

 private:
  static constexpr std::array kBounds{0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0};

  mutable std::mutex mutex_;
  std::map<int, std::size_t> responses_;
  std::array<std::size_t, kBounds.size() + 1> first_tokens_within_{};
  double first_token_seconds_ = 0;
};

}  // namespace plangate::serve
