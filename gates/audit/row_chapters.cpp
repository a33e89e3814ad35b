// SPDX-License-Identifier: Apache-2.0
// The cases of softmax, RMS norm and rope.
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>

#include "gates/audit/recipes.h"

namespace plangate::gates::audit {
namespace {

// `flavour` chooses among an op's kinds of values.
using MakeRows = Question (*)(const Spec&, std::size_t rows, std::size_t cols, std::size_t flavour,
                              Rng&);
constexpr std::size_t kFlavours = 6;

void add_rows(Book& book, std::string_view family, MakeRows make, std::size_t rows,
              std::size_t cols, std::size_t flavour) {
  book.add(family, static_cast<double>(20 * rows * cols),
           [=, spec = book.spec](Rng& rng) { return make(spec, rows, cols, flavour, rng); });
}

void add_row_shapes(Book& book, MakeRows make, std::size_t model_cols) {
  Rng& rng = book.rng;
  book.cover({row_counts(),
              last_32("columns in the last 32"),
              {"32s before those", {{0}, {1}, {2}, {3}, {4, 7}, {8, 15}, {16, 40}}},
              {"values", {{0}, {1}, {2}, {3}, {4}, {5}}}},
             [&](const Shape& at) {
               add_rows(book, "pairs of dimensions", make, at[0], at[1] + 32 * at[2], at[3]);
             });
  for (std::size_t cols = 1; cols <= 132; ++cols)
    add_rows(book, "every small size", make, 1 + rng.below(40), cols, cols % 2);
  for (const std::size_t size : edges_up_to(8192)) {
    add_rows(book, "edges of tiles", make, 4, size, rng.below(2));
    if (size < 5000) add_rows(book, "edges of tiles", make, size, 24, rng.below(2));
  }
  for (const std::size_t cols : {5120, 8192, 17408, 65537, 151936}) {
    for (const std::size_t rows : {std::size_t{1}, ceil_div(400'000, cols)})
      add_rows(book, "long rows", make, rows, cols, 0);
  }
  for (int i = 0; i < 200; ++i) add_rows(book, "fresh inputs in one shape", make, 4, 64, 0);
  for (const std::size_t rows : {1, 5}) {
    if (model_cols != 0) add_rows(book, "the model's shapes", make, rows, model_cols, 0);
  }
}

// As many as a sum of the declared width counts with room to spare.
std::size_t most_equal_terms(const Spec& spec) {
  return std::size_t{1} << (spec.arithmetic().working.bits == 24
                                ? 12
                                : spec.arithmetic().working.bits - 3);
}

// Each row has winners that share the whole weight. Between them, the rows choose every column, the
// last first.
Question softmax_winners(const Spec& spec, std::size_t rows, std::size_t cols, std::size_t flavour,
                         Rng& rng) {
  Array x = Array::zeros("x", spec.dtype, {rows, cols});
  const float top = std::array{0.0F, 0.0F, 256.0F, -1024.0F, 16384.0F, 96.0F}.at(flavour);
  const float gap = flavour == 4 ? 1024 : 128;
  const std::size_t wanted = std::max<std::size_t>(ceil_div(cols, rows), 2);
  // Winners far from zero tie only in a wide type: their logarithm would swamp a narrow one.
  const bool alone = flavour == 1 || (flavour > 1 && spec.arithmetic().working.bits < 24);
  const std::size_t winners = alone ? 1 : std::min({wanted, most_equal_terms(spec), cols});
  const std::size_t stride = cols / winners;
  for (std::size_t row = 0; row < rows; ++row) {
    for (float& value : x.row(row)) value = top - gap * static_cast<float>(1 + rng.below(4));
    const std::size_t shift = alone && row > 1 ? rng.below(cols) : row;
    for (std::size_t i = 0; i < winners; ++i)
      x.row(row)[cols - 1 - (shift + i * stride) % cols] = top;
  }
  return {.inputs = {x}};
}

Question softmax_draws(const Spec& spec, std::size_t rows, std::size_t cols, std::size_t flavour,
                       Rng& rng) {
  Array x = Array::zeros("x", spec.dtype, {rows, cols});
  const bool is_wide = spec.arithmetic().working.bits == 24;
  fill_normal(x, std::array{0.25, 1.0, 4.0, 12.0, 1.0, 1.0}.at(flavour), rng,
              is_wide ? std::array{0, 0, 0, 0, 100, -200}.at(flavour) : 0);
  return {.inputs = {x}};
}

void add_working_width(Book& book, MakeRows draws) {
  add_rows(book, families::kWorkingWidth, draws, 64, 16, 0);
  add_rows(book, families::kWorkingWidth, draws, 1, 16, 0);
}

void add_row_accuracy(Book& book, MakeRows draws) {
  for (const std::size_t cols : {8, 16})
    add_rows(book, families::kStatistical, draws, 2048, cols, 0);
  for (std::size_t flavour = 0; flavour < kFlavours; ++flavour) {
    for (const std::size_t cols : {3, 7, 33, 100, 256, 1000, 5120}) {
      for (const std::size_t rows : {1, 5, 34})
        add_rows(book, "random values", draws, rows, cols, flavour);
    }
  }
}

void probe_softmax(Book& book) {
  add_working_width(book, softmax_draws);
  book.add(families::kSubnormalResults, 0, [spec = book.spec](Rng& /*rng*/) {
    Array x = Array::zeros("x", spec.dtype, {1, 2});
    x.values[1] = static_cast<float>(std::floor(std::log(float_type(spec.output).least)) - 1);
    return Question{.inputs = {x}};
  });
}

bool has_narrow_range(const Spec& spec) { return spec.arithmetic().sums.most < 1e5; }

Question norm_of(const Spec& spec, Array x, double epsilon) {
  Array weight = Array::zeros("weight", spec.dtype, {x.cols()});
  return {.inputs = {std::move(x), std::move(weight)}, .scalar = epsilon};
}

// Rows of one magnitude, whose mean square is a power of 4; a few spikes, which every column gets
// in turn; or rows that epsilon alone normalises.
Question norm_patterns(const Spec& spec, std::size_t rows, std::size_t cols, std::size_t flavour,
                       Rng& rng) {
  Question question = norm_of(spec, Array::zeros("x", spec.dtype, {rows, cols}), 0);
  for (float& value : question.inputs[1].values) value = small_integer(12, rng) / 4;
  const bool narrow = spec.arithmetic().working.most < 1e5;
  const bool dense = flavour != 0 && flavour != 5 && cols <= most_equal_terms(spec);
  const std::size_t spikes =
      dense ? cols
            : std::min({std::max<std::size_t>(ceil_div(cols, rows), 2), cols,
                        spec.arithmetic().working.bits == 24 ? 512 : most_equal_terms(spec) / 8});
  int exponent = dense ? -1 : 4;
  if (flavour == 2) exponent = has_narrow_range(spec) ? 2 : narrow ? 12 : 40;
  if (flavour == 3) exponent = narrow ? -3 : -40;
  if (flavour >= 4) question.scalar = flavour == 4 ? 4 : 0x1p-12;
  for (std::size_t row = 0; row < rows; ++row) {
    if (flavour == 5 && row % 2 == 1) continue;
    const float size = power_of_two(exponent + rng.between(0, 1));
    for (std::size_t i = 0; i < spikes; ++i)
      question.inputs[0].row(row)[cols - 1 - (row + i * (cols / spikes)) % cols] =
          size * small_integer(1, rng);
  }
  return question;
}

Question norm_draws(const Spec& spec, std::size_t rows, std::size_t cols, std::size_t flavour,
                    Rng& rng) {
  const bool narrow = spec.arithmetic().working.most < 1e5;
  // Rows whose mean square is near epsilon show whether and where it is added.
  const double tiny = narrow ? 0.1 : 1e-3;
  Question question =
      norm_of(spec, Array::zeros("x", spec.dtype, {rows, cols}),
              std::array{1e-5, 1e-6, 1e-5, tiny * tiny, tiny * tiny * 10, 0.5}.at(flavour));
  fill_normal(
      question.inputs[0],
      std::array{1.0, 0.5, has_narrow_range(spec) ? 2.0 : 300.0, tiny, tiny, 1.0}.at(flavour), rng,
      flavour == 1 ? 1 : 0);
  fill_uniform(question.inputs[1], 0.5, 2, rng);
  return question;
}

void probe_rms_norm(Book& book) {
  add_working_width(book, norm_draws);
  book.add(families::kSubnormalInputs, 0, [spec = book.spec](Rng& /*rng*/) {
    Question question = norm_of(spec, Array::zeros("x", spec.dtype, {1, 4}), 0);
    question.inputs[0].values = {2, static_cast<float>(float_type(spec.dtype).least / 4), 0, 0};
    std::ranges::fill(question.inputs[1].values, 64);
    return question;
  });
}

// `last` is the furthest position.
Question rope_case(const Spec& spec, const Shape& shape, std::size_t last, Rng& rng) {
  Question question{.inputs = {Array::zeros("x", spec.dtype, shape),
                               Array::zeros("positions", Number::kInt32, {shape[0]})},
                    .scalar = rng.pick({10000.0, 10000.0, 500000.0, 1e6})};
  for (float& value : question.inputs[0].values) value = small_integer(64, rng) / 16;
  const bool in_order = last + 1 >= shape[0] && rng.one_in(2);
  for (std::size_t row = 0; row < shape[0]; ++row)
    question.inputs[1].values[row] =
        static_cast<float>(in_order ? last + 1 - shape[0] + row : rng.below(last + 1));
  return question;
}

void add_rope(Book& book, std::string_view family, const Shape& shape, std::size_t last) {
  book.add(family, static_cast<double>(50 * count_of(shape)), [=, spec = book.spec](Rng& rng) {
    Question question = rope_case(spec, shape, last, rng);
    if (family == families::kStatistical || family == families::kWorkingWidth)
      fill_normal(question.inputs[0], 1, rng);
    return question;
  });
}

void probe_rope(Book& book) {
  add_rope(book, families::kWorkingWidth, {32, 2, 16}, 1);
  book.add(families::kSubnormalInputs, 0, [spec = book.spec](Rng& rng) {
    Question question = rope_case(spec, {1, 1, 32}, 0, rng);
    std::ranges::fill(question.inputs[0].values,
                      static_cast<float>(float_type(spec.dtype).least / 4));
    question.inputs[0].values.front() = 1;
    return question;
  });
}

// Only position 0 has an exact answer. Near it, the bound is still a few roundings.
void exact_rope(Book& book) {
  book.cover({row_counts(),
              {"heads", {{1}, {2}, {3}, {4, 7}, {8}, {9, 16}}},
              {"pairs", {{1}, {2, 7}, {8}, {9, 15}, {16}, {20}, {32}, {40}, {48}, {64}, {128}}},
              {"last position", {{0}, {1, 3}, {4, 70}}}},
             [&](const Shape& at) {
               add_rope(book, "pairs of dimensions", {at[0], at[1], 2 * at[2]}, at[3]);
             });
  for (const std::size_t size : edges_up_to(2048))
    add_rope(book, "edges of tiles", {size, 2, 16}, size - 1);
  for (int i = 0; i < 200; ++i) add_rope(book, "fresh inputs in one shape", {4, 2, 32}, 40);
  if (!book.extent.model) return;
  const AttentionConfig& own = book.extent.model->config.attention;
  for (const std::size_t heads : {own.heads, own.kv_heads}) {
    if (own.rotary_dims != 0)
      add_rope(book, "the model's shapes", {5, heads, own.rotary_dims}, 300);
  }
}

void accuracy_of_rope(Book& book) {
  add_rope(book, families::kStatistical, {512, 1, 64}, 511);
  for (const std::size_t last : {255, 256, 2047, 2049, 4096, 8191, 32767, 32768, 65536, 131071}) {
    for (const std::size_t dim : {32, 64, 80, 128, 256}) {
      for (const std::size_t rows : {1, 9}) add_rope(book, "far positions", {rows, 2, dim}, last);
    }
  }
}

}  // namespace

const Chapter kSoftmaxChapter{
    probe_softmax,
    [](Book& book) {
      add_row_shapes(book, softmax_winners,
                     book.extent.model ? book.extent.model->config.vocabulary : 0);
    },
    [](Book& book) { add_row_accuracy(book, softmax_draws); },
    [](const Spec& spec, std::size_t rows, Rng& rng) {
      return softmax_draws(spec, rows, spec.arithmetic().sums.bits < 24 ? 64 : 1000, 2, rng);
    }};

const Chapter kRmsNormChapter{
    probe_rms_norm,
    [](Book& book) {
      add_row_shapes(book, norm_patterns, book.extent.model ? book.extent.model->config.hidden : 0);
    },
    [](Book& book) { add_row_accuracy(book, norm_draws); },
    [](const Spec& spec, std::size_t rows, Rng& rng) {
      return norm_draws(spec, rows, spec.arithmetic().sums.bits < 24 ? 64 : 2048, 0, rng);
    }};

const Chapter kRopeChapter{probe_rope, exact_rope, accuracy_of_rope,
                           [](const Spec& spec, std::size_t rows, Rng& rng) {
                             return rope_case(spec, {rows, 4, 64}, 2000, rng);
                           }};

}  // namespace plangate::gates::audit
