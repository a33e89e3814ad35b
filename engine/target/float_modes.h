// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstdint>
#include <string_view>

namespace plangate {

// This thread's rounding direction, treatment of subnormals and traps, as they were when this was
// made. The host's math runs on the thread that calls a target, so a target must leave them alone.
class FloatModes {
 public:
  FloatModes();

  // Puts them back, and gives whether they had changed.
  [[nodiscard]] bool restore() const;
  // Puts them back, and refuses a change as `target-float-mode`.
  void require_unchanged(std::string_view target, std::string_view call) const {
    if (restore()) refuse_change(target, call);
  }
  [[noreturn]] static void refuse_change(std::string_view target, std::string_view call);

 private:
  std::uint64_t bits_;
};

}  // namespace plangate
