// SPDX-License-Identifier: Apache-2.0
// What each layer is made of, and the tensors that it reads. The program's builder and both oracles
// read these, each in its own way.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/plan/config.h"

namespace plangate {

// A tensor's place within a layer. A matrix's bias is named after the matrix.
enum class Slot {
  kMixerNorm,
  kQuery,
  kKey,
  kValue,
  kQueryNorm,
  kKeyNorm,
  kAttentionOut,
  kDeltaIn,
  kDeltaGate,
  kDeltaDecay,
  kDeltaBeta,
  kDeltaConv,
  kDeltaDecayRate,
  kDeltaDecayBias,
  kDeltaNorm,
  kDeltaOut,
  kFeedForwardNorm,
  kGate,
  kUp,
  kDown,
  kRouter,
  kSharedExpertGate,
  kDraftEmbeddingNorm,
  kDraftHiddenNorm,
  kDraftJoin,
  kDraftNorm,
  kMixerInnerNorm,
  kMixerOutNorm,
  kFeedForwardInnerNorm,
  kFeedForwardOutNorm,
};

// Whether it scales a norm, other than DeltaNet's own.
[[nodiscard]] bool is_norm(Slot slot);

// A layer is a mixer and then a feed-forward network, each after a norm and with a residual.
struct LayerSpec {
  // The tensor's name in a pack. An expert has its own kGate, kUp and kDown, and the shared one is
  // numbered after the others.
  [[nodiscard]] std::string tensor(Slot slot, std::optional<std::size_t> expert = {}) const;
  [[nodiscard]] bool has_experts() const { return moe.experts != 0; }
  [[nodiscard]] Role attention_role() const { return window != 0 ? Role::kLocalAttn : Role::kAttn; }

  int index = 0;
  bool in_draft_head = false;
  LayerStyle style;

  // Only the mixer's own settings are filled in.
  Mixer mixer = Mixer::kAttn;
  AttentionConfig attention;  // With this layer's own gains.
  std::size_t window = 0;     // 0 if it sees the whole context.
  std::string_view rope;      // The tensor of its frequencies, if it has any.
  GdnConfig gdn;

  // A dense network, or else experts.
  std::size_t ffn = 0;
  bool ffn_bias = false;
  MoeConfig moe;
};

// The model's own layers, and then any draft head's.
[[nodiscard]] std::vector<LayerSpec> layer_specs(const ModelConfig& config);

}  // namespace plangate
