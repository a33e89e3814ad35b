// SPDX-License-Identifier: Apache-2.0
#include "engine/text/stop_strings.h"

#include <algorithm>

namespace plangate {

std::size_t unfinished_match(std::string_view text, std::span<const std::string> all) {
  std::size_t longest = 0;
  for (const std::string_view each : all) {
    for (std::size_t length = std::min(text.size(), each.size() - 1); length > longest; --length) {
      if (text.ends_with(each.substr(0, length))) longest = length;
    }
  }
  return longest;
}

std::string StopStrings::take(std::string_view text, bool last) {
  if (stopped_) return "";
  held_ += text;
  std::size_t end = std::string::npos;
  for (const std::string& stop : stops_) end = std::min(end, held_.find(stop));
  stopped_ = end != std::string::npos;
  if (!stopped_) end = held_.size() - (last ? 0 : unfinished_match(held_, stops_));
  std::string ready = held_.substr(0, end);
  held_.erase(0, end);
  return ready;
}

}  // namespace plangate
