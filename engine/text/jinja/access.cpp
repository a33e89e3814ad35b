// SPDX-License-Identifier: Apache-2.0
#include "engine/text/jinja/access.h"

#include <algorithm>
#include <string>

#include "engine/text/jinja/printing.h"

namespace plangate::jinja {
namespace {

// Each name stands between spaces. A method that is listed and not written is refused when called.
constexpr std::string_view kStringMethods =
    " capitalize casefold center count encode endswith expandtabs find format format_map index "
    "isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable isspace "
    "istitle isupper join ljust lower lstrip maketrans partition removeprefix removesuffix replace "
    "rfind rindex rjust rpartition rsplit rstrip split splitlines startswith strip swapcase title "
    "translate upper zfill ";
constexpr std::string_view kDictMethods = " copy fromkeys get items keys values ";
constexpr std::string_view kListMethods = " copy count index ";
constexpr std::string_view kDictChangers = " clear pop popitem setdefault update ";

bool is_among(std::string_view all, const std::string& name) {
  return name.find(' ') == std::string::npos && all.find(" " + name + " ") != std::string::npos;
}

Values values_of(std::vector<Text> texts) {
  return {std::make_move_iterator(texts.begin()), std::make_move_iterator(texts.end())};
}

Text reversed(TextView text) { return {text.rbegin(), text.rend()}; }

Value split_method(const Text& text, bool from_right, const Arguments& arguments) {
  const Values given = arguments.bind({"sep", "maxsplit"});
  const std::int64_t most =
      is_absent(given[1]) ? -1 : std::max<std::int64_t>(given[1].integer(), -1);
  const Text* separator = is_absent(given[0]) ? nullptr : &given[0].text();
  if (!from_right) return values_of(split(text, separator, most));
  const Text backwards = separator == nullptr ? Text() : reversed(*separator);
  std::vector<Text> parts =
      split(reversed(text), separator == nullptr ? nullptr : &backwards, most);
  std::ranges::reverse(parts);
  for (Text& part : parts) std::ranges::reverse(part);
  return values_of(std::move(parts));
}

// For {} and {0} alone.
Text brace_format(TextView format, const Arguments& arguments) {
  Text out;
  std::size_t next = 0;
  for (std::size_t at = 0; (at = format.find_first_of(U"{}")) != Text::npos;) {
    spend();
    append(out, format.substr(0, at));
    format.remove_prefix(at);
    const bool numbered = format.size() > 2 && plain(format[0]) == '{' &&
                          plain(format[1]) - '0' < 10 && plain(format[2]) == '}';
    if (format.starts_with(U"{{") || format.starts_with(U"}}")) {
      out += format[0];
    } else if (numbered || format.starts_with(U"{}")) {
      const std::size_t which = numbered ? plain(format[1]) - '0' : next++;
      if (which >= arguments.positional.size()) fail("a format has too few arguments");
      append(out, to_text(arguments.positional[which]));
    } else {
      unsupported("a format with a name or a width");
    }
    format.remove_prefix(numbered ? 3 : 2);
  }
  append(out, format);
  return out;
}

Value string_method(const String& self, const std::string& name, const Arguments& arguments) {
  const Text& text = self.text;
  spend_on_text(text.size());
  if (name == "split" || name == "rsplit") return split_method(text, name == "rsplit", arguments);
  if (name == "format") return brace_format(text, arguments);
  if (name == "replace") {
    const Values given = arguments.bind({"old", "new", "count"});
    return replaced(text, given[0].text(), given[1].text(),
                    is_absent(given[2]) ? -1 : std::max<std::int64_t>(given[2].integer(), -1));
  }
  if (arguments.positional.size() > 1) unsupported("the method " + name + " with a range");
  const Value given = arguments.bind({"argument"})[0];
  if (name == "strip" || name == "lstrip" || name == "rstrip") {
    const Text* these = is_absent(given) ? nullptr : &given.text();
    return {Text(stripped(text, these, name[0] != 'r', name[0] != 'l')), self.markup};
  }
  if (name == "startswith" || name == "endswith") {
    return std::ranges::any_of(
        given.is_list(List::kTuple) ? given.iterate() : Values{given}, [&](const Value& end) {
          spend_on_text(end.text().size());
          return name[0] == 's' ? text.starts_with(end.text()) : text.ends_with(end.text());
        });
  }
  if (name == "removeprefix")
    return text.substr(text.starts_with(given.text()) ? given.text().size() : 0);
  if (name == "removesuffix")
    return text.substr(0, text.size() - (text.ends_with(given.text()) ? given.text().size() : 0));
  if (name == "upper") return {upper(text), self.markup};
  if (name == "lower") return {lower(text), self.markup};
  if (name == "capitalize") return {capitalized(text), self.markup};
  if (name == "title") return {titled(text, false), self.markup};
  if (name == "splitlines" && !given.truth()) return values_of(split_lines(text));
  if (name == "isspace") return !text.empty() && std::ranges::all_of(text, is_space);
  if (name == "count")
    return given.text().empty() ? text.size() + 1 : split(text, &given.text(), -1).size() - 1;
  if (name == "find") return static_cast<std::int64_t>(find_in(text, given.text()));
  if (name == "rfind") {
    const std::size_t at = find_in(reversed(text), reversed(given.text()));
    return at == Text::npos ? at : text.size() - at - given.text().size();
  }
  if (name != "join") unsupported("the method " + name);
  Text joined;
  for (bool first = true; const Value& item : given.iterate()) {
    if (!std::exchange(first, false)) append(joined, text);
    append(joined, item.text());
  }
  return joined;
}

Value container_method(const Value& self, const std::string& name, const Arguments& arguments) {
  const Values given = arguments.bind({"key", "default"});
  if (name == "copy") return self;
  if (name == "items") return {pairs_of(self), List::kView};
  if (name == "keys") return {self.iterate(), List::kView};
  if (name == "values") return {collect(self.members(), &Members::value_type::second), List::kView};
  if (name == "get") {
    const Value* found = self.find(given[0]);
    return found != nullptr ? *found : arguments.positional.size() > 1 ? given[1] : None();
  }
  if (name != "count" && name != "index") unsupported("the method " + name);
  const Values items = self.iterate();
  if (name == "count") return std::ranges::count(items, given[0]);
  const auto found = std::ranges::find(items, given[0]);
  if (found == items.end()) fail("index was given a value that is not in the list");
  return found - items.begin();
}

Value loop_attribute(const Loop& loop, const std::string& name) {
  const std::size_t left = loop.items.size() - loop.index;
  if (name == "index" || name == "index0") return loop.index + (name == "index" ? 1 : 0);
  if (name == "revindex" || name == "revindex0") return left - (name == "revindex" ? 0 : 1);
  if (name == "depth" || name == "depth0") return std::int64_t{name == "depth" ? 1 : 0};
  if (name == "first") return loop.index == 0;
  if (name == "last") return left == 1;
  if (name == "length") return loop.items.size();
  if (name == "previtem" && loop.index != 0) return loop.items[loop.index - 1];
  if (name == "nextitem" && left != 1) return loop.items[loop.index + 1];
  if (name == "changed") unsupported("loop.changed");
  if (name != "cycle") return Undefined{"loop." + name};
  return Callable{[index = loop.index](const Arguments& arguments) {
    if (arguments.positional.empty()) fail("loop.cycle was given nothing");
    return arguments.positional[index % arguments.positional.size()];
  }};
}

// What Python's getattr finds.
std::optional<Value> own_attribute(const Value& object, const std::string& name) {
  if (object.is<Undefined>()) object.reject("an object");
  if (object.is<Loop>()) return loop_attribute(*object.get<Loop>(), name);
  if (const auto* space = object.get<Namespace>(); space != nullptr && !name.starts_with('_')) {
    const auto found = space->members->find(name);
    if (found != space->members->end()) return found->second;
  }
  if (object.is<Dict>() && is_among(kDictChangers, name)) return Undefined{"the method " + name};
  if (!is_among(object.is<String>() ? kStringMethods
                : object.is<Dict>() ? kDictMethods
                : object.is<List>() ? kListMethods
                                    : "",
                name))
    return std::nullopt;
  return Value(Callable{[object, name](const Arguments& arguments) {
                 return object.is<String>() ? string_method(*object.get<String>(), name, arguments)
                                            : container_method(object, name, arguments);
               }},
               object);
}

}  // namespace

Value attribute_of(const Value& object, const std::string& name) {
  spend_on_text(name.size() * 4);
  if (std::optional<Value> own = own_attribute(object, name)) return *std::move(own);
  const Value* item = object.find(from_utf8(name));
  return item != nullptr ? *item : Undefined{name};
}

Value item_of(const Value& object, const Value& key) {
  if (object.is<Undefined>()) object.reject("an object");
  if (const Value* item = object.find(key)) return *item;
  if (key.is<String>()) {
    const std::string name = to_utf8(key.text());
    return own_attribute(object, name).value_or(Undefined{name.substr(0, 60)});
  }
  const auto* list = object.get<List>();
  if (key.is_integral() && (object.is<String>() || (list != nullptr && list->kind < List::kView))) {
    const auto size = static_cast<std::int64_t>(object.size().value());
    const std::int64_t at = key.integer() + (key.integer() < 0 ? size : 0);
    if (at >= 0 && at < size)
      return list != nullptr ? list->items[at] : object.text().substr(at, 1);
  }
  return Undefined{"an item"};
}

Values pairs_of(const Value& dict) {
  spend(dict.members().size());
  return collect(dict.members(), [](const auto& member) {
    return Value(Values{member.first, member.second}, List::kTuple);
  });
}

}  // namespace plangate::jinja
