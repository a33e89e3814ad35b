// SPDX-License-Identifier: Apache-2.0
// Ties every OpKind to its reference, so that an op without one does not compile.
#include <cstddef>
#include <type_traits>
#include <utility>

#include "engine/contract/ops.h"
#include "oracle/exact/matrix.h"
#include "oracle/exact/steps.h"

namespace plangate::oracle {
namespace {

template <OpKind op>
constexpr auto kReference = nullptr;

// clang-format off
template <> constexpr auto kReference<OpKind::kEmbed> = &read_floats;
template <> constexpr auto kReference<OpKind::kRmsNorm> = &rms_norm;
template <> constexpr auto kReference<OpKind::kQuantize> = &quantize;
template <> constexpr auto kReference<OpKind::kGemv> = &product;
template <> constexpr auto kReference<OpKind::kFloatGemv> = &chain;
template <> constexpr auto kReference<OpKind::kAdd> = &add;
template <> constexpr auto kReference<OpKind::kRope> = &rope;
template <> constexpr auto kReference<OpKind::kAttnStep> = &attend;
template <> constexpr auto kReference<OpKind::kSigmoidGate> = &sigmoid_gate;
template <> constexpr auto kReference<OpKind::kGdnStep> = &delta_step;
template <> constexpr auto kReference<OpKind::kSiluGate> = &silu_gate;
template <> constexpr auto kReference<OpKind::kLmHead> = &argmax;
template <> constexpr auto kReference<OpKind::kHadamard> = &hadamard;
template <> constexpr auto kReference<OpKind::kRoute> = &route;
template <> constexpr auto kReference<OpKind::kMix> = &mix;
// clang-format on

template <std::size_t... Ops>
constexpr bool all_have_references(std::index_sequence<Ops...> /*ops*/) {
  return (!std::is_null_pointer_v<decltype(kReference<static_cast<OpKind>(Ops)>)> && ...);
}

constexpr auto kOps = static_cast<std::size_t>(OpKind::kCount);
static_assert(all_have_references(std::make_index_sequence<kOps>()),
              "an op has no reference in the exact oracle");
static_assert(enum_names(OpKind{}).size() == kOps, "an op has no name");

}  // namespace
}  // namespace plangate::oracle
