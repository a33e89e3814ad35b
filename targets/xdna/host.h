// SPDX-License-Identifier: Apache-2.0
// The host side of both XDNA2 targets, over a driver.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "engine/target/target.h"
#include "targets/xdna/interface/device.h"
#include "targets/xdna/interface/driver.h"

namespace plangate::xdna {

inline constexpr std::uint64_t kResidentBytes = std::uint64_t{3} << 30;

struct HostSetup {
  std::string name;
  std::unique_ptr<Driver> driver;
  TargetCode code;                      // It must have a table.
  std::shared_ptr<const Device> model;  // If set, the target's clock is this device's.
  std::function<std::string(const std::string& file)> path_of;
  double timeout_seconds = 0;
};

// Refuses a plan for which the table lacks a kernel.
[[nodiscard]] std::unique_ptr<Target> open_host(HostSetup setup, const Plan* plan);

}  // namespace plangate::xdna
