// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/jinja/value.h"

namespace plangate::jinja {

struct Lexeme {
  enum Kind { kData, kWord, kLiteral, kEnd };

  Kind kind;
  std::string word;  // A name or a sign. Tags open with "{{" or "{%", and close with "}}" or "%}".
  Value value;       // Of data, a string or a number.
  std::size_t line;
};

[[noreturn]] void syntax_error(std::string problem);

// With trim_blocks and lstrip_blocks, as in transformers. `line` follows it, for errors.
[[nodiscard]] std::vector<Lexeme> lex(std::string_view source, std::size_t& line);

}  // namespace plangate::jinja
