// SPDX-License-Identifier: Apache-2.0
#include "engine/text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <utility>

namespace plangate::jinja {
namespace {

bool is_digit(char32_t c) { return c >= '0' && c <= '9'; }

bool is_letter(char32_t c) { return c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z'); }

class Lexer {
 public:
  Lexer(std::string_view source, std::size_t& line) : line_(line) {
    text_ = replaced(replaced(from_utf8(source), U"\r\n", U"\n", -1), U"\r", U"\n", -1);
    if (text_.ends_with('\n')) text_.pop_back();
  }

  std::vector<Lexeme> all() {
    while (at_ < text_.size()) {
      std::size_t open = at_;
      while (open < text_.size() &&
             !(text_[open] == '{' && TextView(U"{%#").find(text_[open + 1]) != Text::npos))
        ++open;
      data_until(open);
      if (open == text_.size()) break;
      const char32_t kind = text_[open + 1];
      skip_opening();
      if (kind == '#') {
        comment();
      } else if (kind == '%' && is_tag(at_, U"raw")) {
        raw();
      } else {
        tag(kind == '%');
      }
    }
    add(Lexeme::kEnd, "the end");
    return std::move(lexemes_);
  }

 private:
  [[nodiscard]] TextView rest() const { return TextView(text_).substr(at_); }
  [[nodiscard]] char32_t peek(std::size_t ahead = 0) const {
    return at_ + ahead < text_.size() ? text_[at_ + ahead] : 0;
  }
  void skip(std::size_t count) {
    line_ += std::ranges::count(rest().substr(0, count), U'\n');
    at_ = std::min(at_ + count, text_.size());
  }
  bool take(TextView wanted) {
    if (!rest().starts_with(wanted)) return false;
    skip(wanted.size());
    return true;
  }
  void skip_spaces() {
    while (is_space(peek())) skip(1);
  }
  void skip_opening() { skip(peek(2) == '-' || peek(2) == '+' ? 3 : 2); }
  void add(Lexeme::Kind kind, std::string word, Value value = None()) {
    lexemes_.push_back({kind, std::move(word), std::move(value), line_});
  }

  // Takes the text before a tag, less the spaces that the tag removes.
  void data_until(std::size_t open) {
    TextView data = rest().substr(0, open - at_);
    const TextView opening = TextView(text_).substr(open, 3);
    if (opening.size() == 3 && opening[2] == '-') {
      data = stripped(data, nullptr, false, true);
    } else if (!opening.empty() && opening[1] != '{' && !opening.ends_with('+')) {
      const std::size_t line = data.rfind('\n') + 1;
      if ((line != 0 || at_ == 0 || text_[at_ - 1] == '\n') &&
          std::ranges::all_of(data.substr(line), is_space))
        data = data.substr(0, line);
    }
    if (!data.empty()) add(Lexeme::kData, "text", Text(data));
    skip(open - at_);
  }

  bool take_closing(const Text& closing, bool trims = true) {
    if (take(U"-" + closing)) {
      skip_spaces();
      return true;
    }
    if (closing != U"}}" && take(U"+" + closing)) return true;
    if (!take(closing)) return false;
    if (trims) take(U"\n");
    return true;
  }

  void comment() {
    std::size_t end = rest().find(U"#}");
    if (end == Text::npos) syntax_error("a comment is not closed");
    if (end != 0 && (peek(end - 1) == '-' || peek(end - 1) == '+')) --end;
    skip(end);
    take_closing(U"#}");
  }

  // Whether the inside of a tag, from `at`, is that one word.
  [[nodiscard]] bool is_tag(std::size_t at, TextView word) const {
    TextView inside = stripped(TextView(text_).substr(at), nullptr, true, false);
    if (!inside.starts_with(word)) return false;
    inside = stripped(inside.substr(word.size()), nullptr, true, false);
    return inside.starts_with(U"%}") || inside.starts_with(U"-%}") || inside.starts_with(U"+%}");
  }

  void skip_tag_of(TextView word, bool trims) {
    skip_spaces();
    take(word);
    skip_spaces();
    take_closing(U"%}", trims);
  }

  void raw() {
    skip_tag_of(U"raw", false);
    for (std::size_t open = at_; (open = text_.find(U"{%", open)) != Text::npos; ++open) {
      if (!is_tag(open + (text_[open + 2] == '-' || text_[open + 2] == '+' ? 3 : 2), U"endraw"))
        continue;
      data_until(open);
      skip_opening();
      return skip_tag_of(U"endraw", true);
    }
    syntax_error("raw is not closed");
  }

  void tag(bool block) {
    add(Lexeme::kWord, block ? "{%" : "{{");
    for (std::ptrdiff_t open_brackets = 0;;) {
      skip_spaces();
      if (open_brackets == 0 && take_closing(block ? U"%}" : U"}}", block)) break;
      const char32_t first = peek();
      if (at_ == text_.size()) syntax_error("a tag is not closed");
      if (is_digit(first)) {
        number();
      } else if (first == '"' || first == '\'') {
        string();
      } else {
        std::size_t length = 1;
        while (is_letter(first) && (is_letter(peek(length)) || is_digit(peek(length)))) ++length;
        for (const TextView pair : {U"==", U"!=", U"<=", U">=", U"//", U"**"})
          length += rest().starts_with(pair) ? 1 : 0;
        if (TextView(U"([{").find(first) != Text::npos) ++open_brackets;
        if (TextView(U")]}").find(first) != Text::npos) --open_brackets;
        add(Lexeme::kWord, to_utf8(rest().substr(0, length)));
        skip(length);
      }
    }
    add(Lexeme::kWord, block ? "%}" : "}}");
  }

  void number() {
    const bool is_index = text_[at_ - 1] == '.';
    std::string spelt;
    const auto take_digits = [&](std::size_t signs) {
      spelt += to_utf8(rest().substr(0, signs));
      for (skip(signs); is_digit(peek()) || (peek() == '_' && is_digit(peek(1))); skip(1)) {
        if (peek() != '_') spelt += static_cast<char>(peek());
      }
    };
    take_digits(0);
    const std::size_t whole = spelt.size();
    if (!is_index && peek() == '.' && is_digit(peek(1))) take_digits(1);
    const std::size_t signs = peek(1) == '-' || peek(1) == '+' ? 2 : 1;
    if (!is_index && (peek() | 0x20) == 'e' && is_digit(peek(signs))) take_digits(signs);
    const auto parsed = [&](auto value) {
      if (std::from_chars(spelt.data(), spelt.data() + spelt.size(), value).ec != std::errc())
        unsupported("the number " + spelt);
      return Value(value);
    };
    add(Lexeme::kLiteral, spelt, spelt.size() == whole ? parsed(std::int64_t{0}) : parsed(0.0));
  }

  void string() {
    const char32_t quote = peek();
    Text value;
    for (skip(1); peek() != quote;) {
      if (at_ == text_.size()) syntax_error("a string is not closed");
      value += peek();
      skip(1);
      if (value.back() == '\\') unescape(value);
    }
    skip(1);
    add(Lexeme::kLiteral, "a string", std::move(value));
  }

  // Replaces the backslash that ends `value`, unless what follows it is no escape of Python's.
  void unescape(Text& value) {
    const char32_t letter = peek();
    if (const std::size_t at = TextView(U"\\'\"abfnrtv").find(letter); at != Text::npos) {
      value.back() = U"\\'\"\a\b\f\n\r\t\v"[at];
      return skip(1);
    }
    if (take(U"\n")) return value.pop_back();
    if (letter == 'N' || letter > 0x7f) unsupported("that escape in a string");
    const bool octal = letter >= '0' && letter <= '7';
    const std::size_t digits = octal ? 3 : letter == 'x' ? 2 : letter == 'u' ? 4 : 8;
    if (!octal && !take(U"x") && !take(U"u") && !take(U"U")) return;
    const std::string spelt = to_utf8(rest().substr(0, digits));
    std::uint32_t code = 0;
    const std::size_t length =
        std::from_chars(spelt.data(), spelt.data() + spelt.size(), code, octal ? 8 : 16).ptr -
        spelt.data();
    if ((!octal && length != digits) || code > 0x10ffff || (code >= 0xd800 && code < 0xe000))
      syntax_error("an escape in a string is no character");
    value.back() = code;
    skip(length);
  }

  Text text_;
  std::size_t at_ = 0;
  std::size_t& line_;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

void syntax_error(std::string problem) {
  throw Stop{Reason::kTemplateUnsupported, std::move(problem)};
}

std::vector<Lexeme> lex(std::string_view source, std::size_t& line) {
  return Lexer(source, line).all();
}

}  // namespace plangate::jinja
