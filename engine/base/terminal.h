// SPDX-License-Identifier: Apache-2.0
// Results for a person, on standard output.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace plangate {

// Standard output. A failure to write is a refusal. A terminal gets no control character but line
// feeds and tabs, while a pipe gets every byte, so pass other people's text through `one_line`.
void print(std::string_view text);
// Columns padded to one width, with each cell on one line. The first row is the heading. For
// Markdown, pass other people's text through `markdown_text`.
[[nodiscard]] std::string format_table(std::vector<std::vector<std::string>> rows,
                                       bool markdown = false);

}  // namespace plangate
