// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

#include "gates/checks/kernels/families.h"
#include "gates/launch/expect.h"

namespace plangate::gates {
namespace {

constexpr std::size_t kLongestTested = 1 << 20;

double cost_of(const pg_op& op, const StepFill& fill) {
  const std::size_t each = op.kind == PG_GDN_STEP
                               ? 4 * matrix_floats(op.gdn)
                               : (fill.past + fill.rows) * 2 * op.attn.heads * op.attn.head_dim;
  return static_cast<double>(fill.rows * each + state_bytes(op));
}

// Makes the shapes of one op, within the target's caps.
class StepDealer {
 public:
  StepDealer(Deck& deck, OpKind kind)
      : deck_(deck), rng_(deck.rng), kind_(kind), name_(name_of(kind)) {}

  void deal() {
    const bool in_plan = deck_.pack.plan.model.has(attends() ? Mixer::kAttn : Mixer::kGdn);
    for (const std::size_t rows : deck_.row_counts()) {
      if (in_plan && (rows <= 5 || rows % 16 <= 1) && rows <= deck_.pack.plan.max_rows())
        add("at the plan's shape", plan_shape(), {rows, rng_.below(300)});
      for (const StepUse use : all_of_enum<StepUse>())
        add("row counts and trees", rows > 33 ? shape(2, 2, 12, 16) : any_shape(),
            {rows, any_past(), use});
    }
    for (const Values values : all_of_enum<Values>()) {
      for (int i = 0; i < 12; ++i)
        add("extreme values", any_shape(),
            {1 + rng_.below(8), any_past(), StepUse::kCommit, values});
    }
    for (const std::size_t offset : {2 * kGiB + 128, 4 * kGiB + 128}) {
      pg_op far = any_shape();
      sequence_of(far).offset = offset;
      add("state past 2 and 4 GiB", far, {3, 70});
    }
    deal_limits();
    if (attends()) deal_positions();
    for (int i = 0; i < 3; ++i) deal_chain(any_shape());
  }

 private:
  [[nodiscard]] bool attends() const { return kind_ == OpKind::kAttnStep; }
  [[nodiscard]] std::size_t dim(std::size_t wanted) const {
    return std::min<std::size_t>(wanted, deck_.caps.max_head_dim);
  }
  std::size_t any_past() { return rng_.pick<std::size_t>({0, 0, 1, 2, 3, 17, 63, 100, 250, 300}); }

  pg_op shape(std::size_t shared_heads, std::size_t ratio, std::size_t head_dim,
              std::size_t other_dim) {
    pg_op op = make_op(kind_, 1, Component::kDecode, attends() ? Role::kAttn : Role::kGdn,
                       static_cast<int>(rng_.below(4)));
    sequence_of(op).offset = kVectorBytes * rng_.below(4);
    if (attends()) {
      KvType type{};
      do {
        type = rng_.pick({KvType::kF16, KvType::kF16, KvType::kF32, KvType::kInt8, KvType::kInt8});
      } while ((deck_.caps.kv_types & PG_BIT(static_cast<unsigned>(type))) == 0);
      set_shape(
          op.attn,
          {.heads = shared_heads * ratio, .kv_heads = shared_heads, .head_dim = dim(head_dim)},
          type, 1);
    } else {
      set_shape(op.gdn, {shared_heads, shared_heads * ratio, dim(head_dim), dim(other_dim),
                         rng_.pick<std::size_t>({4, 4, 4, 1, 2, 5})});
    }
    return op;
  }

  pg_op any_shape() {
    const auto size = [&] { return rng_.pick<std::size_t>({2, 8, 12, 16, 32, 40, 64, 80, 128}); };
    const std::array sizes{1 + rng_.below(3), 1 + rng_.below(4), size(), size()};
    return shape(sizes[0], sizes[1], sizes[2], sizes[3]);
  }

  pg_op plan_shape() {
    const ModelConfig& model = deck_.pack.plan.model;
    if (attends())
      return shape(model.attention.kv_heads, model.attention.heads / model.attention.kv_heads,
                   model.attention.head_dim, 0);
    pg_op op = shape(model.gdn.key_heads, model.gdn.value_heads / model.gdn.key_heads,
                     model.gdn.key_dim, model.gdn.value_dim);
    op.gdn.taps = model.gdn.conv_taps;
    return op;
  }

  [[nodiscard]] std::size_t longest() const {
    return std::min<std::size_t>(deck_.caps.max_context / PG_KEY_PAGE * PG_KEY_PAGE,
                                 kLongestTested);
  }
  [[nodiscard]] bool fits(const pg_op& op) const {
    return sequence_of(op).offset + state_bytes(op) <= deck_.caps.max_buffer_bytes;
  }

  void add(std::string_view family, pg_op op, StepFill fill) {
    fill.rows = deck_.rows(fill.rows);
    if (attends()) {
      fill.rows = std::min(fill.rows, longest());
      fill.past = std::min(fill.past, longest() - fill.rows);
      op.attn.capacity = std::min(
          longest(), round_up(fill.past + fill.rows, PG_KEY_PAGE) + PG_KEY_PAGE * rng_.below(3));
    }
    if (fits(op))
      deck_.add(fmt::format("{}: {}", name_, family), cost_of(op, fill),
                [op, fill](Rng& rng) { return make_step(op, fill, rng); });
  }

  void deal_limits() {
    const std::size_t widest = dim(kMaxHeadDim);
    for (const std::size_t less : {0, 1}) {
      add("limits", shape(1, 2, 8, 8),
          {std::max<std::size_t>(deck_.rows(kMaxPrefillRows) - less, 1), 5,
           less == 0 ? StepUse::kCommit : StepUse::kTree});
      add("limits", shape(1, 2, std::max<std::size_t>(widest - less, 1), 8), {2, 70});
      add("limits", shape(1, 1, 16, std::max<std::size_t>(widest - less, 1)), {2, 70});
      if (attends()) add("limits", shape(1, 1, 2, 0), {1, longest() - 1 - less});
    }
    add("limits", shape(2, 48, 256, 4), {2, 3});
    if (attends() && deck_.caps.max_context > kLongestTested)
      deck_.notes.push_back(fmt::format("max_context is {}, and is tested up to {}",
                                        deck_.caps.max_context, kLongestTested));
  }

  void deal_positions() {
    for (const std::size_t edge : {16, 64, 128, 256, 512, 1024}) {
      for (const std::size_t past : {edge - 3, edge - 1, edge, edge + 1}) {
        for (const std::size_t rows : {1, 5})
          add("block edges", any_shape(),
              {rows, past, rows > 1 && rng_.one_in(3) ? StepUse::kTree : StepUse::kCommit});
      }
    }
    // Merging a block must keep the sign of a zero, and must not take the running top to be 0.
    for (const Values values : {Values::kUnderflowing, Values::kOpposed}) {
      for (int i = 0; i < 24; ++i)
        add("block edges", shape(1, 2, 16, 0),
            {4, contract::kAttentionBlock * (1 + i % 2) - 2, StepUse::kCommit, values});
    }
    for (const std::size_t past : {2047, 4090, 8200, 32770, 65540})
      add("long positions", shape(2, 2, past < 5000 ? 64 : 8, 0), {past % 4 + 1, past});
  }

  // One buffer through many steps: commits, looks, trees, restarts and, for a cache, going back.
  void deal_chain(pg_op op) {
    if (attends()) op.attn.capacity = std::min<std::size_t>(longest(), 320);
    if (!fits(op)) return;
    const std::size_t chain = deck_.cases.size() + 1;
    const auto next = [op, chain, most = deck_.rows(12)](Rng& rng, const Launch* previous) {
      StepFill fill{1 + rng.below(most), 0, rng.one_in(2) ? StepUse::kCommit : any<StepUse>(rng)};
      if (previous != nullptr && !rng.one_in(50))
        fill.past =
            sequence_of(previous->op).past + sequence_of(previous->op).commit * previous->op.rows;
      if (op.kind == PG_ATTN_STEP && (rng.one_in(10) || fill.past + fill.rows > op.attn.capacity))
        fill.past -= std::min(fill.past, fill.rows + rng.below(6));
      Launch launch =
          previous != nullptr ? continue_step(*previous, fill, rng) : make_step(op, fill, rng);
      launch.chain = chain;
      return launch;
    };
    // Two steps in one submission show whether the target keeps their order.
    const auto make = [next, pairs = deck_.exact_sums](Rng& rng, const Launch* previous) {
      std::vector list{next(rng, previous)};
      if (pairs && rng.one_in(4)) {
        ThreadPool alone(1);
        fill_expected(list.front(), {}, alone);
        list.push_back(next(rng, &list.front()));
      }
      return list;
    };
    for (int step = 0; step < 64; ++step)
      deck_.cases.push_back(
          {fmt::format("{}: long chains", name_), cost_of(op, {6, 200}), make, chain});
  }

  Deck& deck_;
  Rng& rng_;
  OpKind kind_;
  std::string_view name_;
};

}  // namespace

void add_step_cases(Deck& deck) {
  for (const OpKind kind : {OpKind::kAttnStep, OpKind::kGdnStep}) {
    if (deck.serves(kind)) StepDealer(deck, kind).deal();
  }
}

}  // namespace plangate::gates
