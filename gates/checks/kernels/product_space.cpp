// SPDX-License-Identifier: Apache-2.0
// The dimensions of gemv and lm_head.
#include <algorithm>
#include <array>
#include <cstdlib>
#include <memory>

#include "gates/checks/kernels/space.h"

namespace plangate::gates {
namespace {

struct NamedFill {
  const char* name;
  Fill fill;
  Level::Trait trait = Level::kMasks;
};

const std::array kProductFills{
    NamedFill{"random", {}, Level::kPlain},
    NamedFill{"both ends", {Codes::kBothEnds}, Level::kPlain},
    NamedFill{"power-of-two scales", {Codes::kRandom, Scales::kPowersOfTwo}, Level::kPlain},
    NamedFill{"one scale", {Codes::kRandom, Scales::kOrdinary, true}},
    NamedFill{"spread scales", {Codes::kRandom, Scales::kSpread}},
    NamedFill{"huge scales", {Codes::kRandom, Scales::kHuge}},
    NamedFill{"tiny scales", {Codes::kRandom, Scales::kTiny}},
    NamedFill{"all highest, largest scales", {Codes::kAllHighest, Scales::kLargest}},
    NamedFill{"all lowest, largest scales", {Codes::kAllLowest, Scales::kLargest}},
    NamedFill{"sparse", {Codes::kSparse}},
    NamedFill{"zero", {Codes::kZero}}};

// What the two products share: one matrix of any format and shape, and its inputs.
class ProductSpace : public Space {
 protected:
  ProductSpace(const Deck& deck, const std::vector<Level>& panels) : Space(deck) {
    std::vector<Level> kinds;
    for (const Format& format : deck.formats()) {
      if (format.group == 128 && format.scale == ScaleType::kF16)
        kinds.push_back(level_for(format.kind));
    }
    std::vector<Level> fills;
    for (std::size_t i = 0; const NamedFill& each : kProductFills) {
      if (deck.takes(each.fill.scales)) fills.push_back({i, i, each.trait, each.name});
      ++i;
    }
    // t2 has only one group size, so it must not be the level that stands for any kind.
    std::reverse(kinds.begin(), kinds.end());
    kind_ = add("kind", kinds, Dimension::kRisky);
    group_ = add("group", {{128}, {32}, {64}}, Dimension::kRisky);
    scale_ = add("scale type", {level_for(ScaleType::kF16), level_for(ScaleType::kBf16)});
    rows_ = add_rows();
    last_cols_ = add("inputs in the last 32", up_to(caps_.max_inputs, levels_from(1, kColStep)),
                     Dimension::kRisky);
    steps_ = add("32s before those in the last tile", levels_from(0, kTileCols / kColStep - 1),
                 Dimension::kRisky);
    tiles_ = add("tiles before the last",
                 up_to((caps_.max_inputs - 1) / kTileCols,
                       {{0}, {1}, {2}, {3}, {4, 8}, {9, 31}, {32, 70, Level::kCostly}}));
    last_outputs_ = add("outputs in the last panel",
                        up_to(caps_.max_outputs, levels_from(1, kPanelRows)), Dimension::kRisky);
    panels_ = add("panels before the last",
                  up_to(std::max<std::size_t>(caps_.max_outputs / kPanelRows, 1) - 1, panels));
    weight_values_ = add("weights' values", fills);
    input_values_ = add("inputs' values", fills);
    add_weights(kVectorBytes);
  }

  [[nodiscard]] Layout layout_at(const Point& point, Rng* rng) const {
    const auto size = [&](Id id) { return rng != nullptr ? point.draw(id, *rng) : point.most(id); };
    const std::size_t outputs = size(panels_) * kPanelRows + point.most(last_outputs_);
    return {{point.as<Kind>(kind_), point.most(group_), point.as<ScaleType>(scale_)},
            outputs,
            size(tiles_) * kTileCols + point.most(steps_) * kColStep + point.most(last_cols_)};
  }

  // Making and decoding a weight costs about what two dozen products do.
  [[nodiscard]] std::optional<double> cost_with(const Point& point, std::size_t more_rows) const {
    const Layout layout = layout_at(point, nullptr);
    const Layout all{layout.format, layout.rows + more_rows, layout.cols};
    if (!is_storable(layout.format) || layout.cols > caps_.max_inputs ||
        layout.rows > caps_.max_outputs || !weights_fit(point, 4 * all.bytes()))
      return std::nullopt;
    return static_cast<double>(all.rows * all.padded_cols() * (point.most(rows_) + 24));
  }

  [[nodiscard]] Fill weight_fill(const Point& point) const {
    return kProductFills.at(point.most(weight_values_)).fill;
  }

  [[nodiscard]] Launch product_of(const Point& point, OpKind op, std::vector<SharedTensor> matrices,
                                  bool exact, Rng& rng) const {
    const std::size_t rows = point.draw(rows_, rng);
    Launch launch = make_product(op, std::move(matrices), rows,
                                 kProductFills.at(point.most(input_values_)).fill, rng, exact);
    place_weights(point, launch, rng);
    return launch;
  }

 private:
  Id kind_;
  Id group_;
  Id scale_;
  Id rows_;
  Id last_cols_;
  Id steps_;
  Id tiles_;
  Id last_outputs_;
  Id panels_;
  Id weight_values_;
  Id input_values_;
};

class GemvSpace final : public ProductSpace {
 public:
  explicit GemvSpace(const Deck& deck)
      : ProductSpace(deck, {{0}, {1}, {2}, {3}, {4, 8}, {9, 40}, {2048, 2100, Level::kCostly}}),
        formats_(deck.formats()),
        exact_(add("result", up_to(bit_exact_ ? 1 : 0, named_levels({"floats", "exact sums"})),
                   Dimension::kRisky)),
        count_(add("matrices", levels_from(1, PG_MAX_MATRICES))),
        slot_(add("this one's place among them", levels_from(0, PG_MAX_MATRICES - 1))),
        others_(add("the others",
                    named_levels({"of its format", "of any format", "the same handle"}))) {}

 private:
  enum Others { kOfItsFormat, kOfAnyFormat, kTheSameHandle };
  static constexpr std::size_t kMostOtherOutputs = 40;

  // A place past the count brings more matrices with it.
  [[nodiscard]] std::size_t count_at(const Point& point) const {
    return std::max(point.most(count_), point.most(slot_) + 1);
  }

  [[nodiscard]] std::optional<double> cost(const Point& point) const override {
    const std::size_t each = point.most(others_) == kTheSameHandle ? layout_at(point, nullptr).rows
                                                                   : kMostOtherOutputs / 2;
    return cost_with(point, (count_at(point) - 1) * each);
  }

  [[nodiscard]] Launch make(const Point& point, Rng& rng) const override {
    const Layout layout = layout_at(point, &rng);
    std::vector<SharedTensor> matrices(count_at(point),
                                       make_matrix(layout, weight_fill(point), rng));
    for (std::size_t i = 0; i < matrices.size() && point.most(others_) != kTheSameHandle; ++i) {
      if (i == point.most(slot_)) continue;
      Layout other = layout;
      other.rows = 1 + rng.below(std::min<std::size_t>(kMostOtherOutputs, caps_.max_outputs));
      if (point.most(others_) == kOfAnyFormat) other.format = formats_[rng.below(formats_.size())];
      matrices[i] = make_matrix(other, {}, rng);
    }
    return product_of(point, OpKind::kGemv, std::move(matrices), point.most(exact_) != 0, rng);
  }

  std::vector<Format> formats_;
  Id exact_;
  Id count_;
  Id slot_;
  Id others_;
};

class HeadSpace final : public ProductSpace {
 public:
  // The costly size is a vocabulary whose whole later half is past 16 bits.
  explicit HeadSpace(const Deck& deck)
      : ProductSpace(deck, {{0}, {1}, {2}, {3, 8}, {9, 40}, {4200, 4200, Level::kCostly}}),
        best_(add("the best logit", named_levels({"anywhere", "first", "last", "tied"}),
                  Dimension::kRisky)) {
    std::vector<Level> logits = named_levels({"wanted", "not wanted"});
    logits.back().trait = Level::kMasks;
    logits_ = add("logits", up_to(bit_exact_ ? 1 : 0, logits), Dimension::kRisky);
  }

 private:
  enum Best { kAnywhere, kFirstOutput, kLastOutput, kTied };

  [[nodiscard]] std::optional<double> cost(const Point& point) const override {
    return cost_with(point, 0);
  }

  // Even rows have no negative input, and odd rows no positive one. So a weight row of the highest
  // codes under a large scale wins the first kind, and its negation wins the second. Both are
  // planted in the later half unless the point says otherwise, where a narrow index would wrap.
  [[nodiscard]] Launch make(const Point& point, Rng& rng) const override {
    const Layout layout = layout_at(point, &rng);
    const auto late = [&] { return layout.rows - 1 - rng.below(ceil_div(layout.rows, 2)); };
    const auto best = point.as<Best>(best_);
    const std::size_t winner = best == kFirstOutput  ? 0
                               : best == kLastOutput ? layout.rows - 1
                                                     : late();
    const std::size_t twin = best == kTied ? late() : winner;
    const std::size_t odd_winner = late();
    const auto plant = [&](std::size_t row, CodeRow& codes) {
      const bool even = row == winner || row == twin;
      if (!even && row != odd_winner) return;
      std::fill_n(codes.codes.begin(), layout.cols, max_code(layout.format.kind));
      std::ranges::fill(codes.scales, scale_bits(even ? 1.0F : -1.0F, layout.format.scale));
      std::ranges::fill(codes.offsets, 0);
    };
    Launch launch =
        product_of(point, OpKind::kLmHead,
                   {make_matrix(layout, weight_fill(point), rng, std::nullopt, plant)}, false, rng);
    const std::span codes = elements<std::int8_t>(launch.arrays[kCodes]);
    for (std::size_t i = 0; i < codes.size(); ++i) {
      const int magnitude = std::abs(codes[i]);
      codes[i] = static_cast<std::int8_t>(
          i / layout.padded_cols() % 2 == 0 ? std::min(magnitude, 127) : -magnitude);
    }
    if (point.most(logits_) != 0) launch.arrays[kFirstProduct].clear();
    return launch;
  }

  Id best_;
  Id logits_;
};

}  // namespace

void add_product_spaces(Deck& deck) {
  Space::deal(std::make_shared<GemvSpace>(deck), deck, "gemv", {6e5, 1e8});
  if (deck.serves(OpKind::kLmHead))
    Space::deal(std::make_shared<HeadSpace>(deck), deck, "lm_head", {3e5, 3e8});
}

}  // namespace plangate::gates
