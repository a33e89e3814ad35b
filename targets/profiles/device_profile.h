// SPDX-License-Identifier: Apache-2.0
// A device's figures, in YAML, from which its target's time is modelled.
#pragma once

#include <string>
#include <string_view>

#include "engine/base/files.h"

namespace plangate {

class DeviceProfile {
 public:
  // `name` is a built-in profile's, a file's path, or empty for the target's default. Refuses a
  // profile for another target, and one whose figures are not just `keys`.
  DeviceProfile(const std::string& name, std::string_view target,
                std::initializer_list<std::string_view> keys);

  [[nodiscard]] const std::string& name() const { return name_; }
  // Its name, and a hash of its figures.
  [[nodiscard]] std::string identity() const;
  [[nodiscard]] double figure(std::string_view key, double low, double high) const;

 private:
  JsonOrigin origin_;
  Json json_;
  std::string name_;
};

}  // namespace plangate
