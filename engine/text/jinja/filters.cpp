// SPDX-License-Identifier: Apache-2.0
#include "engine/text/jinja/filters.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <list>
#include <optional>

#include "engine/text/jinja/access.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/printing.h"

namespace plangate::jinja {
namespace {

Value as_string(const Value& value) { return value.is<String>() ? value : to_text(value); }

Text indentation(const Value& width) {
  return width.is<String>() ? width.text() : calculate(Text(U" "), "*", width).text();
}

// Follows a path such as "function.name", or "0".
Value at_path(Value value, const Value& path) {
  if (is_absent(path)) return value;
  if (!path.is<String>()) return item_of(value, path);
  const Text dot = U".";
  for (const Text& part : split(path.text(), &dot, -1)) {
    const std::string spelt = to_utf8(part);
    std::size_t index = 0;
    const auto [end, error] = std::from_chars(spelt.data(), spelt.data() + spelt.size(), index);
    value = item_of(value, error == std::errc() && *end == 0 ? Value(index) : Value(part));
  }
  return value;
}

Value sort_key(const Value& item, const Value& path, const Value& case_sensitive) {
  const Value key = at_path(item, path);
  return key.is<String>() && !case_sensitive.truth() ? lower(key.text()) : key;
}

Values sorted(const Values& items, const Value& path, const Value& case_sensitive, bool reverse) {
  Members keyed = collect(items, [&](const Value& item) {
    return std::pair(sort_key(item, path, case_sensitive), item);
  });
  // A merge sort stays within its range even where NaN makes the order inconsistent.
  std::list<Members::value_type> all(keyed.begin(), keyed.end());
  all.sort([&](const auto& a, const auto& b) {
    return a.first != b.first && (reverse ? b.first < a.first : a.first < b.first);
  });
  return collect(all, &Members::value_type::second);
}

Arguments after(const Arguments& arguments, std::size_t skipped) {
  const Values& all = arguments.positional;
  return {{all.begin() + static_cast<std::ptrdiff_t>(std::min(skipped, all.size())), all.end()},
          arguments.named};
}

Value selected(const Value& value, const std::string& name, const Arguments& arguments) {
  const Values& given = arguments.positional;
  const std::size_t test = name.ends_with("attr") ? 1 : 0;
  if (given.size() < test) fail(name + " needs an attribute");
  Values kept;
  for (const Value& item : value.truth() ? value.iterate() : Values()) {
    const Value tested = test == 0 ? item : at_path(item, given[0]);
    const bool passes = given.size() == test ? tested.truth()
                                             : passes_test(tested, to_utf8(given[test].text()),
                                                           after(arguments, test + 1));
    if (passes == name.starts_with("select")) kept.push_back(item);
  }
  return {std::move(kept), List::kGenerator};
}

Value mapped(const Value& value, const Arguments& arguments) {
  const auto convert = [&](const Value& item) {
    if (!arguments.positional.empty()) {
      const std::string filter = to_utf8(arguments.positional[0].text());
      if (filter == "map") unsupported("a map of maps");
      return apply_filter(item, filter, after(arguments, 1));
    }
    const Values given = arguments.bind({"attribute", "default"});
    const Value found = at_path(item, given[0]);
    return found.is<Undefined>() && !is_absent(given[1]) ? given[1] : found;
  };
  return {collect(value.truth() ? value.iterate() : Values(), convert), List::kGenerator};
}

// transformers' own, which escapes no HTML.
Value tojson(const Value& value, const Arguments& arguments) {
  const Values given = arguments.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.ensure_ascii = given[0].truth(), .sort_keys = given[3].truth()};
  if (!is_absent(given[1])) {
    style.indent = indentation(given[1]);
    style.item_separator = U",";
  }
  if (!is_absent(given[2])) {
    style.item_separator = item_of(given[2], std::size_t{0}).text();
    style.key_separator = item_of(given[2], std::size_t{1}).text();
  }
  return to_json_text(value, style);
}

Value indented(const Value& value, const Arguments& arguments) {
  const Values given = arguments.bind({"width", "first", "blank"});
  const Text margin = is_absent(given[0]) ? U"    " : indentation(given[0]);
  Text out = given[1].truth() ? margin : Text();
  for (bool first = true; const Text& line : split_lines(value.text() + U"\n")) {
    if (!std::exchange(first, false))
      append(out, line.empty() && !given[2].truth() ? U"\n" : U"\n" + margin);
    append(out, line);
  }
  return {std::move(out), value.get<String>()->markup};
}

Value converted(const Value& value, bool to_integer, const Arguments& arguments) {
  const Value otherwise = arguments.bind({"default"})[0];
  if (value.is<Undefined>()) value.reject("a number");
  if (to_integer && value.is_integral()) return value.integer();
  std::optional<double> number;
  if (value.is_number()) number = value.number();
  if (value.is<String>()) {
    std::string spelt = to_utf8(stripped(value.text(), nullptr, true, true));
    if (spelt.starts_with('+')) spelt.erase(0, 1);
    double parsed = 0;
    const auto [end, error] = std::from_chars(spelt.data(), spelt.data() + spelt.size(), parsed);
    if (error == std::errc() && end == spelt.data() + spelt.size()) number = parsed;
  }
  if (!number || (to_integer && std::isnan(*number)))
    return !otherwise.is<Undefined>() ? otherwise
           : to_integer               ? Value(std::int64_t{0})
                                      : Value(0.0);
  if (!to_integer) return *number;
  if (std::abs(*number) > 0x1p53) unsupported("an integer so large");
  return static_cast<std::int64_t>(*number);
}

std::optional<Value> text_filter(const Value& value, const std::string& name,
                                 const Arguments& arguments) {
  if (name == "string") return as_string(value);
  if (name == "safe") return Value(to_text(value), true);
  if (name == "tojson") return tojson(value, arguments);
  if (name == "indent") return indented(value, arguments);
  if (name == "title") return titled(to_text(value), true);
  if (name == "format") return percent_format(to_text(value), arguments.positional);
  if (name == "e" || name == "escape") {
    const bool is_markup = value.is<String>() && value.get<String>()->markup;
    return is_markup ? value : Value(html_escaped(to_text(value)), true);
  }
  Arguments passed = arguments;
  if (name == "replace") {
    passed = {arguments.bind({"old", "new", "count"})};
    for (const std::size_t i : {0, 1}) passed.positional[i] = as_string(passed.positional[i]);
  } else if (name == "trim") {
    passed = {arguments.bind({"chars"})};
  } else if (name != "upper" && name != "lower" && name != "capitalize") {
    return std::nullopt;
  }
  return attribute_of(as_string(value), name == "trim" ? "strip" : name)
      .get<Callable>()
      ->call(passed);
}

std::optional<Value> list_filter(const Value& value, const std::string& name,
                                 const Arguments& arguments) {
  if (name == "list") return value.iterate();
  if (name == "map") return mapped(value, arguments);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr")
    return selected(value, name, arguments);
  if (name == "items")
    return Value(value.is<Undefined>() ? Values() : pairs_of(value), List::kGenerator);
  if (name == "first" || name == "last") {
    if (name == "last" && value.is_list(List::kGenerator)) value.reject("a list");
    const Value all = value.is<String>() ? value : value.iterate();
    return item_of(all, std::int64_t{name == "first" ? 0 : -1});
  }
  if (name == "reverse") {
    const Value all =
        slice(value.is<String>() ? value : value.iterate(), None(), None(), std::int64_t{-1});
    return value.is<String>() || value.is_list(List::kGenerator)
               ? all
               : Value(all.iterate(), List::kGenerator);
  }
  if (name == "join") {
    const Values given = arguments.bind({"d", "attribute"});
    const Values texts = collect(
        value.iterate(), [&](const Value& item) { return as_string(at_path(item, given[1])); });
    return attribute_of(as_string(given[0]), "join").get<Callable>()->call({{Value(texts)}});
  }
  if (name == "sum") {
    const Values given = arguments.bind({"attribute", "start"});
    Value total = is_absent(given[1]) ? Value(std::int64_t{0}) : given[1];
    for (const Value& item : value.iterate())
      total = calculate(total, "+", at_path(item, given[0]));
    return total;
  }
  if (name == "sort") {
    const Values given = arguments.bind({"reverse", "case_sensitive", "attribute"});
    return sorted(value.iterate(), given[2], given[1], given[0].truth());
  }
  if (name == "dictsort") {
    const Values given = arguments.bind({"case_sensitive", "by", "reverse"});
    return sorted(pairs_of(value), std::int64_t{given[1] == Value(Text(U"value")) ? 1 : 0},
                  given[0], given[2].truth());
  }
  if (name != "min" && name != "max" && name != "unique") return std::nullopt;
  const Values given = arguments.bind({"case_sensitive", "attribute"});
  if (name != "unique")
    return item_of(sorted(value.iterate(), given[1], given[0], name == "max"), std::size_t{0});
  Members seen;
  Values kept;
  for (const Value& item : value.iterate()) {
    set_member(seen, sort_key(item, given[1], given[0]), None());
    if (seen.size() != kept.size()) kept.push_back(item);
  }
  return Value(std::move(kept), List::kGenerator);
}

}  // namespace

Value apply_filter(const Value& value, const std::string& name, const Arguments& arguments) {
  spend(1 + arguments.positional.size() + arguments.named.size());
  if (name == "length" || name == "count") {
    if (!value.size()) value.reject("something with a length");
    return *value.size();
  }
  if (name == "default" || name == "d") {
    const Values given = arguments.bind({"default_value", "boolean"});
    if (!value.is<Undefined>() && (value.truth() || !given[1].truth())) return value;
    return arguments.positional.empty() && given[0].is<Undefined>() ? Value(Text()) : given[0];
  }
  if (name == "int" || name == "float") return converted(value, name == "int", arguments);
  if (name == "abs") return calculate(std::int64_t{value.number() < 0 ? -1 : 1}, "*", value);
  if (std::optional<Value> result = text_filter(value, name, arguments)) return *std::move(result);
  if (std::optional<Value> result = list_filter(value, name, arguments)) return *std::move(result);
  unsupported("the filter " + name);
}

}  // namespace plangate::jinja
