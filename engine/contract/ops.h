// SPDX-License-Identifier: Apache-2.0
// The vocabulary that plans, traces and ledgers share.
#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "engine/base/names.h"

namespace plangate {

// Every operation of a forward pass. Each needs a row below, a host version in engine/host/ops.cpp
// and a reference in oracle/exact/references.h, or nothing compiles.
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
  kGather,
  kRescale,
  kLayerNorm,
  kScale,
  kActivate,
  kAddPosition,
  kCount,
};

// kTargetOrHost is settled once, from the target's caps, and the report says how.
enum class Executor { kHost, kTarget, kTargetOrHost };
constexpr auto enum_names(Executor /*unused*/) { return names("host", "target", "target_or_host"); }

struct OpRow {
  OpKind op;
  std::string_view name;
  std::string_view operands;  // Inputs [weights] -> outputs. A question mark means "if any".
  Executor executor = Executor::kHost;  // As a single step, outside a program.
  bool is_launch = false;  // The ledger counts its launches and the bytes that they read.
};

// clang-format off
inline constexpr std::array kOps{
    OpRow{OpKind::kEmbed, "embed", "[table] -> x"},
    OpRow{OpKind::kRmsNorm, "rms_norm", "x [gains] -> y"},
    OpRow{OpKind::kQuantize, "quantize", "x -> codes, multipliers, scales"},
    OpRow{OpKind::kGemv, "gemv", "codes, multipliers, scales [matrices] -> y or sums, for each", Executor::kTarget, true},
    OpRow{OpKind::kFloatGemv, "float_gemv", "x [matrices] -> y, for each", Executor::kHost, true},
    OpRow{OpKind::kAdd, "add", "x, update? [bias?] -> x"},
    OpRow{OpKind::kRope, "rope", "x [frequencies] -> x"},
    OpRow{OpKind::kAttnStep, "attn_step", "queries, keys, values -> y?", Executor::kTargetOrHost, true},
    OpRow{OpKind::kSigmoidGate, "sigmoid_gate", "gate, x -> x"},
    OpRow{OpKind::kGdnStep, "gdn_step", "inputs, decay, beta [taps, rate, bias] -> y?", Executor::kTargetOrHost, true},
    OpRow{OpKind::kSiluGate, "silu_gate", "gate, x -> x"},
    OpRow{OpKind::kLmHead, "lm_head", "x, its codes or its logits [matrix?] -> logits, best", Executor::kTargetOrHost, true},
    OpRow{OpKind::kHadamard, "hadamard", "x [signs?] -> y"},
    OpRow{OpKind::kRoute, "route", "logits, shared logit? -> experts, weights"},
    OpRow{OpKind::kMix, "mix", "experts, weights, routed experts' y, shared y? -> y"},
    OpRow{OpKind::kGather, "gather", "x, more? -> y"},
    OpRow{OpKind::kRescale, "rescale", "sums, scales [matrix] -> y"},
    OpRow{OpKind::kLayerNorm, "layer_norm", "x [gains, bias] -> y"},
    OpRow{OpKind::kScale, "scale", "x -> x"},
    OpRow{OpKind::kActivate, "activate", "gate, x? -> y"},
    OpRow{OpKind::kAddPosition, "add_position", "x [table] -> x"},
};
// clang-format on

// Whether a table has one row for each op, in their order.
constexpr bool lists_every_op(const auto& table) {
  for (std::size_t i = 0; i < table.size(); ++i) {
    if (table[i].op != static_cast<OpKind>(i)) return false;
  }
  return table.size() == static_cast<std::size_t>(OpKind::kCount);
}
static_assert(lists_every_op(kOps), "an op has no row");

constexpr const OpRow& facts_of(OpKind op) { return kOps[static_cast<std::size_t>(op)]; }
// The single steps that a target may lack.
constexpr bool is_optional(OpKind op) { return facts_of(op).executor == Executor::kTargetOrHost; }
// What --on-host takes: the ops that a plan lists, and that the host can run.
constexpr bool can_be_kept_on_host(OpKind op) {
  return op != OpKind::kGemv && op != OpKind::kGather && op != OpKind::kRescale;
}

inline constexpr auto kOpNames = [] {
  std::array<std::string_view, kOps.size()> all{};
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = kOps[i].name;
  return all;
}();
constexpr const auto& enum_names(OpKind /*unused*/) { return kOpNames; }

// What `activate` applies.
enum class Nonlinearity { kSilu, kGeluTanh, kGelu, kRelu, kReluSquared };
constexpr auto enum_names(Nonlinearity /*unused*/) {
  return names("silu", "gelu_tanh", "gelu", "relu", "relu2");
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
  kLocalAttn,  // An attn_step with a window, which a target can run only in a program.
};
constexpr auto enum_names(Role /*unused*/) {
  return names("embed", "attn_in", "attn", "attn_out", "gdn_in", "gdn", "gdn_out", "ffn_in",
               "ffn_out", "head", "router", "expert_in", "expert_out", "draft_in", "local_attn");
}

// Whether tokens were given, or chosen by the model. Only a pack with twin weights tells them
// apart.
enum class Phase { kPrompt, kGeneration };

inline constexpr int kNoLayer = -1;

}  // namespace plangate
