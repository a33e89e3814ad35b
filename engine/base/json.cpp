// SPDX-License-Identifier: Apache-2.0
#include "engine/base/json.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <set>

#include "engine/base/utf8.h"

namespace plangate {
namespace {

constexpr std::size_t kLineWidth = 160;

void write_string(std::string_view text, std::string& out) {
  out += '"';
  for (const char c : repair_utf8(text)) {
    if (c == '"' || c == '\\') {
      out += '\\';
      out += c;
    } else if (c == '\n') {
      out += "\\n";
    } else if (static_cast<unsigned char>(c) < 0x20) {
      out += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      out += c;
    }
  }
  out += '"';
}

void write_line(const Json& value, bool spaced, std::string& out) {
  const std::string_view comma = spaced ? ", " : ",";
  bool first = true;
  if (const auto* array = value.get<Json::Array>()) {
    out += '[';
    for (const Json& item : *array) {
      if (!std::exchange(first, false)) out += comma;
      write_line(item, spaced, out);
    }
    out += ']';
  } else if (const auto* object = value.get<Json::Object>()) {
    out += '{';
    for (const auto& [key, item] : *object) {
      if (!std::exchange(first, false)) out += comma;
      write_string(key, out);
      out += spaced ? ": " : ":";
      write_line(item, spaced, out);
    }
    out += '}';
  } else if (const auto* text = value.get<std::string>()) {
    write_string(*text, out);
  } else if (const auto* integer = value.get<std::int64_t>()) {
    out += std::to_string(*integer);
  } else if (const auto* flag = value.get<bool>()) {
    out += *flag ? "true" : "false";
  } else if (const auto* real = value.get<double>(); real != nullptr && std::isfinite(*real)) {
    out += fmt::format("{}", *real);
  } else {
    out += "null";
  }
}

void write_indented(const Json& value, std::size_t indent, std::string& out) {
  const auto* array = value.get<Json::Array>();
  const auto* object = value.get<Json::Object>();
  std::string line;
  write_line(value, true, line);
  const bool integers =
      array != nullptr && !array->empty() && array->front().get<std::int64_t>() != nullptr;
  if ((array == nullptr && object == nullptr) || integers || line.size() <= kLineWidth) {
    out += line;
    return;
  }
  out += array != nullptr ? '[' : '{';
  const std::size_t count = array != nullptr ? array->size() : object->size();
  for (std::size_t i = 0; i < count; ++i) {
    out += i == 0 ? "\n" : ",\n";
    out.append(indent + 2, ' ');
    if (object != nullptr) {
      write_string((*object)[i].first, out);
      out += ": ";
    }
    write_indented(array != nullptr ? (*array)[i] : (*object)[i].second, indent + 2, out);
  }
  out += '\n';
  out.append(indent, ' ');
  out += array != nullptr ? ']' : '}';
}

std::string excerpt(const Json& value) {
  const std::string text = value.dump_compact();
  return text.size() <= 80 ? text : text.substr(0, 77) + "...";
}

std::optional<std::string> difference_at(const Json& a, const Json& b, const std::string& path) {
  if (a.dump_compact() == b.dump_compact()) return std::nullopt;
  const auto* left = a.get<Json::Array>();
  const auto* right = b.get<Json::Array>();
  if (left != nullptr && right != nullptr) {
    for (std::size_t i = 0; i < std::min(left->size(), right->size()); ++i) {
      if (auto found = difference_at((*left)[i], (*right)[i], fmt::format("{}[{}]", path, i)))
        return found;
    }
    if (left->size() == right->size()) return std::nullopt;
    return fmt::format("{} has {} items, not {}", path, right->size(), left->size());
  }
  if (a.get<Json::Object>() != nullptr && b.get<Json::Object>() != nullptr) {
    for (const Json* side : {&a, &b}) {
      for (const auto& member : *side->get<Json::Object>()) {
        const std::string& key = member.first;
        const std::string inner = path.empty() ? key : fmt::format("{}.{}", path, key);
        if (b.find(key) == nullptr) return inner + " is absent";
        if (a.find(key) == nullptr) return inner + " is not expected";
        if (auto found = difference_at(*a.find(key), *b.find(key), inner)) return found;
      }
    }
    return std::nullopt;
  }
  return fmt::format("{} is {}, not {}", path, excerpt(b), excerpt(a));
}

}  // namespace

Json::Json() = default;
Json::Json(const Json& other) = default;
Json::Json(Json&& other) noexcept = default;
Json& Json::operator=(const Json& other) = default;
Json& Json::operator=(Json&& other) noexcept = default;
Json::~Json() = default;
Json::Json(bool value) : value_(value) {}
Json::Json(std::int64_t value) : value_(value) {}
Json::Json(double value) : value_(value) {}
Json::Json(float value) : value_(std::strtod(fmt::format("{}", value).c_str(), nullptr)) {}
Json::Json(const char* value) : value_(std::string(value)) {}
Json::Json(std::string_view value) : value_(std::string(value)) {}
Json::Json(std::string value) : value_(std::move(value)) {}
Json::Json(Array value) : value_(std::move(value)) {}
Json::Json(Object value) : value_(std::move(value)) {}

Json Json::object(std::initializer_list<Member> members) { return Object(members); }

bool Json::operator==(const Json& other) const { return !first_difference(*this, other); }

std::string Json::dump() const {
  std::string out;
  write_indented(*this, 0, out);
  return out + '\n';
}

std::string Json::dump_compact() const {
  std::string out;
  write_line(*this, false, out);
  return out;
}

const Json* Json::find(std::string_view key) const {
  if (const auto* object = get<Object>()) {
    for (auto member = object->rbegin(); member != object->rend(); ++member) {
      if (member->first == key) return &member->second;
    }
  }
  return nullptr;
}

Json& Json::operator[](std::string_view key) {
  for (Member& member : members()) {
    if (member.first == key) return member.second;
  }
  return members().emplace_back(key, Json()).second;
}

std::optional<std::string> first_difference(const Json& expected, const Json& actual) {
  return difference_at(expected, actual, "");
}

void JsonOrigin::reject(std::string_view problem) const {
  refuse(reason, fmt::format("{}: {}", file, problem), remedy);
}

void JsonOrigin::require(bool holds, std::string_view problem) const {
  if (!holds) reject(problem);
}

void JsonOrigin::require_count(std::string_view what, std::size_t count, std::size_t most) const {
  if (count < 1 || count > most)
    reject(fmt::format("{} is {}, and must be from 1 to {}", what, count, most));
}

std::string Field::path_to(std::string_view key) const {
  return path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key);
}

void Field::reject(std::string_view expected) const {
  origin_->reject(fmt::format("{} is {}, and must be {}", path_.empty() ? "the document" : path_,
                              excerpt(*value_), expected));
}

std::optional<Field> Field::find(std::string_view key) const {
  if (value_->get<Json::Object>() == nullptr) reject("an object");
  const Json* member = value_->find(key);
  if (member == nullptr || member->is_null()) return std::nullopt;
  return Field(*member, *origin_, path_to(key));
}

Field Field::at(std::string_view key) const {
  if (auto member = find(key)) return *std::move(member);
  origin_->reject(path_to(key) + " is absent or has no value");
}

std::vector<Field> Field::items() const {
  const auto* array = value_->get<Json::Array>();
  if (array == nullptr) reject("a list");
  std::vector<Field> fields;
  fields.reserve(array->size());
  for (const Json& item : *array) {
    fields.emplace_back(item, *origin_, fmt::format("{}[{}]", path_, fields.size()));
  }
  return fields;
}

std::vector<Field> Field::items_in(std::string_view key) const {
  const auto member = find(key);
  return member ? member->items() : std::vector<Field>();
}

std::vector<std::pair<std::string_view, Field>> Field::members() const {
  const auto* object = value_->get<Json::Object>();
  if (object == nullptr) reject("an object");
  std::vector<std::pair<std::string_view, Field>> fields;
  fields.reserve(object->size());
  for (const auto& [key, item] : *object)
    fields.emplace_back(key, Field(item, *origin_, path_to(key)));
  return fields;
}

void Field::allow_only(std::initializer_list<std::string_view> keys) const {
  std::set<std::string_view> seen;
  for (const auto& [key, field] : members()) {
    if (std::ranges::find(keys, key) == keys.end())
      field.reject("left out: the keys here are " + join(keys));
    if (!seen.insert(key).second) field.reject("given only once");
  }
}

std::size_t Field::format_version(std::string_view name, std::size_t newest) const {
  if (at("format").string() != name) at("format").reject(name);
  const std::size_t version = at("version").size(1);
  if (version > newest) {
    refuse(Reason::kVersionUnsupported,
           fmt::format("{} is {} version {}; this build reads up to version {}", origin_->file,
                       name, version, newest),
           "use a newer plangate, or make the file again with this one");
  }
  return version;
}

void Field::require_contract(std::size_t own, std::string remedy) const {
  if (const std::size_t given = at("contract").size(); given != own)
    refuse(
        Reason::kVersionUnsupported,
        fmt::format("{} is for contract {}; this build implements contract {}", file(), given, own),
        std::move(remedy));
}

std::int64_t Field::integer(std::int64_t low, std::int64_t high) const {
  std::optional<std::int64_t> value;
  if (const auto* whole = value_->get<std::int64_t>()) value = *whole;
  if (const auto* real = value_->get<double>();
      real != nullptr && std::abs(*real) < 0x1p53 && std::floor(*real) == *real) {
    value = static_cast<std::int64_t>(*real);
  }
  if (value && *value >= low && *value <= high) return *value;
  if (high == std::numeric_limits<std::int64_t>::max())
    reject(fmt::format("a whole number of at least {}", low));
  reject(fmt::format("a whole number from {} to {}", low, high));
}

std::size_t Field::size(std::size_t low, std::size_t high) const {
  return integer(static_cast<std::int64_t>(low), static_cast<std::int64_t>(high));
}

std::vector<std::size_t> Field::sizes() const {
  const auto* array = value_->get<Json::Array>();
  if (array == nullptr) reject("a list");
  return collect(*array, [&](const Json& item) { return Field(item, *origin_, path_).size(); });
}

double Field::number() const {
  if (const auto* whole = value_->get<std::int64_t>()) return static_cast<double>(*whole);
  if (const auto* real = value_->get<double>()) return *real;
  reject("a number");
}

bool Field::boolean() const {
  if (const auto* flag = value_->get<bool>()) return *flag;
  reject("true or false");
}

const std::string& Field::string() const {
  if (const auto* text = value_->get<std::string>()) return *text;
  reject("a string");
}

bool Field::boolean_or(std::string_view key, bool absent) const {
  const auto member = find(key);
  return member ? member->boolean() : absent;
}

double Field::number_or(std::string_view key, double absent) const {
  const auto member = find(key);
  return member ? member->number() : absent;
}

std::size_t Field::size_or(std::string_view key, std::size_t absent) const {
  const auto member = find(key);
  return member ? member->size() : absent;
}

std::string Field::string_or(std::string_view key, std::string_view absent) const {
  const auto member = find(key);
  return member ? member->string() : std::string(absent);
}

}  // namespace plangate
