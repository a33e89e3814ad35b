// SPDX-License-Identifier: Apache-2.0
// What a target's kernels serve. A launch gets its kernel from here, and from nowhere else.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/program/program.h"

namespace plangate {

// What one kernel must do. For a product, that is a run of a launch's matrices of one format.
struct KernelNeed {
  OpKind op;
  std::size_t rows = 0;
  Format format;
  std::size_t inputs = 0;
  std::size_t outputs = 0;  // Of all the matrices.
  std::size_t matrices = 0;

  [[nodiscard]] std::string describe() const;
};

// A step has no layouts, and one need.
[[nodiscard]] std::vector<KernelNeed> needs_of(OpKind op, std::size_t rows,
                                               std::span<const Layout> layouts);

// Whatever is left unset matches anything.
struct KernelEntry {
  OpKind op;
  std::size_t rows;   // The most.
  bool pads = false;  // It computes all its rows, however few are useful.
  std::optional<Kind> kind;
  std::optional<std::size_t> group;
  std::optional<ScaleType> scale;
  std::optional<std::size_t> inputs;
  std::optional<std::size_t> outputs;
  std::string file;
  std::string name;  // Within the file.

  [[nodiscard]] bool serves(const KernelNeed& need) const;
  [[nodiscard]] std::size_t rows_for(std::size_t useful) const { return pads ? rows : useful; }
};

struct KernelTable {
  std::vector<KernelEntry> entries;
  std::string origin;
  bool expands_t2 = false;  // The target follows the plan's `expansion`.
  // What such a launch is predicted to take, if the target can say.
  std::function<double(const KernelNeed&, const KernelEntry&)> seconds;

  // The narrowest that serves it, or null.
  [[nodiscard]] const KernelEntry* find(const KernelNeed& need) const;
  // Refuses in place of null.
  [[nodiscard]] const KernelEntry& choose(const KernelNeed& need) const;
  [[nodiscard]] bool serves(OpKind op) const;
  [[nodiscard]] bool has_fixed_shapes() const;

  // `op` is the launch's own, or gemv for a head whose search runs on the host.
  [[nodiscard]] std::vector<KernelNeed> needs_of(const Plan& plan, const Instruction& launch,
                                                 std::size_t rows) const;
  // Refuses a plan with a product that has no kernel, or only one that is wider than the plan
  // accepts.
  void check(const Plan& plan) const;
};

// Every op that `ops` names, in every format and shape, with no padding.
[[nodiscard]] KernelTable universal_table(std::span<const OpKind> ops);

enum class Signing { kBuiltIn, kSigned, kUnsigned };
constexpr auto enum_names(Signing /*unused*/) { return names("built_in", "signed", "unsigned"); }

// Where a target's code came from.
struct TargetCode {
  Signing signing = Signing::kUnsigned;
  std::string folder;
  std::string manifest_sha256;
  std::string key;
  std::string device;                // Names the profile behind a modelled clock.
  std::optional<KernelTable> table;  // Nothing if only its caps are known.

  [[nodiscard]] Json to_json() const;
};

}  // namespace plangate
