// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "gates/checks/kernels/families.h"

namespace plangate::gates {
namespace {

struct Shape {
  Format format;
  std::size_t rows;
  std::size_t outputs;
  std::size_t cols;
  Fill weights;
  Fill inputs;
  std::optional<std::size_t> offset;
  OpKind op = OpKind::kGemv;
};

Layout layout_within(const Deck& deck, const Format& format, std::size_t outputs,
                     std::size_t cols) {
  Layout layout{format, std::min<std::size_t>(outputs, deck.caps.max_outputs),
                std::min({cols, max_inputs(format.kind), std::size_t{deck.caps.max_inputs}})};
  while (layout.bytes() > deck.caps.max_resident_bytes && layout.rows * layout.cols > 1)
    (layout.rows > layout.cols ? layout.rows : layout.cols) /= 2;
  return layout;
}

void add(Deck& deck, const std::string& family, const Shape& shape) {
  const Layout layout = layout_within(deck, shape.format, shape.outputs, shape.cols);
  const std::size_t rows = deck.rows(shape.rows);
  const bool exact = shape.op == OpKind::kGemv && deck.exact_sums && deck.rng.one_in(4);
  deck.add(family, static_cast<double>(rows * layout.rows * layout.cols), [=](Rng& rng) {
    return make_product(shape.op, {make_matrix(layout, shape.weights, rng, shape.offset)}, rows,
                        shape.inputs, rng, exact);
  });
}

Format any_format(Deck& deck) {
  const std::vector<Format> formats = deck.formats();
  return formats[deck.rng.below(formats.size())];
}

// The container's own matrices, from the last layer that has each distinct launch.
void add_plan_shapes(Deck& deck) {
  const Plan& plan = deck.pack.plan;
  const Container& container = *deck.pack.container;
  std::map<std::string, std::pair<const Fusion*, int>> distinct;
  const auto note = [&](const Fusion& fusion, int layer) {
    std::string key(name_of(fusion.role));
    for (const std::string& name : fusion.tensors)
      key += describe(container.at(name).info.format) + join(container.at(name).info.shape);
    if (is_quantised(container.at(fusion.tensors.front()).info.format.kind))
      distinct[key] = {&fusion, layer};
  };
  for (std::size_t layer = 0; layer < plan.layers.size(); ++layer) {
    for (const Fusion& fusion : plan.layers[layer].launches) note(fusion, static_cast<int>(layer));
  }
  note(plan.head, kNoLayer);

  for (const auto& entry : distinct) {
    const Fusion& fusion = *entry.second.first;
    std::vector<SharedTensor> matrices;
    double weights = 0;
    for (const std::string& name : fusion.tensors) {
      const MatrixView view = container.at(name).view();
      matrices.push_back(std::make_shared<CaseTensor>(
          CaseTensor{view, static_cast<std::size_t>(view.data - container.file().bytes().data()),
                     container.file().descriptor()}));
      weights += static_cast<double>(view.layout.rows * view.layout.cols);
    }
    const OpKind op = deck.serves(fusion.op) ? fusion.op : OpKind::kGemv;
    std::vector<std::size_t> counts(plan.policy.decode_rows);
    std::iota(counts.begin(), counts.end(), 1);
    counts.insert(counts.end(), {plan.policy.decode_rows + 1, plan.policy.prefill_rows});
    if (fusion.op == OpKind::kLmHead && weights > 1e8)
      counts = {1, 2, 4, 7, plan.policy.decode_rows};
    for (const std::size_t count : counts) {
      const std::size_t rows = deck.rows(count);
      const Fill fill{count % 4 == 3 ? any<Codes>(deck.rng) : Codes::kRandom};
      deck.add("the plan's shapes", weights * static_cast<double>(rows),
               [=, role = fusion.role, layer = entry.second.second](Rng& rng) {
                 Launch launch = make_product(op, matrices, rows, fill, rng);
                 launch.op.role = name_of(role).data();
                 launch.op.layer = layer;
                 return launch;
               });
    }
  }
}

void add_sweeps(Deck& deck) {
  Rng& rng = deck.rng;
  for (const Format& format : deck.formats()) {
    for (const std::size_t rows : deck.row_counts()) {
      if (format.scale == ScaleType::kF16 || rng.one_in(3))
        add(deck, "row counts",
            {format, rows, rng.pick<std::size_t>({64, 70, 96}),
             rng.pick<std::size_t>({256, 288, 512})});
    }
    for (const std::size_t edge : {1, 32, 64, 96, 128, 160, 256, 384, 512, 576, 1024}) {
      for (const std::size_t size : {edge - 1, edge, edge + 1}) {
        if (size == 0) continue;
        add(deck, "tile edges",
            {format, 1 + rng.below(9), rng.pick<std::size_t>({32, 45, 64}), size});
        if (edge <= 256)
          add(deck, "tile edges",
              {format, 1 + rng.below(9), size, rng.pick<std::size_t>({128, 172, 256})});
      }
    }
  }
}

void add_extremes(Deck& deck) {
  Rng& rng = deck.rng;
  const auto some_rows = [&] { return rng.pick<std::size_t>({1, 2, 3, 4, 8, 16, 17, 40}); };
  for (const Format& format : deck.formats()) {
    for (const Codes weights :
         {Codes::kAllHighest, Codes::kAllLowest, Codes::kBothEnds, Codes::kZero}) {
      for (const Codes inputs : {Codes::kAllHighest, Codes::kAllLowest, Codes::kBothEnds}) {
        for (const std::size_t rows : {std::size_t{1}, some_rows()})
          add(deck, "extreme values",
              {format, rows, 33, 1056, {weights, Scales::kLargest}, {inputs, Scales::kLargest}});
      }
    }
    for (const Scales weights : all_of_enum<Scales>()) {
      for (const Scales inputs : all_of_enum<Scales>()) {
        if (!deck.takes(weights) || !deck.takes(inputs)) continue;
        const Codes codes = rng.pick({Codes::kRandom, Codes::kRandom, Codes::kSparse});
        add(deck, "tiny and spread scales",
            {format, some_rows(), 64, 640, {Codes::kRandom, weights}, {codes, inputs}});
      }
    }
    // Few terms and power-of-two factors make sums that fall half way between two floats.
    add(deck, "rounding ties",
        {format,
         16,
         128,
         512,
         {Codes::kRandom, Scales::kPowersOfTwo},
         {Codes::kRandom, Scales::kPowersOfTwo}});
    add(deck, "rounding ties", {format, 16, 128, 256, {}, {Codes::kOneHot}});
    for (const Codes inputs : {Codes::kOneHot, Codes::kZero})
      add(deck, "extreme values", {format, some_rows(), 40, 416, {}, {inputs}});
  }
}

void add_limits(Deck& deck) {
  const std::size_t most_rows = deck.rows(kMaxPrefillRows);
  const std::size_t most_outputs =
      std::min<std::size_t>(deck.caps.max_outputs, std::size_t{1} << 20);
  if (deck.caps.max_outputs > most_outputs)
    deck.notes.push_back(fmt::format("max_outputs is {}, and is tested up to {}",
                                     deck.caps.max_outputs, most_outputs));
  for (const Format& format : deck.formats()) {
    const std::size_t most_cols =
        std::min<std::size_t>(deck.caps.max_inputs, max_inputs(format.kind));
    // The largest sum that the contract allows, of either sign.
    const Codes end = deck.rng.pick({Codes::kAllLowest, Codes::kAllHighest});
    add(deck, "limits",
        {format, 2, 3, most_cols, {Codes::kAllLowest, Scales::kLargest}, {end, Scales::kLargest}});
    if (format.group != 128 || format.scale != ScaleType::kF16) continue;
    for (const std::size_t less : {0, 1}) {
      add(deck, "limits", {format, std::max<std::size_t>(most_rows - less, 1), 40, 160});
      add(deck, "limits", {format, 2, 33, std::max<std::size_t>(most_cols - less, 1)});
    }
  }
  for (const std::size_t less : {0, 1}) {
    const OpKind op = less == 1 && deck.serves(OpKind::kLmHead) ? OpKind::kLmHead : OpKind::kGemv;
    add(deck, "limits",
        {.format = any_format(deck),
         .rows = 2,
         .outputs = std::max<std::size_t>(most_outputs - less, 1),
         .cols = 32,
         .op = op});
  }
}

// As in a graph's layers. A target may have a path of its own for them, which one odd scale or
// multiplier must leave.
void add_row_scales(Deck& deck) {
  Rng& rng = deck.rng;
  for (const Format& format : deck.formats()) {
    if (format.kind != Kind::kI8) continue;
    for (const std::size_t cols : {27, 147, 256, 300, 576}) {
      const std::size_t rows = 8 + rng.below(40);
      const std::size_t outputs = rng.pick<std::size_t>({5, 16, 41, 64, 90});
      const auto scales = any<Scales>(rng);
      const Fill weights{Codes::kRandom, deck.takes(scales) ? scales : Scales::kOrdinary, true};
      const Fill inputs{.one_scale = true};
      add(deck, "one scale for a row", {format, rows, outputs, cols, weights, inputs});
      add(deck, "one scale for a row", {format, rows, outputs, cols, weights, {}});
      const Layout layout = layout_within(deck, format, outputs, cols);
      deck.add("one scale for a row", 1e6, [=, count = deck.rows(rows)](Rng& random) {
        const SharedTensor even = make_matrix(layout, {.one_scale = true}, random);
        const std::size_t odd_row = random.below(layout.rows);
        const std::size_t odd_group = random.below(layout.groups());
        const Buffer bytes = encode_matrix(layout, [&](std::size_t row, CodeRow& out) {
          get_codes(even->view, row, out);
          if (row == odd_row) out.scales[odd_group] ^= 1U;
        });
        return make_product(OpKind::kGemv, {CaseTensor::owning(layout, bytes, 0)}, count, inputs,
                            random);
      });
    }
    if (format.group != 128 || format.scale != ScaleType::kF16) continue;
    // The largest whole dot: `add` cuts both widths to the most that i8 and the target allow.
    const Fill lowest{Codes::kAllLowest, Scales::kLargest, true};
    for (const std::size_t cols : {65536, 140000})
      add(deck, "one scale for a row", {format, 8, 3, cols, lowest, lowest});
  }
}

// Rows as a ReLU leaves them under a zero point: most codes are at or near -128. A kernel may sum
// such codes in 16 bits where it finds that they fit, so some rise by 256 in all, or by one more.
void add_rectified(Deck& deck) {
  for (const Format& format : deck.formats()) {
    if (format.kind != Kind::kI8) continue;
    for (const Codes weights : {Codes::kRandom, Codes::kAllLowest, Codes::kAllHighest}) {
      for (const std::size_t cols : {64, 147, 576}) {
        const Layout layout =
            layout_within(deck, format, deck.rng.pick<std::size_t>({24, 64, 70}), cols);
        const bool exact = deck.exact_sums && deck.rng.one_in(2);
        const std::size_t rows = deck.rows(8 + deck.rng.below(72));
        deck.add("rows after a ReLU", 1e6, [=](Rng& rng) {
          const SharedTensor matrix = make_matrix(layout, {weights, Scales::kOrdinary, true}, rng);
          Launch launch = make_product(OpKind::kGemv, {matrix}, rows,
                                       {Codes::kAllLowest, Scales::kOrdinary, true}, rng, exact);
          const auto codes = elements<std::int8_t>(launch.arrays[kCodes]);
          for (std::size_t spot = 0; spot < rows * layout.cols / 64; ++spot) {
            const std::size_t row = rng.below(rows) * round_up(layout.cols, kColStep);
            const std::size_t first = 2 * rng.below(ceil_div(layout.cols, 2));
            const int part = rng.between(2, 255);
            const std::size_t other = first + rng.pick<std::size_t>({1, 2, 4, 5, 8, 13});
            codes[row + first] = static_cast<std::int8_t>(part - 128);
            if (other < layout.cols)
              codes[row + other] = static_cast<std::int8_t>(rng.pick({256, 257}) - part - 128);
          }
          return launch;
        });
      }
    }
  }
}

void add_far_offsets(Deck& deck) {
  for (const Format& format : deck.formats()) {
    if (format.group != 128 || format.scale != ScaleType::kF16) continue;
    for (const std::size_t offset :
         {2 * kGiB - 1024, 2 * kGiB + 4096, 4 * kGiB - 1024, 4 * kGiB + 128, 9 * kGiB})
      add(deck, "offsets past 2 and 4 GiB", {format, 3, 64, 256, {}, {}, offset});
  }
}

void add_fused(Deck& deck) {
  for (int i = 0; i < 60; ++i) {
    const Format shared = any_format(deck);
    const std::size_t cols = deck.rng.pick<std::size_t>({96, 256, 300});
    std::vector<std::vector<Layout>> launches(i % 15 == 1 ? 70 : 1 + deck.rng.below(3));
    std::size_t bytes = 0;
    for (std::vector<Layout>& layouts : launches) {
      for (std::size_t left = 1 + deck.rng.below(PG_MAX_MATRICES); left > 0; --left) {
        layouts.push_back(layout_within(deck, i % 2 == 0 ? shared : any_format(deck),
                                        1 + deck.rng.below(100), cols));
        bytes += layouts.back().bytes();
      }
    }
    if (bytes > deck.caps.max_resident_bytes) continue;
    const auto make = [launches, most = deck.rows(20), exact = deck.exact_sums](
                          Rng& rng, const Launch* /*previous*/) {
      return collect(launches, [&](const std::vector<Layout>& layouts) {
        const auto matrices =
            collect(layouts, [&](const Layout& each) { return make_matrix(each, {}, rng); });
        return make_product(OpKind::kGemv, matrices, 1 + rng.below(most), {}, rng,
                            exact && rng.one_in(4));
      });
    };
    deck.cases.push_back({"fused launches and lists of ops", 1e6, make});
  }
}

// A few resident matrices, launched again and again with new inputs and changing row counts; and
// new matrices of one shape, which get the handles and addresses of released ones.
void add_repeats(Deck& deck) {
  const Layout layout = layout_within(deck, any_format(deck), 96, 256);
  const std::array resident{
      make_matrix(layout, {}, deck.rng), make_matrix(layout, {}, deck.rng),
      make_matrix(layout_within(deck, any_format(deck), 67, 300), {}, deck.rng)};
  for (int i = 0; i < 300; ++i) {
    deck.cases.push_back(
        {"fresh inputs on resident weights", 4e5,
         [=, most = deck.rows(kMaxDecodeRows)](Rng& rng, const Launch* /*previous*/) {
           const SharedTensor matrix = rng.one_in(5) ? make_matrix(layout, {}, rng, 0)
                                                     : resident[rng.below(resident.size())];
           const std::size_t rows = 1 + rng.below(most);
           std::vector<Launch> list;
           for (std::size_t left = 1 + rng.below(3); left > 0; --left)
             list.push_back(make_product(OpKind::kGemv, {matrix},
                                         rng.one_in(2) ? rows : 1 + rng.below(most), {}, rng));
           return list;
         }});
  }
}

void add_heads(Deck& deck) {
  for (int i = 0; i < 80; ++i) {
    const Layout layout = layout_within(
        deck, any_format(deck), deck.rng.pick<std::size_t>({1, 31, 33, 100, 509, 1025}), 160);
    const std::size_t rows = deck.rows(deck.rng.pick<std::size_t>({1, 1, 2, 4, 16, 20}));
    deck.add(
        "lm_head and its ties", 1e6,
        [=, exact = deck.exact_sums, spreads = deck.takes(Scales::kSpread)](Rng& rng) {
          // Repeated rows tie. With every logit negative, a row of padding would beat them all.
          const Fill weights = i % 4 == 1 ? Fill{Codes::kAllHighest, Scales::kPowersOfTwo} : Fill{};
          const SharedTensor few =
              make_matrix({layout.format, i % 4 == 0 ? 5 : layout.rows, layout.cols}, weights, rng);
          const Buffer bytes = encode_matrix(layout, [&](std::size_t /*row*/, CodeRow& out) {
            get_codes(few->view, rng.below(few->view.layout.rows), out);
          });
          const Fill inputs{i % 4 == 1 ? Codes::kAllLowest : Codes::kRandom,
                            i % 4 == 2 && spreads ? Scales::kSpread : Scales::kOrdinary};
          Launch launch = make_product(OpKind::kLmHead, {CaseTensor::owning(layout, bytes, 0)},
                                       rows, inputs, rng);
          if (exact && rng.one_in(2)) launch.arrays[kFirstProduct].clear();
          return launch;
        });
  }
}

}  // namespace

void Deck::add(std::string family, double products, std::function<Launch(Rng&)> make) {
  cases.push_back({std::move(family), products,
                   [one = std::move(make)](Rng& random, const Launch* /*previous*/) {
                     return std::vector{one(random)};
                   }});
}

std::vector<Format> Deck::formats() const {
  std::vector<Format> all;
  for (const Kind kind : all_of_enum<Kind>()) {
    for (const std::size_t group : {32, 64, 128}) {
      for (const ScaleType scale : all_of_enum<ScaleType>()) {
        if (is_quantised(kind) && (caps.kinds & PG_BIT(static_cast<unsigned>(kind))) != 0 &&
            is_storable({kind, group, scale}))
          all.push_back({kind, group, scale});
      }
    }
  }
  return all;
}

std::vector<std::size_t> Deck::row_counts() const {
  std::vector<std::size_t> counts(kMaxDecodeRows + 1);
  std::iota(counts.begin(), counts.end(), 1);
  counts.insert(counts.end(), {24, 31, 32, 33, 63, 64, 65, 127, 128, 129, 257});
  std::erase_if(counts, [&](std::size_t count) { return count > caps.max_rows; });
  return counts;
}

void add_product_cases(Deck& deck) {
  add_plan_shapes(deck);
  add_sweeps(deck);
  add_extremes(deck);
  add_limits(deck);
  add_far_offsets(deck);
  add_fused(deck);
  add_repeats(deck);
  if (deck.serves(OpKind::kLmHead)) add_heads(deck);
  add_row_scales(deck);
  add_rectified(deck);
}

}  // namespace plangate::gates
