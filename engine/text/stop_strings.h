// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/utf8.h"

namespace plangate {

// How many bytes at the end of the text could be the start of one of these.
[[nodiscard]] std::size_t unfinished_match(std::string_view text, std::span<const std::string> all);

// Turns tokens' bytes into text that ends before the first stop string. It holds back whatever may
// yet become one, so nothing that it gives has to be taken back.
class StopStrings {
 public:
  // Requires that none is empty.
  explicit StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  [[nodiscard]] std::string push(std::string_view bytes) {
    return take(stream_.push(bytes), false);
  }
  [[nodiscard]] std::string finish() { return take(stream_.finish(), true); }
  [[nodiscard]] bool stopped() const { return stopped_; }

 private:
  [[nodiscard]] std::string take(std::string_view text, bool last);

  std::vector<std::string> stops_;
  Utf8Stream stream_;
  std::string held_;
  bool stopped_ = false;
};

}  // namespace plangate
