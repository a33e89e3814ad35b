// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>

#include "targets/profiles/device_profile.h"

namespace plangate::xdna {

inline constexpr std::size_t kCoresPerColumn = 4;

// An array's sizes and costs.
struct Device {
  explicit Device(const std::string& name)
      : profile(name, "xdna",
                {"columns", "l1_bytes", "l2_bytes", "submission_seconds", "switch_seconds",
                 "launch_seconds", "row_seconds", "bytes_per_second", "products_per_second"}) {}

  DeviceProfile profile;
  std::size_t columns = static_cast<std::size_t>(profile.figure("columns", 1, 64));
  std::size_t l1_bytes = static_cast<std::size_t>(profile.figure("l1_bytes", 1, 1 << 20));
  std::size_t l2_bytes = static_cast<std::size_t>(profile.figure("l2_bytes", 1, 1 << 24));
  double submission_seconds = profile.figure("submission_seconds", 0, 10);
  double switch_seconds = profile.figure("switch_seconds", 0, 10);
  double launch_seconds = profile.figure("launch_seconds", 0, 10);
  double row_seconds = profile.figure("row_seconds", 0, 10);
  double bytes_per_second = profile.figure("bytes_per_second", 1, 1e18);
  double products_per_second = profile.figure("products_per_second", 1, 1e18);
};

}  // namespace plangate::xdna
