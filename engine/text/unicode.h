// SPDX-License-Identifier: Apache-2.0
// Unicode work that libraries do for the tokenizer. All text here must be valid UTF-8.
#pragma once

#include <string>
#include <string_view>

namespace plangate {

// By Unicode 9, as in the `tokenizers` library.
[[nodiscard]] std::string to_nfc(std::string_view text);
[[nodiscard]] std::string_view strip_left(std::string_view text);
[[nodiscard]] std::string_view strip_right(std::string_view text);
[[nodiscard]] std::string replace_all(std::string_view text, std::string_view from,
                                      std::string_view to);

}  // namespace plangate
