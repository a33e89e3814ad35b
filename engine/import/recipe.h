// SPDX-License-Identifier: Apache-2.0
// Decides what kind each tensor of a source is stored as.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/import/source.h"
#include "engine/plan/tensor_table.h"

namespace plangate {

enum class WeightChoice { kAuto, kT2, kI4, kI8, kFloat };
constexpr auto enum_names(WeightChoice /*unused*/) {
  return names("auto", "t2", "i4", "i8", "float");
}

inline constexpr std::size_t kWholeRow = ~std::size_t{0};

struct Recipe {
  WeightChoice weights = WeightChoice::kAuto;
  std::optional<std::size_t> group;  // 32, 64, 128 or kWholeRow
  TileOrder t2_order = TileOrder::kLanes;

  // "i4/64"
  [[nodiscard]] std::string name() const;
};

// One way to store a tensor.
struct Attempt {
  enum Method { kCopyFloats, kKeepCodes, kFindTernary, kRoundScales, kRound, kGiven };

  Method method;
  Format format;
  std::size_t span = 0;  // For kRound: inputs under one scale.
  // For kGiven: codes that somebody else has rounded, which are stored unchanged.
  std::function<void(std::size_t row, CodeRow& out)> codes;
};

// In order of preference. If all fail, it is not ternary. kCopyFloats, kRound and kGiven cannot.
[[nodiscard]] std::vector<Attempt> attempts_for(const TensorSpec& spec, const SourceTensor& tensor,
                                                const Recipe& recipe);

}  // namespace plangate
