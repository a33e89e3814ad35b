// SPDX-License-Identifier: Apache-2.0
#include "engine/import/recipe.h"

#include <fmt/core.h>

#include <algorithm>

namespace plangate {
namespace {

// Finer groups cost i4 little, and win back much of its error.
constexpr std::size_t kDefaultI4Group = 32;
constexpr std::size_t kDefaultI8Group = 128;

void add_exact(std::vector<Attempt>& attempts, const SourceTensor& tensor, Kind kind,
               std::size_t group, TileOrder order = TileOrder::kLanes) {
  if (tensor.read_codes)
    attempts.push_back({Attempt::kKeepCodes, {kind, group, tensor.code_format.scale, order}});
  for (const ScaleType scale : {ScaleType::kF16, ScaleType::kBf16})
    attempts.push_back({Attempt::kFindTernary, {kind, group, scale, order}});
}

void add_narrowest_exact(std::vector<Attempt>& attempts, const SourceTensor& tensor,
                         const Recipe& recipe) {
  const Format& own = tensor.code_format;
  if (!tensor.read_codes) {
    add_exact(attempts, tensor, Kind::kT2, 128, recipe.t2_order);
    add_exact(attempts, tensor, Kind::kI4, 32);
    return;
  }
  if (own.kind == Kind::kT2)
    attempts.push_back({Attempt::kKeepCodes, {Kind::kT2, 128, own.scale, recipe.t2_order}});
  attempts.push_back(
      {Attempt::kKeepCodes, {own.kind == Kind::kT2 ? Kind::kI4 : own.kind, own.group, own.scale}});
}

Attempt rounding(const SourceTensor& tensor, Kind kind, std::optional<std::size_t> group) {
  // A source that is already quantised in blocks gets groups no wider than those.
  const std::size_t span =
      group.value_or(kind == Kind::kI4 || !tensor.float_kind ? kDefaultI4Group : kDefaultI8Group);
  return {Attempt::kRound,
          {kind, std::min<std::size_t>(span, 128), ScaleType::kBf16},
          std::min(span, tensor.cols())};
}

Attempt floats(const SourceTensor& tensor) {
  return {Attempt::kCopyFloats, {.kind = tensor.float_kind.value_or(Kind::kF32)}};
}

}  // namespace

std::string Recipe::name() const {
  std::string text(name_of(weights));
  if (group) text += *group == kWholeRow ? "/row" : fmt::format("/{}", *group);
  return t2_order == TileOrder::kLanes ? text : text + "/row_major";
}

std::vector<Attempt> attempts_for(const TensorSpec& spec, const SourceTensor& tensor,
                                  const Recipe& recipe) {
  if (spec.use == Use::kParameter) return {{Attempt::kCopyFloats, kPlainFloats}};
  if (recipe.weights == WeightChoice::kFloat || spec.use == Use::kRouter) return {floats(tensor)};
  const bool rounds = recipe.weights == WeightChoice::kI4 || recipe.weights == WeightChoice::kI8;
  std::vector<Attempt> attempts;
  if (rounds && spec.use != Use::kLookup) {
    const Format& own = tensor.code_format;
    const Kind kind = recipe.weights == WeightChoice::kI4 ? Kind::kI4 : Kind::kI8;
    if (recipe.group != kWholeRow) {
      const std::size_t group = recipe.group.value_or(tensor.read_codes ? own.group : 128);
      add_exact(
          attempts, tensor,
          tensor.read_codes && own.kind == Kind::kI4Offset && kind == Kind::kI4 ? own.kind : kind,
          group);
    }
    attempts.push_back(spec.use == Use::kSensitive ? floats(tensor)
                                                   : rounding(tensor, kind, recipe.group));
  } else if (recipe.weights == WeightChoice::kT2 && spec.use == Use::kProjection &&
             !spec.in_draft_head) {
    add_exact(attempts, tensor, Kind::kT2, 128, recipe.t2_order);
  } else {
    add_narrowest_exact(attempts, tensor, recipe);
    // Its scale may need more than 16 bits, as BitNet's can. Rounding that errs less than i8 would.
    if (!tensor.read_codes && !tensor.float_kind && spec.use == Use::kProjection)
      attempts.push_back(
          {Attempt::kRoundScales, {Kind::kT2, 128, ScaleType::kF16, recipe.t2_order}});
    const bool stays_float =
        spec.use == Use::kSensitive || (spec.use == Use::kLookup && tensor.float_kind && !rounds);
    attempts.push_back(stays_float ? floats(tensor) : rounding(tensor, Kind::kI8, std::nullopt));
  }
  return attempts;
}

}  // namespace plangate
