// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>

#include "engine/base/files.h"

namespace plangate {

// A text that a person wrote. Drops a byte-order mark, and refuses anything but UTF-8.
[[nodiscard]] std::string read_text(const Path& path);

// For keys and passwords, which minisign takes as bytes in any encoding.
[[nodiscard]] std::string without_byte_order_mark(std::string bytes);

}  // namespace plangate
