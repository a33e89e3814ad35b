// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/json.h"

namespace plangate {
namespace {

constexpr std::size_t kMaxDepth = 64;

// Quotes the bare words that Python writes for non-finite floats. As text, they are refused
// wherever a number is read; as null, they would pass for a setting's default.
std::string without_python_words(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (quoted && text[i] == '\\' && i + 1 < text.size()) {
      out += text[i++];
    } else if (text[i] == '"') {
      quoted = !quoted;
    } else if (!quoted) {
      const std::string_view rest = text.substr(i);
      const std::size_t length = rest.starts_with("-Infinity")  ? 9
                                 : rest.starts_with("Infinity") ? 8
                                 : rest.starts_with("NaN")      ? 3
                                                                : 0;
      if (length != 0) {
        out.append("\"").append(rest.substr(0, length)).append("\"");
        i += length - 1;
        continue;
      }
    }
    out += text[i];
  }
  return out;
}

// The parser's SAX interface.
class Builder {
 public:
  bool null() { return add(Json()); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(std::int64_t value) { return add(value); }
  bool number_unsigned(std::uint64_t value) {
    return value >> 63 == 0 ? add(value) : add(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_object(std::size_t /*size*/) { return open(Json::Object()); }
  bool start_array(std::size_t /*size*/) { return open(Json::Array()); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }
  bool key(std::string& name) {
    open_.back().members().emplace_back(std::move(name), Json());
    return true;
  }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                   const std::exception& problem) {
    const std::string_view message = problem.what();
    error = message.substr(message.find("] ") + 2, 200);
    return false;
  }

  Json root;
  std::string error;

 private:
  bool add(Json value) {
    if (open_.empty()) {
      root = std::move(value);
    } else if (open_.back().get<Json::Array>() != nullptr) {
      open_.back().items().push_back(std::move(value));
    } else {
      open_.back().members().back().second = std::move(value);
    }
    return true;
  }
  bool open(Json container) {
    if (open_.size() == kMaxDepth) {
      error = fmt::format("values are nested more than {} deep", kMaxDepth);
      return false;
    }
    open_.push_back(std::move(container));
    return true;
  }
  bool close() {
    Json finished = std::move(open_.back());
    open_.pop_back();
    return add(std::move(finished));
  }

  std::vector<Json> open_;
};

}  // namespace

Json Json::parse(std::string_view text, std::string_view origin) {
  Builder builder;
  if (!nlohmann::json::sax_parse(without_python_words(text), &builder)) {
    refuse(Reason::kJsonInvalid, fmt::format("{}: {}", origin, builder.error),
           "mend the file so that it is JSON in UTF-8, or get it again");
  }
  return std::move(builder.root);
}

}  // namespace plangate
