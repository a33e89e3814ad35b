// SPDX-License-Identifier: Apache-2.0
// The Python values that a template handles. Only a namespace and a generator can change.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "engine/base/json.h"
#include "engine/text/jinja/limits.h"
#include "engine/text/jinja/text.h"

namespace plangate::jinja {

class Value;
struct Arguments;
using Values = std::vector<Value>;
using Members = std::vector<std::pair<Value, Value>>;
using Variables = std::map<std::string, Value, std::less<>>;

struct Undefined {
  std::string name;
};
struct None {};
struct String {
  Text text;
  bool markup;  // From `safe`: what is added to it gets escaped.
  Held held;
};
struct List {
  // A view is of a dict. A generator is true, has no length, and is empty once it has been read.
  enum Kind { kList, kTuple, kRange, kView, kGenerator };

  Values items;
  Kind kind;
  Held held;
  mutable bool spent = false;
};
struct Dict {
  Members members;
  Held held;
};
struct Loop {
  Values items;
  std::size_t index = 0;
};
struct Callable {
  std::function<Value(const Arguments&)> call;
};
// The render owns it, since it may hold itself.
struct Namespace {
  Variables* members;
};

class Value {
 public:
  Value();
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  Value(Undefined value);
  Value(None value);
  Value(bool value);
  Value(std::int64_t value);
  Value(std::size_t value) : Value(static_cast<std::int64_t>(value)) {}
  Value(double value);
  Value(Text text, bool markup = false);
  Value(Values items, List::Kind kind = List::kList);
  Value(Members members);  // Requires keys that differ.
  Value(Namespace value);
  Value(std::shared_ptr<const Loop> loop);
  // `bound` is any value that the function keeps.
  Value(Callable callable, const Value& bound = {});
  Value(const char*) = delete;

  // Each string, keys included, gets the mark.
  static Value from_json(const Json& json, char32_t mark);

  // T is one of the types above, or bool, std::int64_t or double. Null for any other value.
  template <class T>
  [[nodiscard]] const T* get() const {
    if constexpr (std::is_scalar_v<T> || std::is_same_v<T, None> || std::is_same_v<T, Namespace>) {
      return std::get_if<T>(&value_);
    } else {
      const auto* shared = std::get_if<std::shared_ptr<const T>>(&value_);
      return shared == nullptr ? nullptr : shared->get();
    }
  }
  template <class T>
  [[nodiscard]] bool is() const {
    return get<T>() != nullptr;
  }
  // In Python, a bool is an integer.
  [[nodiscard]] bool is_integral() const { return is<bool>() || is<std::int64_t>(); }
  [[nodiscard]] bool is_number() const { return is_integral() || is<double>(); }
  [[nodiscard]] bool is_list(List::Kind kind) const {
    return is<List>() && get<List>()->kind == kind;
  }
  [[nodiscard]] bool truth() const;
  [[nodiscard]] std::optional<std::size_t> size() const;
  // Of a dict; null otherwise.
  [[nodiscard]] const Value* find(const Value& key) const;

  // These fail for a value of another type.
  [[nodiscard]] std::int64_t integer() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] const Text& text() const;
  [[nodiscard]] const Members& members() const;
  [[nodiscard]] Values iterate() const;
  [[noreturn]] void reject(std::string_view expected) const;

  bool operator==(const Value& other) const;
  bool operator<(const Value& other) const;

 private:
  std::variant<std::shared_ptr<const Undefined>, None, bool, std::int64_t, double,
               std::shared_ptr<const String>, std::shared_ptr<const List>,
               std::shared_ptr<const Dict>, Namespace, std::shared_ptr<const Loop>,
               std::shared_ptr<const Callable>>
      value_;
  std::size_t depth_ = 0;  // Bounds every recursion over a value, its destructor's included.
};

// A later key replaces an earlier one, in its place.
void set_member(Members& members, Value key, Value value);

struct Arguments {
  // A value for each parameter, which is undefined if none was given. Fails on any other argument.
  [[nodiscard]] Values bind(std::initializer_list<std::string_view> parameters) const;
  [[nodiscard]] Values bind(const std::vector<std::string_view>& parameters) const;

  Values positional;
  std::vector<std::pair<std::string, Value>> named;
};

// Whether an optional argument was left out.
inline bool is_absent(const Value& value) { return value.is<Undefined>() || value.is<None>(); }

}  // namespace plangate::jinja
