// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>
#include <string_view>

#include "engine/base/files.h"

namespace plangate {

// A text that a person wrote, without the byte-order mark that some editors put before UTF-8.
[[nodiscard]] inline std::string read_text(const Path& path) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  std::string text = read_file(path);
  if (text.starts_with(kMark)) text.erase(0, kMark.size());
  return text;
}

}  // namespace plangate
