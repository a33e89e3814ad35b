// SPDX-License-Identifier: Apache-2.0
// Messages for a person, on standard error.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

namespace plangate {

void notice(std::string_view message);

// While it lives, holds back notices and the progress of any work that starts.
class QuietNotices {
 public:
  QuietNotices();
  QuietNotices(const QuietNotices&) = delete;
  QuietNotices& operator=(const QuietNotices&) = delete;
  ~QuietNotices();
};

// "7.2 GB", in powers of 1000.
[[nodiscard]] std::string format_bytes(std::size_t bytes);

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Silent for quick work. Redraws one line on a terminal, and writes a line now and then to a log.
class Progress {
 public:
  explicit Progress(std::string_view label);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { finish(); }

  void update(std::size_t done, std::size_t total);
  // Clears the line.
  void finish();

 private:
  std::string label_;
  Stopwatch clock_;
  double next_report_;
  bool line_open_ = false;
};

}  // namespace plangate
