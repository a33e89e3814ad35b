// SPDX-License-Identifier: Apache-2.0
// Takes each setting from the most specific place that has it, and records which that was.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/yaml_reader.h"
#include "gates/experiments/settings.h"

namespace plangate::experiments {

// The places that may hold one setting, the most specific first.
struct Places {
  [[nodiscard]] Places operator[](std::string_view name) const {
    Places inner{key.empty() ? std::string(name) : key + "." + std::string(name), {}};
    for (const Setting& place : each) inner.each.push_back(place[name]);
    return inner;
  }
  // Nothing if none has a value.
  [[nodiscard]] Setting winner() const {
    const auto found = std::ranges::find_if(each, &Setting::has_value);
    return found == each.end() ? Setting() : *found;
  }

  std::string key;
  std::vector<Setting> each;
};

class Resolver {
 public:
  explicit Resolver(Settings& settings) : settings_(settings) {}

  // `value` comes in as the default. Values that lose are checked too.
  template <class Value, class Parse>
  void take(const Places& places, Value& value, const Parse& parse) {
    for (auto place = places.each.rbegin(); place != places.each.rend(); ++place) {
      if (place->has_value()) value = parse(*place);
    }
    record(places.key, json_of(value), places.winner());
  }
  template <NamedEnum Enum>
  void choice(const Places& places, Enum& value) {
    take(places, value, [](const Setting& place) { return place.choice<Enum>(); });
  }
  template <class Value>
  void integer(const Places& places, Value& value, std::int64_t low, std::int64_t high) {
    take(places, value, [=](const Setting& place) { return place.integer(low, high); });
  }
  template <class Value>
  void number(const Places& places, Value& value, double low, double high) {
    take(places, value, [=](const Setting& place) { return place.number(low, high); });
  }
  void flag(const Places& places, bool& value) {
    take(places, value, [](const Setting& place) { return place.boolean(); });
  }
  void record(const std::string& key, Json value, const Setting& origin) {
    settings_.resolved.push_back(
        {key, std::move(value),
         origin.is_written() ? Path(origin.where()).filename().string() : "default"});
  }

  // A misspelt key also looks like a missing one, so objections wait until unknown keys have been
  // refused.
  void object(const Setting& place, const std::string& problem, const std::string& remedy,
              Reason reason = Reason::kExperimentInvalid) {
    if (!objection_) objection_.emplace(reason, place.where() + ": " + problem, remedy);
  }
  void require(const Setting& map, const std::string& key, const std::string& remedy) {
    if (!map[key].has_value())
      object(map[key].is_written() ? map[key] : map, key + " is missing", remedy);
  }
  void refuse_objections() const {
    if (objection_) refuse(objection_->reason(), objection_->detail(), objection_->remedy());
  }

 private:
  template <class Value>
  static Json json_of(const Value& value) {
    return value;
  }
  template <class Value>
  static Json json_of(const std::optional<Value>& value) {
    return value ? Json(*value) : Json();
  }

  Settings& settings_;
  std::optional<Refusal> objection_;
};

}  // namespace plangate::experiments
