// SPDX-License-Identifier: Apache-2.0
#include <algorithm>
#include <cmath>
#include <cstddef>

#include "gates/audit/blocks.h"
#include "gates/audit/matmul_values.h"
#include "gates/audit/recipes.h"

namespace plangate::gates::audit {
namespace {

// A BLAS may decline less.
constexpr std::size_t kProbeRows = 32;
constexpr std::size_t kProbeOutputs = 32;
constexpr std::size_t kMostModelWeights = std::size_t{1} << 27;

// Row j adds a small term between a large one and its opposite, 2^j times as large.
Question sum_ladder(const Spec& spec, Rng& rng) {
  constexpr std::size_t kApart = 256;
  Question question =
      exact_product(spec, {kProbeRows, kProbeOutputs, 3 * kApart}, Terms::kDense, rng);
  Array& x = question.inputs[0];
  Array& w = question.inputs[1];
  if (spec.has_blocks()) {
    const std::size_t third = w.blocks.size() / w.rows() / 3;
    for (std::size_t at = 0; at < w.blocks.size(); at += 3 * third)
      std::copy_n(&w.blocks[at], third, &w.blocks[at + 2 * third]);
    w = Array::of_blocks("w", spec.type, w.rows(), w.blocks);
  } else {
    for (std::size_t n = 0; n < w.rows(); ++n) std::ranges::fill(w.row(n), small_integer(1, rng));
  }
  std::ranges::fill(x.values, 0);
  const float small = spec.has_blocks() ? 127 * 0x1p-14F : 0x1p-12F;
  for (std::size_t j = 0; j < x.rows(); ++j) {
    const std::size_t place = rng.below(kApart);
    const float large = small * power_of_two(static_cast<int>(j % (spec.has_blocks() ? 18 : 27)));
    x.row(j)[place] = large;
    x.row(j)[place + kApart] = small;
    x.row(j)[place + 2 * kApart] = -large;
  }
  return question;
}

// Each row of one operand is a single number that takes one bit more, and the other is all ones.
Question rounding_ladder(const Spec& spec, std::size_t operand) {
  Question question = zero_product(spec, {kProbeRows, kProbeOutputs, 64});
  Array& own = question.inputs[operand];
  const int bits =
      std::min(float_type(parse_enum<Number>(own.type).value()).bits, float_type(spec.output).bits);
  std::ranges::fill(question.inputs[1 - operand].values, 1);
  for (std::size_t j = 0; j < own.rows(); ++j)
    own.row(j)[j] = 1 + power_of_two(-1 - static_cast<int>(j) % (bits - 1));
  return question;
}

// A quarter vanishes where it shares an int8 scale with 127.
Question quantising_ladder(const Spec& spec, Rng& rng) {
  Question question = exact_product(spec, {kProbeRows, kProbeOutputs, 512}, Terms::kDense, rng);
  Array& x = question.inputs[0];
  std::ranges::fill(x.values, 0);
  for (std::size_t j = 0; j < x.rows(); ++j) {
    x.row(j)[0] = 127;
    x.row(j)[(std::size_t{2} << j % 9) - 1] = 0.25F;
  }
  for (std::size_t n = 0; !spec.has_blocks() && n < kProbeOutputs; ++n) {
    std::ranges::fill(question.inputs[1].row(n), small_integer(2, rng));
    question.inputs[1].row(n)[0] = 0;
  }
  return question;
}

Question subnormal_product(const Spec& spec, bool in_input) {
  Question question = zero_product(spec, {kProbeRows, kProbeOutputs, 32});
  const auto least = static_cast<float>(
      in_input ? std::max(float_type(spec.dtype).least, float_type(spec.inputs).least)
               : float_type(spec.output).least);
  const float root = std::sqrt(least);
  for (std::size_t j = 0; j < kProbeRows; ++j)
    question.inputs[0].row(j)[j] = (in_input ? least : root) / 4;
  std::ranges::fill(question.inputs[1].values, in_input ? 64 : std::max(root, 0x1p-63F));
  return question;
}

void probe_matmul(Book& book) {
  const Spec& spec = book.spec;
  // One row at a time too, since that is usually another kernel.
  const auto add = [&](std::string_view family, const std::function<Question(Rng&)>& make) {
    book.add(family, 0, make);
    for (std::size_t row = 0; row < kProbeRows; ++row) {
      book.add(family, 0, [=](Rng& rng) {
        Question question = make(rng);
        question.inputs[0] = question.inputs[0].slice(0, row, 1);
        return question;
      });
    }
  };
  if (spec.is_integer()) {
    for (std::size_t k = 1; k <= 65536; k *= 2)
      book.add(families::kSumWidth, 0, [=](Rng& rng) {
        return exact_product(spec, {4, 8, k + 1}, Terms::kExtreme, rng);
      });
    return;
  }
  add(families::kSumWidth, [=](Rng& rng) { return sum_ladder(spec, rng); });
  add(families::kQuantising, [=](Rng& rng) { return quantising_ladder(spec, rng); });
  if (spec.has_blocks()) return;
  add(families::kInputWidth, [=](Rng& /*rng*/) { return rounding_ladder(spec, 0); });
  add(families::kWeightWidth, [=](Rng& /*rng*/) { return rounding_ladder(spec, 1); });
  book.add(families::kSubnormalInputs, 0,
           [=](Rng& /*rng*/) { return subnormal_product(spec, true); });
  // Normal numbers of f16 have no product that is subnormal in float32.
  if (spec.arithmetic().working.least == float_type(spec.output).least)
    book.add(families::kSubnormalResults, 0,
             [=](Rng& /*rng*/) { return subnormal_product(spec, false); });
}

void add_exact(Book& book, std::string_view family, Sizes sizes, Terms terms = Terms::kDense) {
  sizes.k = round_up(sizes.k, step_of(book.spec));
  book.add(family, sizes.products(),
           [=, spec = book.spec](Rng& rng) { return exact_product(spec, sizes, terms, rng); });
}

void add_long_rows(Book& book) {
  // Narrow sums take thinned rows of w, and so enough of those to reach every term.
  const std::size_t room = std::size_t{1} << std::min(float_type(book.spec.sums).bits, 24);
  const auto outputs = [&](std::size_t k) {
    return round_up(std::clamp<std::size_t>(k / room + 1, 32, 72), 8);
  };
  for (const std::size_t k : {5120, 11008, 17408}) {
    for (const std::size_t m : {1, 4, 33}) add_exact(book, "long rows", {m, outputs(k), k});
    add_exact(book, "long rows", {2, 32, k}, Terms::kExtreme);
  }
  for (const std::size_t k : {32769, 65537}) add_exact(book, "long rows", {2, 8, k});
}

void exact_matmul(Book& book) {
  const Spec& spec = book.spec;
  Rng& rng = book.rng;
  const std::size_t step = step_of(spec);
  std::vector<Dimension> dimensions{
      row_counts(),
      last_32("outputs in the last panel"),
      {"panels before it", {{0}, {1}, {2}, {3, 6}}},
      {"32s in the last tile", {{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}}},
      {"tiles before it", {{0}, {1}, {2}, {3}, {4, 6}}},
      {"terms"},
      last_32("inputs in the last 32")};
  for (std::size_t i = 0; i < kKindsOfTerms; ++i)
    dimensions[5].levels.push_back({i, i, i == 2 || i == 3 ? Level::kMasks : Level::kPlain});
  if (step == 1) dimensions[0].risk = dimensions[1].risk = dimensions[6].risk = Dimension::kRisky;
  book.cover(dimensions, [&](const Shape& at) {
    add_exact(book, "pairs of dimensions",
              {at[0], at[1] + 32 * at[2], at[6] + 32 * at[3] + 256 * at[4]},
              static_cast<Terms>(at[5]));
  });
  const auto some_rows = [&] { return rng.pick<std::size_t>({1, 2, 4, 5, 32, 35}); };
  for (std::size_t size = 1; size <= 66; ++size) {
    add_exact(book, "every small size", {size, 32 + 8 * rng.below(3), 64 + rng.below(200)});
    add_exact(book, "every small size", {some_rows(), size, 64 + rng.below(200)});
    for (const std::size_t k : {size * step, (size + 66) * step}) {
      if (k <= 4096) add_exact(book, "every small size", {some_rows(), 32, k});
    }
  }
  for (const std::size_t size : edges_up_to(4096)) {
    add_exact(book, "edges of tiles", {size, 32, 40});
    add_exact(book, "edges of tiles", {some_rows(), size, 40});
    add_exact(book, "edges of tiles", {some_rows(), 32, size});
  }
  for (const std::size_t size : {128, 129, 257})
    add_exact(book, "edges of tiles", {size, size + 16, 2 * size});
  for (const std::size_t n : {32769, 65544}) add_exact(book, "edges of tiles", {2, n, 8});
  for (const std::size_t m : {1, 2, 4, 8, 16, 33, 64}) {
    for (const std::size_t k : {32, 128, 256, 1024}) {
      for (const Terms terms : {Terms::kExtreme, Terms::kTiny})
        add_exact(book, "extreme values", {m, 32, k}, terms);
    }
  }
  for (int i = 0; i < 200; ++i)
    add_exact(book, "fresh inputs in one shape", {i % 8 == 0 ? 32U : 4U, 32, 64});
  add_long_rows(book);
  for (const std::size_t m : {1, 33}) {
    if (spec.is_integer() || spec.has_blocks()) break;
    book.add("one term that must be rounded", 1e5, [=](Rng& own) {
      Question question = random_product(spec, {m, 256, 32}, Draws::kUniform, own);
      for (Array& array : question.inputs) {
        for (float& value : array.values)
          value = rounded_to(spec.inputs, std::copysign(1 + std::abs(value), value));
      }
      for (std::size_t i = 0; i < 32 * m; ++i)
        question.inputs[0].values[i] *= i % 33 == 0 ? 1.0F : 0.0F;
      return question;
    });
  }
  for (const Shape& matrix :
       book.extent.model ? book.extent.model->matrices : std::vector<Shape>()) {
    for (const std::size_t m : {1, 5})
      add_exact(book, "the model's shapes",
                {m, std::min(matrix[0], kMostModelWeights / matrix[1]), matrix[1]});
  }
}

void accuracy_of_matmul(Book& book) {
  const Spec& spec = book.spec;
  for (const std::size_t k : {4, 32, 256, 1024}) {
    // Past this length, narrow sums leave nothing to compare.
    if (k < step_of(spec) || (k > 256 && float_type(spec.sums).bits < 24)) continue;
    for (const Draws draws :
         {Draws::kUniform, Draws::kPositive, Draws::kNormal, Draws::kWithOutliers}) {
      for (const Sizes& sizes : {Sizes{1, 1024, k}, Sizes{4, 256, k}, Sizes{64, 64, k}})
        book.add(draws == Draws::kPositive ? "terms of one sign" : families::kStatistical,
                 sizes.products(),
                 [=](Rng& rng) { return random_product(spec, sizes, draws, rng); });
    }
  }
}

}  // namespace

const Chapter kMatmulChapter{
    probe_matmul, exact_matmul, accuracy_of_matmul,
    [](const Spec& spec, std::size_t rows, Rng& rng) {
      const std::size_t k = float_type(spec.sums).bits < 24 ? 64 : 2048;
      return random_product(spec, {rows, 128, round_up(k, step_of(spec))},
                            float_type(spec.sums).bits < 24 ? Draws::kPositive : Draws::kUniform,
                            rng);
    }};

}  // namespace plangate::gates::audit
