// SPDX-License-Identifier: Apache-2.0
#include "targets/profiles/device_profile.h"

#include <fmt/core.h>

#include <vector>

#include "engine/base/hash.h"
#include "engine/base/yaml.h"

namespace plangate {
namespace {

struct BuiltIn {
  std::string_view target;
  std::string_view name;
  std::string_view text;
};

// A target's first is its default.
constexpr BuiltIn kBuiltIn[] = {
#include "device_profiles.inc"
};

std::string text_of_profile(const std::string& name, std::string_view target) {
  std::vector<std::string_view> known;
  for (const BuiltIn& profile : kBuiltIn) {
    if (profile.target != target) continue;
    if (name.empty() || name == profile.name) return std::string(profile.text);
    known.push_back(profile.name);
  }
  if (!is_present(name))
    refuse(Reason::kFileMissing,
           fmt::format("there is no device profile \"{}\" for {}", name, target),
           fmt::format("give a YAML file, or one of {}", join(known)));
  return read_file(name);
}

}  // namespace

DeviceProfile::DeviceProfile(const std::string& name, std::string_view target,
                             std::initializer_list<std::string_view> keys)
    : origin_{name.empty() ? "the default device profile" : name, Reason::kDeviceProfileInvalid,
              fmt::format("start from a copy of one in targets/{}/devices", target)},
      json_(parse_yaml(text_of_profile(name, target), origin_)) {
  const Field root(json_, origin_);
  root.format_version("plangate.device", 1);
  root.allow_only({"format", "version", "target", "name", "figures"});
  if (root.at("target").string() != target) root.at("target").reject(target);
  name_ = root.at("name").string();
  root.at("figures").allow_only(keys);
  for (const std::string_view key : keys) {
    const Field entry = root.at("figures").at(key);
    entry.allow_only({"value", "source"});
    if (entry.at("source").string().empty())
      entry.at("source").reject("where the figure comes from");
  }
}

std::string DeviceProfile::identity() const {
  return fmt::format(
      "{} ({})", name_,
      to_hex(hash_bytes(bytes_of(json_.find("figures")->dump_compact()))).substr(0, 8));
}

double DeviceProfile::figure(std::string_view key, double low, double high) const {
  const Field value = Field(json_, origin_).at("figures").at(key).at("value");
  if (!(value.number() >= low && value.number() <= high))
    value.reject(fmt::format("from {} to {}", low, high));
  return value.number();
}

}  // namespace plangate
