// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/files.h"

namespace plangate {

// What a command line says of its target, beside its name.
struct TargetOptions {
  double timeout = 20;
  Path kernels;
  Path pack;  // Its kernels/TARGET folder stands in for `kernels`.
  std::vector<Path> trust;
  std::string device;
  std::string lease;
  double lease_timeout = 600;

  [[nodiscard]] std::optional<Path> kernels_for(std::string_view target) const {
    if (!kernels.empty()) return kernels;
    const Path own = pack / "kernels" / target;
    return !pack.empty() && is_folder(own) ? std::optional(own) : std::nullopt;
  }

  // Those given, or else the key that this build signed its own kernels with.
  [[nodiscard]] std::vector<Path> trusted_keys() const {
    const Path own = beside_this_program("../keys/build.pub").lexically_normal();
    return trust.empty() && is_present(own) ? std::vector{own} : trust;
  }
};

}  // namespace plangate
