// SPDX-License-Identifier: Apache-2.0
#include "engine/text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <string>

#include "engine/text/jinja/printing.h"

namespace plangate::jinja {
namespace {

bool is_list_or_tuple(const Value& value) {
  return value.is_list(List::kList) || value.is_list(List::kTuple);
}

Value of_floats(double a, std::string_view sign, double b) {
  if (sign == "+") return a + b;
  if (sign == "-") return a - b;
  if (sign == "*") return a * b;
  if (sign == "**") return std::pow(a, b);
  if (b == 0) fail("it divides by zero");
  if (sign == "/") return a / b;
  double rest = std::fmod(a, b);
  if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
  return sign == "%" ? rest : std::round((a - rest) / b);
}

Value of_integers(std::int64_t a, std::string_view sign, std::int64_t b) {
  const double estimate = of_floats(static_cast<double>(a), sign, static_cast<double>(b)).number();
  if (sign == "/" || (sign == "**" && b < 0)) return estimate;
  if (std::abs(estimate) > (sign == "**" ? 0x1p53 : 0x1p62)) unsupported("an integer so large");
  if (sign == "+") return a + b;
  if (sign == "-") return a - b;
  if (sign == "*") return a * b;
  if (sign == "**") return static_cast<std::int64_t>(estimate);
  if (b == -1) return sign == "%" ? 0 : -a;
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return sign == "%" ? a % b + (rounded_up ? b : 0) : a / b - (rounded_up ? 1 : 0);
}

Value concatenated(const Value& left, const Value& right) {
  if (const auto* string = left.get<String>()) {
    const Text& more = right.text();
    if (string->markup == right.get<String>()->markup) return {string->text + more, string->markup};
    return {string->markup ? string->text + html_escaped(more) : html_escaped(string->text) + more,
            true};
  }
  if (!is_list_or_tuple(left)) left.reject("something to add to");
  if (!right.is_list(left.get<List>()->kind)) right.reject("a list to add");
  Values items = left.iterate();
  for (Value& item : right.iterate()) items.push_back(std::move(item));
  return {std::move(items), left.get<List>()->kind};
}

Value repeated(const Value& value, std::int64_t times) {
  if (!value.is<String>() && !is_list_or_tuple(value)) value.reject("something to multiply");
  const auto count = static_cast<std::size_t>(std::max<std::int64_t>(times, 0));
  spend(count);
  Text text;
  Values items;
  for (std::size_t i = 0; i < count; ++i) {
    if (value.is<String>()) {
      append(text, value.text());
    } else {
      spend(value.size().value() * 4);
      for (Value& item : value.iterate()) items.push_back(std::move(item));
    }
  }
  return value.is<String>() ? Value(std::move(text), value.get<String>()->markup)
                            : Value(std::move(items), value.get<List>()->kind);
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is<String>()) return find_in(whole.text(), part.text()) != Text::npos;
  if (whole.is<Dict>() && (part.is<Dict>() || part.is_list(List::kList)))
    part.reject("something that can be a key");
  return std::ranges::count(whole.iterate(), part) != 0;
}

}  // namespace

Value calculate(const Value& left, std::string_view sign, const Value& right) {
  if (sign == "~") return to_text(left) + to_text(right);
  if (left.is_integral() && right.is_integral())
    return of_integers(left.integer(), sign, right.integer());
  if (sign == "+" && !left.is_number()) return concatenated(left, right);
  if (sign == "*" && !(left.is_number() && right.is_number()))
    return left.is_number() ? repeated(right, left.integer()) : repeated(left, right.integer());
  if (sign == "%" && left.is<String>())
    return percent_format(left.text(),
                          right.is_list(List::kTuple) ? right.iterate() : Values{right});
  return of_floats(left.number(), sign, right.number());
}

bool compare(const Value& left, std::string_view sign, const Value& right) {
  if (sign == "==" || sign == "!=") return (left == right) == (sign == "==");
  if (sign.ends_with("in")) return contains(right, left) == (sign == "in");
  return (sign[0] == '<' ? left < right : right < left) || (sign.size() == 2 && left == right);
}

Value slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is<String>() && !is_list_or_tuple(object) && !object.is_list(List::kRange))
    object.reject("something to slice");
  const auto size = static_cast<std::int64_t>(object.size().value());
  const std::int64_t stride = step.is<None>() ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) fail("a slice's step is zero");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool at_low) {
    if (given.is<None>()) return at_low ? low : low + size;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), low, low + size);
  };
  Text text;
  Values items;
  const std::int64_t end = bound(stop, stride < 0);
  const auto* string = object.get<String>();
  for (std::int64_t i = bound(start, stride > 0); stride > 0 ? i < end : i > end; i += stride) {
    if (string != nullptr) {
      text += string->text[i];
    } else {
      items.push_back(object.get<List>()->items[i]);
    }
  }
  return string != nullptr ? Value(std::move(text), string->markup)
                           : Value(std::move(items), object.get<List>()->kind);
}

bool passes_test(const Value& value, std::string_view test, const Arguments& arguments) {
  static const std::map<std::string_view, std::string_view> kComparisons{
      {"equalto", "=="}, {"eq", "=="},      {"==", "=="},         {"ne", "!="},
      {"!=", "!="},      {"lessthan", "<"}, {"lt", "<"},          {"<", "<"},
      {"le", "<="},      {"<=", "<="},      {"gt", ">"},          {">", ">"},
      {"ge", ">="},      {">=", ">="},      {"greaterthan", ">"}, {"in", "in"}};
  const Value other = arguments.bind({"other"})[0];
  const auto remainder = [&](const Value& divisor) {
    return calculate(value, "%", divisor).number();
  };
  if (const auto sign = kComparisons.find(test); sign != kComparisons.end())
    return compare(value, sign->second, other);
  if (test == "defined" || test == "undefined") return value.is<Undefined>() == (test != "defined");
  if (test == "true" || test == "false")
    return value.is<bool>() && value.truth() == (test == "true");
  if (test == "none") return value.is<None>();
  if (test == "boolean") return value.is<bool>();
  if (test == "integer") return value.is<std::int64_t>();
  if (test == "float") return value.is<double>();
  if (test == "number") return value.is_number();
  if (test == "string") return value.is<String>();
  if (test == "mapping") return value.is<Dict>();
  if (test == "iterable") return value.size() || value.is<List>();
  if (test == "sequence") return value.size() && !value.is_list(List::kView) && !value.is<Loop>();
  if (test == "callable") return value.is<Callable>() || value.is<Undefined>() || value.is<Loop>();
  if (test == "odd" || test == "even") return remainder(std::int64_t{2}) == (test == "odd" ? 1 : 0);
  if (test == "divisibleby") return remainder(other) == 0;
  if (test == "sameas" && (other.is<bool>() || other.is<None>()))
    return value.is<bool>() == other.is<bool>() && value == other;
  unsupported("the test " + std::string(test));
}

}  // namespace plangate::jinja
