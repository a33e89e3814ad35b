// SPDX-License-Identifier: Apache-2.0
#include "engine/text/jinja/value.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <unordered_map>

namespace plangate::jinja {
namespace {

template <class T, class... Fields>
std::shared_ptr<const T> shared(Fields&&... fields) {
  return std::make_shared<const T>(std::forward<Fields>(fields)...);
}

// Held cannot be moved, so these are made in place.
struct OwnString : String {
  OwnString(Text&& own, bool is_markup, std::size_t bytes)
      : String{std::move(own), is_markup, Held(bytes)} {}
};
struct OwnList : List {
  OwnList(Values&& own, Kind own_kind, std::size_t bytes)
      : List{std::move(own), own_kind, Held(bytes)} {}
};
struct OwnDict : Dict {
  OwnDict(Members&& own, std::size_t bytes) : Dict{std::move(own), Held(bytes)} {}
};

constexpr std::size_t kOverhead = 64;

}  // namespace

Value::Value() : Value(Undefined()) {}
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;
Value::~Value() = default;

Value::Value(Undefined value) : value_(shared<Undefined>(std::move(value))) {}
Value::Value(None value) : value_(value) {}
Value::Value(bool value) : value_(value) {}
Value::Value(std::int64_t value) : value_(value) {}
Value::Value(double value) : value_(value) {}
Value::Value(Namespace value) : value_(value) {}

Value::Value(Text text, bool markup) {
  check_length(text.size());
  const std::size_t bytes = kOverhead + text.size() * sizeof(char32_t);
  value_ = std::shared_ptr<const String>(shared<OwnString>(std::move(text), markup, bytes));
}

Value::Value(Values items, List::Kind kind) {
  for (const Value& item : items) depth_ = std::max(depth_, item.depth_ + 1);
  check_depth(depth_);
  const std::size_t bytes = kOverhead + items.size() * sizeof(Value);
  value_ = std::shared_ptr<const List>(shared<OwnList>(std::move(items), kind, bytes));
}

Value::Value(Members members) {
  for (const auto& [key, value] : members)
    depth_ = std::max({depth_, key.depth_ + 1, value.depth_ + 1});
  check_depth(depth_);
  const std::size_t bytes = kOverhead + members.size() * 2 * sizeof(Value);
  value_ = std::shared_ptr<const Dict>(shared<OwnDict>(std::move(members), bytes));
}

Value::Value(std::shared_ptr<const Loop> loop) {
  for (const Value& item : loop->items) depth_ = std::max(depth_, item.depth_ + 1);
  check_depth(depth_);
  value_ = std::move(loop);
}

Value::Value(Callable callable, const Value& bound)
    : value_(shared<Callable>(std::move(callable))), depth_(bound.depth_ + 1) {
  check_depth(depth_);
}

Value Value::from_json(const Json& json, char32_t mark) {
  if (const auto* flag = json.get<bool>()) return *flag;
  if (const auto* whole = json.get<std::int64_t>()) return *whole;
  if (const auto* real = json.get<double>()) return *real;
  if (const auto* text = json.get<std::string>()) return from_utf8(*text, mark);
  if (const auto* items = json.get<Json::Array>())
    return collect(*items, [&](const Json& item) { return from_json(item, mark); });
  const auto* object = json.get<Json::Object>();
  if (object == nullptr) return None();
  Members members;
  std::unordered_map<std::string_view, std::size_t> places;
  for (const auto& [key, value] : *object) {
    const auto [place, is_new] = places.emplace(key, members.size());
    if (is_new) members.emplace_back(from_utf8(key, mark), None());
    members[place->second].second = from_json(value, mark);
  }
  return members;
}

bool Value::truth() const {
  if (is_number()) return number() != 0;
  if (const auto count = size()) return *count != 0;
  return !is<None>();
}

std::optional<std::size_t> Value::size() const {
  if (is<Undefined>()) return 0;
  if (is<String>()) return text().size();
  if (is<Dict>()) return members().size();
  if (is<Loop>()) return get<Loop>()->items.size();
  if (is<List>() && !is_list(List::kGenerator)) return get<List>()->items.size();
  return std::nullopt;
}

const Value* Value::find(const Value& key) const {
  if (!is<Dict>()) return nullptr;
  for (const auto& [own, value] : members()) {
    if (own == key) return &value;
  }
  return nullptr;
}

std::int64_t Value::integer() const {
  if (!is_integral()) reject("an integer");
  return is<bool>() ? static_cast<std::int64_t>(*get<bool>()) : *get<std::int64_t>();
}

double Value::number() const {
  if (!is_number()) reject("a number");
  return is<double>() ? *get<double>() : static_cast<double>(integer());
}

const Text& Value::text() const {
  if (!is<String>()) reject("a string");
  return get<String>()->text;
}

const Members& Value::members() const {
  if (!is<Dict>()) reject("a mapping");
  return get<Dict>()->members;
}

Values Value::iterate() const {
  if (is<Loop>()) unsupported("iterating over `loop`");
  spend(size().value_or(0) * (is<String>() ? 8 : 1));
  if (is<Undefined>()) return {};
  if (is<String>()) return collect(text(), [](char32_t c) { return Value(Text(1, c)); });
  if (is<Dict>()) return collect(members(), &Members::value_type::first);
  const auto* list = get<List>();
  if (list == nullptr) reject("something to iterate over");
  if (list->kind == List::kGenerator && std::exchange(list->spent, true)) return {};
  return list->items;
}

void Value::reject(std::string_view expected) const {
  constexpr auto kTypes = names("", "none", "a boolean", "an integer", "a float", "a string",
                                "a list", "a mapping", "a namespace", "a loop", "a function");
  if (const auto* undefined = get<Undefined>())
    fail(fmt::format("{} is undefined", undefined->name.empty() ? "a value" : undefined->name));
  fail(fmt::format("it needs {}, and has {}", expected,
                   is_list(List::kGenerator) ? "a generator" : kTypes[value_.index()]));
}

bool Value::operator==(const Value& other) const {
  spend();
  if (is_integral() && other.is_integral()) return integer() == other.integer();
  if (is_number() && other.is_number()) return number() == other.number();
  if (value_.index() != other.value_.index() || size() != other.size()) return false;
  if (is<String>()) {
    spend_on_text(text().size());
    return text() == other.text();
  }
  if (const auto* list = get<List>(); list != nullptr && list->kind != List::kGenerator)
    return other.is_list(list->kind) && list->items == other.get<List>()->items;
  if (is<Dict>()) {
    return std::ranges::all_of(members(), [&](const auto& member) {
      const Value* theirs = other.find(member.first);
      return theirs != nullptr && *theirs == member.second;
    });
  }
  if (is<Namespace>()) return get<Namespace>()->members == other.get<Namespace>()->members;
  return get<List>() == other.get<List>() && get<Loop>() == other.get<Loop>() &&
         get<Callable>() == other.get<Callable>();
}

bool Value::operator<(const Value& other) const {
  spend();
  if (is_integral() && other.is_integral()) return integer() < other.integer();
  if (is_number()) return number() < other.number();
  if (is<String>()) {
    spend_on_text(text().size());
    return text() < other.text();
  }
  if (!is_list(List::kList) && !is_list(List::kTuple)) reject("something that has an order");
  if (!other.is_list(get<List>()->kind)) other.reject("a list to compare with");
  const Values& ours = get<List>()->items;
  const Values& theirs = other.get<List>()->items;
  const auto [left, right] = std::mismatch(ours.begin(), ours.end(), theirs.begin(), theirs.end());
  return right != theirs.end() && (left == ours.end() || *left < *right);
}

void set_member(Members& members, Value key, Value value) {
  if (key.is<Dict>() || key.is_list(List::kList)) key.reject("something that can be a key");
  for (auto& member : members) {
    if (member.first != key) continue;
    member.second = std::move(value);
    return;
  }
  members.emplace_back(std::move(key), std::move(value));
}

Values Arguments::bind(std::initializer_list<std::string_view> parameters) const {
  return bind(std::vector(parameters));
}

Values Arguments::bind(const std::vector<std::string_view>& parameters) const {
  if (positional.size() > parameters.size())
    fail(fmt::format("a call takes at most {} arguments, and has {}", parameters.size(),
                     positional.size()));
  spend(parameters.size() * (named.size() + 1));
  Values bound = positional;
  for (std::size_t i = bound.size(); i < parameters.size(); ++i)
    bound.emplace_back(Undefined{std::string(parameters[i])});
  for (const auto& [name, value] : named) {
    const std::size_t at = std::ranges::find(parameters, name) - parameters.begin();
    if (at < positional.size() || at == parameters.size())
      fail(fmt::format("a call cannot take the argument {}", name));
    bound[at] = value;
  }
  return bound;
}

}  // namespace plangate::jinja
