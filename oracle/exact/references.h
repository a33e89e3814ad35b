// SPDX-License-Identifier: Apache-2.0
// Ties every OpKind to its reference, so that an op without one does not compile.
#pragma once

#include <cstddef>
#include <functional>
#include <type_traits>
#include <utility>

#include "engine/contract/ops.h"
#include "oracle/exact/matrix.h"
#include "oracle/exact/steps.h"

namespace plangate::oracle {

// Element i of the result is element source(i) of x.
inline Vector gather(Floats x, std::size_t count,
                     const std::function<std::size_t(std::size_t)>& source) {
  Vector result(count);
  for (std::size_t i = 0; i < count; ++i) result[i] = x[source(i)];
  return result;
}

template <OpKind op>
inline constexpr auto kReference = nullptr;

// clang-format off
template <> inline constexpr auto kReference<OpKind::kEmbed> = &read_floats;
template <> inline constexpr auto kReference<OpKind::kRmsNorm> = &rms_norm;
template <> inline constexpr auto kReference<OpKind::kQuantize> = &quantize;
template <> inline constexpr auto kReference<OpKind::kGemv> = &product;
template <> inline constexpr auto kReference<OpKind::kFloatGemv> = &chain;
template <> inline constexpr auto kReference<OpKind::kAdd> = &add;
template <> inline constexpr auto kReference<OpKind::kRope> = &rope;
template <> inline constexpr auto kReference<OpKind::kAttnStep> = &attend;
template <> inline constexpr auto kReference<OpKind::kSigmoidGate> = &sigmoid_gate;
template <> inline constexpr auto kReference<OpKind::kGdnStep> = &delta_step;
template <> inline constexpr auto kReference<OpKind::kSiluGate> = &silu_gate;
template <> inline constexpr auto kReference<OpKind::kLmHead> = &argmax;
template <> inline constexpr auto kReference<OpKind::kHadamard> = &hadamard;
template <> inline constexpr auto kReference<OpKind::kRoute> = &route;
template <> inline constexpr auto kReference<OpKind::kMix> = &mix;
template <> inline constexpr auto kReference<OpKind::kGather> = &gather;
template <> inline constexpr auto kReference<OpKind::kRescale> = &product;
template <> inline constexpr auto kReference<OpKind::kLayerNorm> = &layer_norm;
template <> inline constexpr auto kReference<OpKind::kScale> = &scale;
template <> inline constexpr auto kReference<OpKind::kActivate> = &activate;
template <> inline constexpr auto kReference<OpKind::kAddPosition> = &add;
// clang-format on

template <std::size_t... Ops>
constexpr bool all_have_references(std::index_sequence<Ops...> /*ops*/) {
  return (!std::is_null_pointer_v<decltype(kReference<static_cast<OpKind>(Ops)>)> && ...);
}

static_assert(
    all_have_references(std::make_index_sequence<static_cast<std::size_t>(OpKind::kCount)>()),
    "an op has no reference in the exact oracle");

}  // namespace plangate::oracle
