// SPDX-License-Identifier: Apache-2.0
#include "engine/base/text_file.h"

#include <fmt/core.h>

#include "engine/base/utf8.h"

namespace plangate {

std::string read_text(const Path& path) {
  std::string text = read_file(path);
  if (const std::size_t valid = valid_utf8_prefix(text); valid != text.size())
    refuse(Reason::kTextNotUtf8, fmt::format("{} is not UTF-8 from byte {}", path.string(), valid),
           "save it as UTF-8, or convert it with `iconv -t UTF-8`");
  return without_byte_order_mark(std::move(text));
}

std::string without_byte_order_mark(std::string bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  return bytes;
}

}  // namespace plangate
