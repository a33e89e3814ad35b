// SPDX-License-Identifier: Apache-2.0
// The plan: everything that decides how a model runs, on any target. docs/plan.md explains it.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/container/format.h"
#include "engine/contract/ops.h"
#include "engine/plan/config.h"

namespace plangate {

enum class KvType { kF16, kF32, kInt8 };
constexpr auto enum_names(KvType /*unused*/) { return names("f16", "f32", "int8"); }
constexpr std::size_t element_bytes(KvType type) {
  return type == KvType::kInt8 ? 1 : type == KvType::kF16 ? 2 : 4;
}
// Of one head's key or value. In int8, the two bytes of its scale follow its codes.
constexpr std::size_t stored_elements(KvType type, std::size_t head_dim) {
  return head_dim + (type == KvType::kInt8 ? 2 : 0);
}
// The largest power of two that divides a head.
constexpr std::size_t kv_rotation_block(std::size_t head_dim) { return head_dim & (~head_dim + 1); }

enum class Component { kDecode, kPrefill };
constexpr auto enum_names(Component /*unused*/) { return names("decode", "prefill"); }

// The phase whose rows read that component's tensors.
constexpr Phase phase_of(Component component) {
  return component == Component::kDecode ? Phase::kGeneration : Phase::kPrompt;
}

inline constexpr std::size_t kMaxDecodeRows = 16;
inline constexpr std::size_t kMaxPrefillRows = 1024;
inline constexpr std::size_t kMaxFusedMatrices = 4;

// Where t2 becomes int4, on a target that has no two-bit multiply.
enum class Expansion { kCore, kHost };
constexpr auto enum_names(Expansion /*unused*/) { return names("core", "host"); }

// Matrices that read the same input, fused into one launch.
struct Fusion {
  Role role;
  OpKind op;  // gemv, float_gemv or lm_head
  std::vector<std::string> tensors;
  Expansion expansion = Expansion::kCore;

  bool operator==(const Fusion&) const = default;
};

struct LayerPlan {
  Mixer role;
  std::vector<Fusion> launches;

  bool operator==(const LayerPlan&) const = default;
};

struct Step {
  Role role;
  OpKind op;
  Executor executor;

  bool operator==(const Step&) const = default;
};

enum class DraftSource { kNone, kNgram, kMtp };
constexpr auto enum_names(DraftSource /*unused*/) { return names("none", "ngram", "mtp"); }

enum class DraftTree { kNone, kLeaf };
constexpr auto enum_names(DraftTree /*unused*/) { return names("none", "leaf"); }

struct Drafting {
  DraftSource head = DraftSource::kNone;
  std::size_t k = kMaxDecodeRows - 1;  // Drafts in a chain, as far as verify_rows has room.
  double tau = 0.6;                    // A chain ends before a draft of less confidence.
  std::size_t verify_rows = 4;         // With the token in hand.
  DraftTree tree = DraftTree::kNone;

  bool operator==(const Drafting&) const = default;
};

// The choices that a model's files leave open.
struct Policy {
  KvType kv = KvType::kF16;
  std::size_t decode_rows = kMaxDecodeRows;  // A pass of more rows than this is prefill.
  std::size_t prefill_rows = 128;

  // By component: the widest kernel that is accepted, if that is more than its rows.
  std::array<std::size_t, 2> wider_kernels{};
  bool kv_rotation = true;  // Applies only to int8.
  Drafting drafter;

  [[nodiscard]] bool rotates_kv() const { return kv == KvType::kInt8 && kv_rotation; }

  [[nodiscard]] std::size_t rows(Component component) const {
    return component == Component::kDecode ? decode_rows : prefill_rows;
  }
  [[nodiscard]] std::size_t kernel_rows(Component component) const {
    return std::max(rows(component), wider_kernels.at(static_cast<std::size_t>(component)));
  }
  bool operator==(const Policy&) const = default;
};

// Version 1 runs single steps: the target gets only the four ops of plangate_target.h.
inline constexpr std::size_t kPlanVersion = 2;

struct Plan {
  std::size_t version = kPlanVersion;
  ModelConfig model;
  Policy policy;
  std::size_t layer_block = 0;  // Layers resident together on a target too small for them all.
  std::vector<Step> ops;
  std::vector<LayerPlan> layers;  // The model's own, and then any draft head's.
  Fusion head;
  std::vector<TensorInfo>
      tensors;  // In the order of tensor_table, and then any twins in that order.

  [[nodiscard]] bool uses_draft_head() const { return policy.drafter.head == DraftSource::kMtp; }
  [[nodiscard]] const TensorInfo& tensor(std::string_view name,
                                         Component component = Component::kDecode) const;
  // Whether prefill has tensors of its own, and so gives other bits than decode.
  [[nodiscard]] bool components_differ() const;
  // Those that have a program of their own.
  [[nodiscard]] std::vector<Phase> phases() const {
    return components_differ() ? std::vector{Phase::kGeneration, Phase::kPrompt}
                               : std::vector{Phase::kGeneration};
  }
  [[nodiscard]] const Step* find_step(Role role, OpKind op) const;
  [[nodiscard]] Component component_for(std::size_t rows) const {
    return rows <= policy.decode_rows ? Component::kDecode : Component::kPrefill;
  }
  // What a pass through the layers is. Twins go by the phase, so that no bit depends on the rows.
  [[nodiscard]] Component component_for(std::size_t rows, Phase phase) const {
    if (!components_differ()) return component_for(rows);
    return phase == Phase::kPrompt ? Component::kPrefill : Component::kDecode;
  }
  // How many of the rows that are left go in the next pass.
  [[nodiscard]] std::size_t rows_of_next_pass(std::size_t left, Phase phase) const {
    return std::min(left, policy.rows(component_for(left, phase)));
  }
  [[nodiscard]] std::size_t max_rows() const {
    return std::max(policy.decode_rows, policy.prefill_rows);
  }
  // What decoding one token reads of the container, on average.
  [[nodiscard]] std::size_t weight_bytes_per_token() const;
  [[nodiscard]] std::size_t weights_per_token() const;
  // The keys and values that a token sees after that many positions.
  [[nodiscard]] std::size_t kv_bytes(std::size_t positions) const;
  [[nodiscard]] std::size_t recurrent_state_bytes() const;

  bool operator==(const Plan&) const = default;
};

// Equal inputs give an equal plan. Refuses an index that is not the config's table of tensors.
[[nodiscard]] Plan derive_plan(const ModelConfig& config, std::span<const TensorInfo> index,
                               const Policy& policy = {});

// The same plan in version 1. Whatever that leaves to the host goes there.
[[nodiscard]] Plan in_single_steps(Plan plan);

// Refuses a plan that contradicts itself. `origin` names its file.
void validate(const Plan& plan, std::string_view origin);
// Refuses a drafter that the model or the plan's rows cannot serve.
void check_drafter(const Plan& plan);
// Refuses a plan that is for another config or container.
void check_plan_matches(const Plan& plan, const ModelConfig& config,
                        std::span<const TensorInfo> index, std::string_view origin);

[[nodiscard]] Json to_json(const Plan& plan);
// Validates too.
[[nodiscard]] Plan plan_from(const Json& json, std::string_view origin);

}  // namespace plangate
