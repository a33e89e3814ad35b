// SPDX-License-Identifier: Apache-2.0
// Text from a model, a target, a policy or a file's name, made safe for where it is going.
// html::Markup does the same for pages and XML.
#pragma once

#include <string>
#include <string_view>

namespace plangate {

// Spells out whatever could move the cursor or reorder a line, as JSON would: \n, \u001b. Bytes
// that are not UTF-8 become U+FFFD. Applying it twice changes nothing more.
[[nodiscard]] std::string one_line(std::string_view text);
// The same, but line feeds and tabs stay. A JSON document keeps its value.
[[nodiscard]] std::string terminal_text(std::string_view text);

// One line that starts no markup, link, table cell or block.
[[nodiscard]] std::string markdown_text(std::string_view text);
// One line, quoted if need be. An apostrophe goes before what a spreadsheet would run as a formula.
[[nodiscard]] std::string csv_cell(std::string_view text);
// One printable line that a shell reads back as exactly these bytes. Any POSIX shell will do,
// unless the word ends in a line feed, which needs one that knows $'\n'.
[[nodiscard]] std::string shell_word(std::string_view word);

}  // namespace plangate
