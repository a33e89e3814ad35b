// SPDX-License-Identifier: Apache-2.0
// A JSON value, and a checked reader for it. The parser library stays out of this header because
// it costs seconds in every file that includes it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "engine/base/names.h"
#include "engine/base/refusal.h"

namespace plangate {

class Json {
 public:
  using Array = std::vector<Json>;
  using Member = std::pair<std::string, Json>;
  using Object = std::vector<Member>;  // In order of insertion.

  Json();
  Json(const Json& other);
  Json(Json&& other) noexcept;
  Json& operator=(const Json& other);
  Json& operator=(Json&& other) noexcept;
  ~Json();

  Json(bool value);
  Json(std::int64_t value);
  template <std::integral Integer>
  Json(Integer value) : Json(static_cast<std::int64_t>(value)) {}
  template <NamedEnum Enum>
  Json(Enum value) : Json(name_of(value)) {}
  Json(double value);
  Json(float value);  // Written with the fewest digits that give the same float back.
  Json(const char* value);
  Json(std::string_view value);
  Json(std::string value);
  Json(Array value);
  Json(Object value);

  static Json object(std::initializer_list<Member> members = {});
  template <class Range>
  static Json array(const Range& items) {
    return Array(items.begin(), items.end());
  }

  // Also takes a byte-order mark, and reads Python's bare Infinity and NaN as text.
  static Json parse(std::string_view text, std::string_view origin);

  // Short or flat values stay on one line. Bytes that are not UTF-8 become U+FFFD.
  [[nodiscard]] std::string dump() const;
  [[nodiscard]] std::string dump_compact() const;

  [[nodiscard]] bool is_null() const { return value_.index() == 0; }
  // T is bool, std::int64_t, double, std::string, Array or Object. Null for any other type.
  template <class T>
  [[nodiscard]] const T* get() const {
    return std::get_if<T>(&value_);
  }
  // Of repeated keys the last counts, as in Python.
  [[nodiscard]] const Json* find(std::string_view key) const;

  // These require an object or an array. The first adds the member if it is absent.
  Json& operator[](std::string_view key);
  Array& items() { return std::get<Array>(value_); }
  Object& members() { return std::get<Object>(value_); }

  bool operator==(const Json& other) const;

 private:
  std::variant<std::monostate, bool, std::int64_t, double, std::string, Array, Object> value_;
};

// The path and both values of the first difference, or nothing if the two are equal.
[[nodiscard]] std::optional<std::string> first_difference(const Json& expected, const Json& actual);

// Whom to blame for a bad field.
struct JsonOrigin {
  // These refuse with "file: problem".
  [[noreturn]] void reject(std::string_view problem) const;
  void require(bool holds, std::string_view problem) const;
  void require_count(std::string_view what, std::size_t count, std::size_t most) const;

  std::string file;
  Reason reason;
  std::string remedy;
};

// A place in a document. A wrong type or range is refused with the file, the path and the value.
// The document and the origin must outlive it.
class Field {
 public:
  Field(const Json& value, const JsonOrigin& origin, std::string path = "")
      : value_(&value), origin_(&origin), path_(std::move(path)) {}

  [[nodiscard]] Field at(std::string_view key) const;
  // A member that is null counts as absent.
  [[nodiscard]] std::optional<Field> find(std::string_view key) const;
  [[nodiscard]] std::vector<Field> items() const;
  // Of a member that may be absent.
  [[nodiscard]] std::vector<Field> items_in(std::string_view key) const;
  [[nodiscard]] std::vector<std::pair<std::string_view, Field>> members() const;
  void allow_only(std::initializer_list<std::string_view> keys) const;
  // Requires {"format": name, "version": 1 to newest}, and gives the version.
  std::size_t format_version(std::string_view name, std::size_t newest) const;
  // Requires {"contract": own}.
  void require_contract(std::size_t own, std::string remedy) const;

  // 256.0 is the integer 256.
  [[nodiscard]] std::int64_t integer(std::int64_t low, std::int64_t high) const;
  [[nodiscard]] std::size_t size(std::size_t low = 0,
                                 std::size_t high = std::numeric_limits<std::int64_t>::max()) const;
  [[nodiscard]] std::vector<std::size_t> sizes() const;
  [[nodiscard]] double number() const;
  [[nodiscard]] bool boolean() const;
  [[nodiscard]] const std::string& string() const;
  template <NamedEnum Enum>
  [[nodiscard]] Enum choice() const {
    if (const auto value = parse_enum<Enum>(string())) return *value;
    reject("one of " + join(enum_names(Enum{})));
  }

  [[nodiscard]] bool boolean_or(std::string_view key, bool absent) const;
  [[nodiscard]] double number_or(std::string_view key, double absent) const;
  [[nodiscard]] std::size_t size_or(std::string_view key, std::size_t absent) const;
  [[nodiscard]] std::string string_or(std::string_view key, std::string_view absent) const;

  [[nodiscard]] const Json& json() const { return *value_; }
  [[nodiscard]] const std::string& file() const { return origin_->file; }
  [[noreturn]] void reject(std::string_view expected) const;

 private:
  [[nodiscard]] std::string path_to(std::string_view key) const;

  const Json* value_;
  const JsonOrigin* origin_;
  std::string path_;
};

}  // namespace plangate
