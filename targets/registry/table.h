// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/program/estimate.h"
#include "engine/target/target.h"

namespace plangate {

enum class Hosting {
  kInProcess,
  kIsolated,  // A plug-in runs in a worker, and every worker guards its arrays.
};

// Each one's --target, and what it is.
using Devices = std::vector<std::pair<std::string, std::string>>;

// --target names it as NAME, or as NAME:ARGUMENT if it takes one. `spec` is that whole text.
struct BuiltInTarget {
  std::string_view name;
  std::string_view about;
  TargetOpener (*open)(const std::string& spec, const TargetOptions&, Hosting);
  // Other builds of it, which must give the same bits.
  std::vector<TargetOpener> (*variants)(const std::string& spec) = nullptr;
  Devices (*devices)() = nullptr;  // Those that its argument can name on this machine.

  std::string_view argument;  // As the help writes it.
  std::span<const std::string_view>
      choices;               // With none of these and no devices, it names a driver to load.
  std::string_view lease;    // Taken unless --lease names another.
  std::string_view kernels;  // Its folder among a pack's, if not named after it.

  // Its cost model, for a pass and for a graph's products, or else the target that has it.
  Estimate (*estimate)(const Plan&, std::size_t rows, std::size_t depth,
                       const TargetOptions&) = nullptr;
  double (*seconds_for)(std::span<const Product>, const TargetOptions&) = nullptr;
  std::string_view modelled_by;
  // For a target that is a plug-in, in place of `open`: its library, given the argument.
  Path (*library)(const std::string& argument) = nullptr;
};

// The first is the default.
[[nodiscard]] std::span<const BuiltInTarget> built_in_targets();

}  // namespace plangate
