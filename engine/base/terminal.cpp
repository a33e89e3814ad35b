// SPDX-License-Identifier: Apache-2.0
#include "engine/base/terminal.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>

#include "engine/base/escape.h"
#include "engine/base/output.h"
#include "engine/base/utf8.h"

namespace plangate {

void print(std::string_view text) {
  const std::string out = isatty(STDOUT_FILENO) != 0 ? terminal_text(text) : std::string(text);
  if (std::fwrite(out.data(), 1, out.size(), stdout) != out.size() || std::fflush(stdout) != 0)
    refuse_write("standard output", std::strerror(errno));
}

std::string format_table(std::vector<std::vector<std::string>> rows, bool markdown) {
  for (auto& row : rows) std::ranges::transform(row, row.begin(), one_line);
  const auto width_of = [](const std::string& cell) { return decode_utf8(cell).size(); };
  std::vector<std::size_t> widths(rows.front().size());
  for (const auto& row : rows) {
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], width_of(row[i]));
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line += (markdown ? "| " : "") + row[i] +
              std::string(widths[i] - width_of(row[i]) + (markdown ? 1 : 2), ' ');
    text += markdown ? line + "|\n" : line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
    if (!markdown || &row != &rows.front()) continue;
    for (const std::size_t width : widths) text += "|" + std::string(width + 2, '-');
    text += "|\n";
  }
  return text;
}

}  // namespace plangate
