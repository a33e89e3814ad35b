// SPDX-License-Identifier: Apache-2.0
#include "engine/base/progress.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <limits>

#include "engine/base/escape.h"

namespace plangate {

namespace {

thread_local int quiet_depth = 0;

// A log that is full must not stop the work, and fmt::print would throw.
void tell(std::string_view text) { std::fwrite(text.data(), 1, text.size(), stderr); }

}  // namespace

QuietNotices::QuietNotices() { ++quiet_depth; }
QuietNotices::~QuietNotices() { --quiet_depth; }

void notice(std::string_view message) {
  if (quiet_depth > 0) return;
  tell(fmt::format("{}plangate: {}\n", isatty(STDERR_FILENO) != 0 ? "\r\033[K" : "",
                   one_line(message)));
}

std::string format_bytes(std::size_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return fmt::format("{:.2f} GB", size / 1e9);
  if (size >= 1e6) return fmt::format("{:.1f} MB", size / 1e6);
  if (size >= 1e3) return fmt::format("{:.1f} kB", size / 1e3);
  return fmt::format("{} B", bytes);
}

Progress::Progress(std::string_view label)
    : label_(one_line(label)),
      next_report_(quiet_depth > 0              ? std::numeric_limits<double>::infinity()
                   : isatty(STDERR_FILENO) != 0 ? 0.3
                                                : 2) {}

void Progress::finish() {
  if (std::exchange(line_open_, false)) std::fputs("\r\033[K", stderr);
}

void Progress::update(std::size_t done, std::size_t total) {
  if (total == 0 || clock_.seconds() < next_report_) return;
  line_open_ = isatty(STDERR_FILENO) != 0;
  next_report_ = clock_.seconds() + (line_open_ ? 0.1 : 5.0);
  tell(fmt::format("{}plangate: {}: {:.0f}%{}", line_open_ ? "\r\033[K" : "", label_,
                   100.0 * static_cast<double>(done) / static_cast<double>(total),
                   line_open_ ? "" : "\n"));
}

}  // namespace plangate
