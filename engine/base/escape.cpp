// SPDX-License-Identifier: Apache-2.0
#include "engine/base/escape.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cstddef>

#include "engine/base/utf8.h"

namespace plangate {
namespace {

bool is_among(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }
bool is_alphanumeric(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0; }

// Control characters, Unicode's line separators, and its overrides and isolates of direction.
bool steers_a_terminal(unsigned code) {
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

std::string with_controls_spelt(std::string_view text, std::string_view kept) {
  std::string out;
  for (const unsigned code : decode_utf8(text)) {
    const std::string one = encode_utf8(code);
    if (!steers_a_terminal(code) || is_among(one.front(), kept)) {
      out += one;
    } else {
      out += one == "\n" ? "\\n" : fmt::format("\\u{:04x}", code);
    }
  }
  return out;
}

// Names such as cpu:avx2 and attn_step start nothing, and so stay readable in a terminal.
bool starts_markdown(std::string_view before, char c, std::string_view after) {
  if (c == '_')
    return before.empty() || after.empty() || !is_alphanumeric(before.back()) ||
           !is_alphanumeric(after.front());
  if (c == ':') return after.starts_with("//");
  if (c == '@') return !after.starts_with(' ');  // Intel's processors are "@ 2.80GHz".
  if (is_among(c, "-+=")) return before.find_first_not_of(' ') == std::string_view::npos;
  if (is_among(c, ".)"))
    return before.ends_with("www") ||
           (after.starts_with(' ') &&
            before.find_first_not_of(" 0123456789") == std::string_view::npos);
  return is_among(c, "\\`*[]<>&|~#$");
}

}  // namespace

std::string one_line(std::string_view text) { return with_controls_spelt(text, ""); }

std::string terminal_text(std::string_view text) { return with_controls_spelt(text, "\n\t"); }

std::string markdown_text(std::string_view text) {
  const std::string line = one_line(text);
  const std::string_view view = line;
  std::string out;
  for (std::size_t at = 0; at < view.size(); ++at) {
    if (starts_markdown(view.substr(0, at), view[at], view.substr(at + 1))) out += '\\';
    out += view[at];
  }
  return out;
}

std::string csv_cell(std::string_view text) {
  std::string line = one_line(text);
  const std::size_t first = line.find_first_not_of(' ');
  if (first != std::string::npos && is_among(line[first], "=+-@")) line.insert(0, "'");
  // Spreadsheets in some countries split at a semicolon.
  if (line.find_first_of(",;\"") == std::string::npos) return line;
  std::string quoted = "\"";
  for (const char c : line) quoted.append(c == '"' ? 2 : 1, c);
  return quoted + '"';
}

std::string shell_word(std::string_view word) {
  const auto plain = [](char c) { return is_alphanumeric(c) || is_among(c, "/._-:"); };
  if (!word.empty() && std::ranges::all_of(word, plain)) return std::string(word);
  // A command's output loses its last line feeds.
  if (word.ends_with('\n')) return shell_word(word.substr(0, word.size() - 1)) + "$'\\n'";
  std::string inner;
  if (one_line(word) == word) {
    for (const char c : word) inner += c == '\'' ? "'\\''" : std::string(1, c);
    return "'" + inner + "'";
  }
  for (const char c : word) {
    inner += plain(c) && (c != '-' || !inner.empty())
                 ? std::string(1, c)
                 : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  }
  return "\"$(printf '" + inner + "')\"";
}

}  // namespace plangate
