// SPDX-License-Identifier: Apache-2.0
// The dimensions of attn_step and gdn_step.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <memory>

#include "gates/checks/kernels/space.h"

namespace plangate::gates {
namespace {

std::vector<Level> cache_types(const pg_caps& caps) {
  std::vector<Level> levels;
  for (const KvType type : all_of_enum<KvType>()) {
    if ((caps.kv_types & PG_BIT(static_cast<unsigned>(type))) != 0)
      levels.push_back(level_for(type));
  }
  return levels;
}

std::vector<Level> head_sizes(const pg_caps& caps) {
  return up_to(caps.max_head_dim,
               {{2},   {1},        {3, 7}, {8},       {9, 15}, {16}, {17, 31},  {32},  {33, 47},
                {48},  {49, 63},   {64},   {65, 79},  {80},    {96}, {97, 127}, {128}, {129, 191},
                {192}, {193, 255}, {256},  {257, 512}});
}

// Nothing if the target's caps do not cover it. Making a state's byte costs about what ten products
// do, and a float product four.
std::optional<double> step_cost(const pg_op& op, const StepFill& fill, const pg_caps& caps) {
  if (sequence_of(op).offset + state_bytes(op) + 2 * kVectorBytes + 4 > caps.max_buffer_bytes ||
      (op.kind == PG_ATTN_STEP && op.attn.capacity > caps.max_context))
    return std::nullopt;
  // A tree's row may have to walk its whole path again.
  const std::size_t rows =
      fill.use == StepUse::kTree && op.kind == PG_GDN_STEP ? 3 * fill.rows : fill.rows;
  const std::size_t each =
      op.kind == PG_GDN_STEP ? 4 * matrix_floats(op.gdn) + (op.gdn.taps + 16) * channels_of(op.gdn)
                             : (fill.past + rows) * op.attn.heads * (2 * op.attn.head_dim + 16);
  return static_cast<double>(4 * rows * each + 10 * state_bytes(op));
}

class StepSpace : public Space {
 protected:
  explicit StepSpace(const Deck& deck)
      : Space(deck),
        rows_(add_rows()),
        use_(add("use",
                 {level_for(StepUse::kCommit), level_for(StepUse::kLookOnly),
                  level_for(StepUse::kTree), level_for(StepUse::kCommitOnly, Level::kMasks)},
                 Dimension::kRisky)),
        values_(add(
            "values",
            {level_for(Values::kOrdinary), level_for(Values::kWithZeros),
             level_for(Values::kOpposed), level_for(Values::kLarge, Level::kMasks),
             level_for(Values::kPastHalf, Level::kMasks), level_for(Values::kTiny, Level::kMasks),
             level_for(Values::kTies, Level::kMasks), level_for(Values::kExpLimits, Level::kMasks),
             level_for(Values::kUnderflowing, Level::kMasks)})),
        offset_(add("state's offset, in 128s",
                    {{0},
                     {1},
                     {2, 600},
                     {2 * kGiB / kVectorBytes - 1, 2 * kGiB / kVectorBytes - 1, Level::kCostly},
                     {4 * kGiB / kVectorBytes, 4 * kGiB / kVectorBytes + 9, Level::kCostly}})),
        transfer_(add("state moved",
                      {level_for(Transfer::kWhole), level_for(Transfer::kInPieces),
                       level_for(Transfer::kByCopy), level_for(Transfer::kToNewBuffer)})) {}

  // With no generator, sizes are the largest of their levels.
  static std::size_t size_at(const Point& point, Id id, Rng* rng) {
    return rng != nullptr ? point.draw(id, *rng) : point.most(id);
  }

  [[nodiscard]] std::pair<pg_op, StepFill> step_at(const Point& point, Rng* rng) const {
    StepFill fill{size_at(point, rows_, rng), 0, point.as<StepUse>(use_),
                  point.as<Values>(values_)};
    pg_op op = shape_at(point, fill, rng);
    sequence_of(op).offset = kVectorBytes * size_at(point, offset_, rng);
    return {op, fill};
  }

  [[nodiscard]] std::optional<double> cost(const Point& point) const override {
    const auto [op, fill] = step_at(point, nullptr);
    return step_cost(op, fill, caps_);
  }

  [[nodiscard]] Launch make(const Point& point, Rng& rng) const override {
    const auto [op, fill] = step_at(point, &rng);
    Launch launch = make_step(op, fill, rng);
    launch.transfer = point.as<Transfer>(transfer_);
    return launch;
  }

 private:
  // Also sets `fill.past`.
  [[nodiscard]] virtual pg_op shape_at(const Point& point, StepFill& fill, Rng* rng) const = 0;

  Id rows_;
  Id use_;
  Id values_;
  Id offset_;
  Id transfer_;
};

class AttentionSpace final : public StepSpace {
 public:
  explicit AttentionSpace(const Deck& deck)
      : StepSpace(deck),
        type_(add("cache type", cache_types(caps_), Dimension::kRisky)),
        kv_heads_(add("key heads", {{1}, {2}, {3}, {4}, {5, 8}})),
        ratio_(add("heads for each", {{1}, {2}, {3}, {4}, {5}, {6}, {7}, {8}, {9, 16}})),
        dim_(add("head size", head_sizes(caps_), Dimension::kRisky)),
        pages_(add("whole pages of past", {{0}, {1}, {2}, {3}, {4}, {5, 8}, {9, 17}})),
        rest_(add(
            "past beyond those",
            {{0}, {1}, {2, 14}, {15}, {16}, {17, 30}, {31}, {32}, {33, 47}, {48}, {49, 62}, {63}})),
        spare_(add("spare pages", {{0}, {1}, {2, 5}})) {}

 private:
  [[nodiscard]] pg_op shape_at(const Point& point, StepFill& fill, Rng* rng) const override {
    const auto size = [&](Id id) { return size_at(point, id, rng); };
    const std::array sizes{size(pages_), size(rest_), size(kv_heads_),
                           size(ratio_), size(dim_),  size(spare_)};
    const auto [pages, rest, kv_heads, ratio, dim, spare] = sizes;
    fill.past = pages * PG_KEY_PAGE + rest;
    pg_op op = make_op(OpKind::kAttnStep, 1, Component::kDecode, Role::kAttn, 0);
    set_shape(op.attn, {.heads = kv_heads * ratio, .kv_heads = kv_heads, .head_dim = dim},
              point.as<KvType>(type_), fill.past + fill.rows + spare * PG_KEY_PAGE);
    return op;
  }

  Id type_;
  Id kv_heads_;
  Id ratio_;
  Id dim_;
  Id pages_;
  Id rest_;
  Id spare_;
};

class DeltaNetSpace final : public StepSpace {
 public:
  explicit DeltaNetSpace(const Deck& deck)
      : StepSpace(deck),
        key_heads_(add("key heads", {{1}, {2}, {3}, {4}, {5, 16}})),
        ratio_(add("value heads for each", {{1}, {2}, {3}, {4, 6}})),
        key_dim_(add("key size", head_sizes(caps_), Dimension::kRisky)),
        value_dim_(add("value size", head_sizes(caps_), Dimension::kRisky)),
        taps_(add("taps", {{1}, {2}, {3}, {4}, {5, 8}, {9, kMaxConvTaps}}, Dimension::kRisky)),
        past_(add("past",
                  {{0}, {1}, {2}, {3}, {4, 300}, {65536}, {65537, kMaxContext - kMaxPrefillRows}},
                  Dimension::kRisky)) {
    add_weights(sizeof(float));
  }

 private:
  [[nodiscard]] pg_op shape_at(const Point& point, StepFill& fill, Rng* rng) const override {
    const auto size = [&](Id id) { return size_at(point, id, rng); };
    const std::array sizes{size(past_),    size(key_heads_), size(ratio_),
                           size(key_dim_), size(value_dim_), size(taps_)};
    const auto [past, key_heads, ratio, key_dim, value_dim, taps] = sizes;
    fill.past = past;
    pg_op op = make_op(OpKind::kGdnStep, 1, Component::kDecode, Role::kGdn, 0);
    set_shape(op.gdn, {key_heads, key_heads * ratio, key_dim, value_dim, taps});
    return op;
  }

  [[nodiscard]] std::optional<double> cost(const Point& point) const override {
    const pg_gdn op = step_at(point, nullptr).first.gdn;
    return weights_fit(point, sizeof(float) * (op.taps + 2) * channels_of(op))
               ? StepSpace::cost(point)
               : std::nullopt;
  }

  [[nodiscard]] Launch make(const Point& point, Rng& rng) const override {
    Launch launch = StepSpace::make(point, rng);
    place_weights(point, launch, rng);
    return launch;
  }

  Id key_heads_;
  Id ratio_;
  Id key_dim_;
  Id value_dim_;
  Id taps_;
  Id past_;
};

struct PublishedHeads {
  const char* model;
  AttentionConfig shape;
};

const std::array kPublishedHeads{
    PublishedHeads{"SmolLM2-135M", {.heads = 9, .kv_heads = 3, .head_dim = 64}},
    PublishedHeads{"Qwen2.5-0.5B", {.heads = 14, .kv_heads = 2, .head_dim = 64}},
    PublishedHeads{"Phi-3-mini", {.heads = 32, .kv_heads = 32, .head_dim = 96}},
    PublishedHeads{"Qwen3-1.7B", {.heads = 16, .kv_heads = 8, .head_dim = 128}},
    PublishedHeads{"Llama-3-8B", {.heads = 32, .kv_heads = 8, .head_dim = 128}},
    PublishedHeads{"Qwen3.5-27B", {.heads = 24, .kv_heads = 4, .head_dim = 256}}};

// Published models' heads, and the plan's own, far into a sequence. To be affordable, the longer
// positions have the heads of fewer keys.
class LongAttentionSpace final : public Space {
 public:
  explicit LongAttentionSpace(const Deck& deck) : Space(deck, Detail::kComponentOnly) {
    std::vector<Level> models;
    const auto add_model = [&](const char* name, const AttentionConfig& shape) {
      models.push_back(
          {shapes_.size(), shapes_.size(), Level::kPlain,
           fmt::format("{}: {}/{} of {}", name, shape.heads, shape.kv_heads, shape.head_dim)});
      shapes_.push_back(shape);
    };
    for (const PublishedHeads& each : kPublishedHeads) add_model(each.model, each.shape);
    if (deck.pack.plan.model.has(Mixer::kAttn))
      add_model("the plan", deck.pack.plan.model.attention);
    model_ = add("heads", models);
    reach_ = add("position",
                 named_levels({"past 256, all heads, two rows", "past 4,096, all heads",
                               "past 8,192, one key head, two rows", "past 32,768, one head"}));
    type_ = add("cache type", cache_types(caps_));
  }

 private:
  [[nodiscard]] std::pair<pg_op, StepFill> step_at(const Point& point, std::size_t jitter) const {
    constexpr std::array<std::size_t, 4> kPast{256, 4096, 8192, 32768};
    const std::size_t reach = point.most(reach_);
    AttentionConfig shape = shapes_[point.most(model_)];
    if (reach >= 2) {
      shape.heads = reach == 2 ? shape.heads / shape.kv_heads : 1;
      shape.kv_heads = 1;
    }
    const StepFill fill{reach % 2 == 0 ? std::min<std::size_t>(caps_.max_rows, 2) : 1,
                        kPast.at(reach) + jitter};
    pg_op op = make_op(OpKind::kAttnStep, 1, Component::kDecode, Role::kAttn, 0);
    set_shape(op.attn, shape, point.as<KvType>(type_), fill.past + fill.rows);
    return {op, fill};
  }

  [[nodiscard]] std::optional<double> cost(const Point& point) const override {
    const auto [op, fill] = step_at(point, kMostJitter);
    // With one head, models of one head size are the same case.
    const auto first_alike =
        std::ranges::find(shapes_, op.attn.head_dim, &AttentionConfig::head_dim);
    const bool repeats = op.attn.heads == 1 && &*first_alike != &shapes_[point.most(model_)];
    return repeats || op.attn.head_dim > caps_.max_head_dim ? std::nullopt
                                                            : step_cost(op, fill, caps_);
  }

  [[nodiscard]] Launch make(const Point& point, Rng& rng) const override {
    const auto [op, fill] = step_at(point, 1 + rng.below(kMostJitter));
    return make_step(op, fill, rng);
  }

  static constexpr std::size_t kMostJitter = 100;
  std::vector<AttentionConfig> shapes_;
  Id model_;
  Id reach_;
  Id type_;
};

}  // namespace

void add_step_spaces(Deck& deck) {
  if (deck.serves(OpKind::kAttnStep)) {
    Space::deal(std::make_shared<AttentionSpace>(deck), deck, "attn_step", {4e5, 1.2e7});
    Space::deal(std::make_shared<LongAttentionSpace>(deck), deck, "attn_step of real models",
                {1e7, 5e8});
  }
  if (deck.serves(OpKind::kGdnStep))
    Space::deal(std::make_shared<DeltaNetSpace>(deck), deck, "gdn_step", {3e5, 2e7});
}

}  // namespace plangate::gates
