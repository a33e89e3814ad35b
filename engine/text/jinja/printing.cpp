// SPDX-License-Identifier: Apache-2.0
#include "engine/text/jinja/printing.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace plangate::jinja {
namespace {

Text float_text(double value) {
  const std::string text = fmt::format("{}", value);
  return from_utf8(text.find_first_of(".en") == std::string::npos ? text + ".0" : text);
}

// `escape` gives a character's escape sequence, or nothing to leave it as it is.
template <class Escape>
void append_quoted(Text& out, TextView text, char32_t quote, const Escape& escape) {
  spend(text.size() / 8);
  out += quote;
  for (const char32_t marked : text) {
    const char32_t c = plain(marked);
    const std::string escaped = c == quote || c == '\\' ? std::string{'\\', static_cast<char>(c)}
                                : c == '\n'             ? "\\n"
                                : c == '\r'             ? "\\r"
                                : c == '\t'             ? "\\t"
                                                        : escape(static_cast<std::uint32_t>(c));
    append(out, escaped.empty() ? Text(1, marked) : from_utf8(escaped, marked & kTyped));
  }
  out += quote;
}

void append_repr(Text& out, const Value& value) {
  spend();
  if (const auto* string = value.get<String>()) {
    const Text& text = string->text;
    const bool doubled = text.find('\'') != Text::npos && text.find('"') == Text::npos;
    if (string->markup) append(out, U"Markup(");
    append_quoted(out, text, doubled ? '"' : '\'', [](std::uint32_t c) {
      return is_printable(c) ? std::string()
             : c < 0x100     ? fmt::format("\\x{:02x}", c)
             : c < 0x10000   ? fmt::format("\\u{:04x}", c)
                             : fmt::format("\\U{:08x}", c);
    });
    if (string->markup) append(out, U")");
  } else if (value.is_list(List::kList) || value.is_list(List::kTuple)) {
    const bool tuple = value.is_list(List::kTuple);
    const Values& items = value.get<List>()->items;
    append(out, tuple ? U"(" : U"[");
    for (const Value& item : items) {
      if (&item != items.data()) append(out, U", ");
      append_repr(out, item);
    }
    append(out, !tuple ? U"]" : items.size() == 1 ? U",)" : U")");
  } else if (value.is<Dict>()) {
    append(out, U"{");
    for (const auto& member : value.members()) {
      if (&member != value.members().data()) append(out, U", ");
      append_repr(out, member.first);
      append(out, U": ");
      append_repr(out, member.second);
    }
    append(out, U"}");
  } else if (value.is<bool>() || value.is<None>() || value.is<Undefined>()) {
    append(out, value.is<None>()        ? U"None"
                : value.is<Undefined>() ? U"Undefined"
                : value.truth()         ? U"True"
                                        : U"False");
  } else if (value.is_number()) {
    append(out, value.is<double>() ? float_text(value.number())
                                   : from_utf8(std::to_string(value.integer())));
  } else {
    unsupported("printing a function, a namespace, a range or a generator");
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value, std::size_t depth) {
    spend();
    if (value.is<String>()) {
      write_string(value.text());
    } else if (value.is_list(List::kList) || value.is_list(List::kTuple)) {
      write_all(U"[]", value.get<List>()->items, depth,
                [&](const Value& item) { write(item, depth + 1); });
    } else if (value.is<Dict>()) {
      Members members = value.members();
      if (style_.sort_keys)
        std::stable_sort(members.begin(), members.end(),
                         [](const auto& a, const auto& b) { return a.first < b.first; });
      write_all(U"{}", members, depth, [&](const Members::value_type& member) {
        write_string(member.first.is<String>() ? member.first.text() : scalar(member.first));
        append(out, style_.key_separator);
        write(member.second, depth + 1);
      });
    } else {
      append(out, scalar(value));
    }
  }

  Text out;

 private:
  static Text scalar(const Value& value) {
    if (value.is<None>()) return U"null";
    if (value.is<bool>()) return value.truth() ? U"true" : U"false";
    if (!value.is_number()) value.reject("something that JSON can hold");
    if (std::isfinite(value.number())) return to_text(value);
    return std::isnan(value.number()) ? U"NaN" : value.number() > 0 ? U"Infinity" : U"-Infinity";
  }

  void write_string(TextView text) {
    append_quoted(out, text, '"', [&](std::uint32_t c) -> std::string {
      if (c == '\b' || c == '\f') return c == '\b' ? "\\b" : "\\f";
      if (c >= ' ' && (c < 0x7f || !style_.ensure_ascii)) return "";
      if (c < 0x10000) return fmt::format("\\u{:04x}", c);
      return fmt::format("\\u{:04x}\\u{:04x}", 0xd7c0 + (c >> 10), 0xdc00 + (c & 0x3ff));
    });
  }

  void new_line(std::size_t depth) {
    if (!style_.indent) return;
    spend(depth);
    append(out, U"\n");
    for (std::size_t i = 0; i < depth; ++i) append(out, *style_.indent);
  }

  template <class Items, class Write>
  void write_all(TextView brackets, const Items& items, std::size_t depth, const Write& write_one) {
    append(out, brackets.substr(0, 1));
    for (const auto& item : items) {
      if (&item != items.data()) append(out, style_.item_separator);
      new_line(depth + 1);
      write_one(item);
    }
    if (!items.empty()) new_line(depth);
    append(out, brackets.substr(1));
  }

  const JsonStyle& style_;
};

}  // namespace

Text to_text(const Value& value) {
  Text text;
  if (value.is<String>()) {
    append(text, value.text());
  } else if (!value.is<Undefined>()) {
    append_repr(text, value);
  }
  return text;
}

Text to_json_text(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value, 0);
  return std::move(writer.out);
}

Text percent_format(TextView format, const Values& values) {
  Text out;
  auto next = values.begin();
  for (std::size_t at = 0; (at = format.find('%')) != Text::npos; format.remove_prefix(at + 2)) {
    spend();
    append(out, format.substr(0, at));
    const TextView kind = format.substr(at + 1, 1);
    if (kind == U"%") {
      append(out, kind);
      continue;
    }
    if (kind != U"s" && kind != U"d") unsupported("the format %" + to_utf8(kind));
    if (next == values.end()) fail("a format has too few arguments");
    append(out, to_text(kind == U"d" ? Value(next->integer()) : *next));
    ++next;
  }
  if (next != values.end()) fail("a format has too many arguments");
  append(out, format);
  return out;
}

}  // namespace plangate::jinja
