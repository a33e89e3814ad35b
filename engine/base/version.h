// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string_view>

namespace plangate {

// "1.2.3"
[[nodiscard]] std::string_view program_version();

}  // namespace plangate
