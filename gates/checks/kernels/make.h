// SPDX-License-Identifier: Apache-2.0
// Seeded launches with awkward contents.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "engine/base/rng.h"
#include "gates/launch/launch.h"

namespace plangate::gates {

enum class Codes { kRandom, kAllHighest, kAllLowest, kBothEnds, kSparse, kOneHot, kZero };
constexpr auto enum_names(Codes /*unused*/) {
  return names("random", "all highest", "all lowest", "both ends", "sparse", "one-hot", "zero");
}

enum class Scales { kOrdinary, kLargest, kSpread, kTiny, kPowersOfTwo, kHuge };
constexpr auto enum_names(Scales /*unused*/) {
  return names("ordinary", "largest", "widely spread", "tiny", "power-of-two", "huge");
}

// The last three shape a step's inputs together.
enum class Values {
  kOrdinary,
  kLarge,
  kPastHalf,
  kTiny,
  kTies,
  kWithZeros,
  kExpLimits,
  kUnderflowing,
  kOpposed
};
constexpr auto enum_names(Values /*unused*/) {
  return names("ordinary", "large", "past f16's range", "tiny", "tied", "partly zero",
               "at the exponential's limits", "sums that underflow", "all scores negative");
}

struct Fill {
  Codes codes = Codes::kRandom;
  Scales scales = Scales::kOrdinary;
  bool one_scale = false;  // A row's groups share a scale, or its multipliers are all 1.
};

template <NamedEnum Enum>
Enum any(Rng& rng) {
  return static_cast<Enum>(rng.below(enum_names(Enum{}).size()));
}

// edit(row, codes) may change each row once it is filled.
[[nodiscard]] SharedTensor make_matrix(const Layout& layout, Fill fill, Rng& rng,
                                       std::optional<std::size_t> offset = std::nullopt,
                                       const std::function<void(std::size_t, CodeRow&)>& edit = {});
// Every row differs in its codes, multipliers and scale, unless the fill says otherwise.
[[nodiscard]] Launch make_product(OpKind op, std::vector<SharedTensor> matrices, std::size_t rows,
                                  Fill fill, Rng& rng, bool exact = false);

[[nodiscard]] std::vector<float> make_floats(std::size_t count, Values values, Rng& rng);

enum class StepUse { kCommit, kLookOnly, kTree, kCommitOnly };
constexpr auto enum_names(StepUse /*unused*/) {
  return names("committed", "look-only", "tree", "commit-only");
}

struct StepFill {
  std::size_t rows = 1;
  std::size_t past = 0;
  StepUse use = StepUse::kCommit;
  Values values = Values::kOrdinary;
};

// `shape` has its heads, sizes and offset set. Whatever the op may not read is NaN.
[[nodiscard]] Launch make_step(const pg_op& shape, const StepFill& fill, Rng& rng);
// The step after `previous`, on the state that it is expected to leave. `fill.past` may go back.
[[nodiscard]] Launch continue_step(const Launch& previous, const StepFill& fill, Rng& rng);

// Chains from this number on belong to no family, and give a step a buffer of its own.
inline constexpr std::size_t kFirstSpareChain = 1'000'000;

[[nodiscard]] std::vector<OpKind> served_ops(const pg_caps& caps);
// Whether the target's memory holds several of the launches below, with room to spare.
[[nodiscard]] bool has_room_for_small(const pg_caps& caps);
// A cheap launch of one row, within any caps on shapes. A step only looks.
[[nodiscard]] Launch make_small(OpKind kind, const pg_caps& caps, const Format& format, Rng& rng);

}  // namespace plangate::gates
