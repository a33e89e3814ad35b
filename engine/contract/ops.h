// SPDX-License-Identifier: Apache-2.0
// The vocabulary that plans, traces and ledgers share.
#pragma once

#include "engine/base/names.h"

namespace plangate {

// Every operation of a forward pass. oracle/exact/references.cpp must name a reference for each.
enum class OpKind {
  kEmbed,
  kRmsNorm,
  kQuantize,
  kGemv,
  kFloatGemv,
  kAdd,
  kRope,
  kAttnStep,
  kSigmoidGate,
  kGdnStep,
  kSiluGate,
  kLmHead,
  kHadamard,
  kRoute,
  kMix,
  kCount,
};
constexpr auto enum_names(OpKind /*unused*/) {
  return names("embed", "rms_norm", "quantize", "gemv", "float_gemv", "add", "rope", "attn_step",
               "sigmoid_gate", "gdn_step", "silu_gate", "lm_head", "hadamard", "route", "mix");
}

// Where in the model an op stands.
enum class Role {
  kEmbed,
  kAttnIn,
  kAttn,
  kAttnOut,
  kGdnIn,
  kGdn,
  kGdnOut,
  kFfnIn,
  kFfnOut,
  kHead,
  kRouter,
  kExpertIn,
  kExpertOut,
  kDraftIn,
};
constexpr auto enum_names(Role /*unused*/) {
  return names("embed", "attn_in", "attn", "attn_out", "gdn_in", "gdn", "gdn_out", "ffn_in",
               "ffn_out", "head", "router", "expert_in", "expert_out", "draft_in");
}

inline constexpr int kNoLayer = -1;

}  // namespace plangate
