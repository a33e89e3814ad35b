// SPDX-License-Identifier: Apache-2.0
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <vector>

#include "gates/audit/recipes.h"
#include "gates/checks/kernels/spelling.h"

namespace plangate::gates::audit {
namespace {

struct Heads {
  [[nodiscard]] double products() const {
    return static_cast<double>((2 * heads * queries + 8 * kv_heads) * keys * dim);
  }

  std::size_t heads;
  std::size_t kv_heads;
  std::size_t queries;
  std::size_t keys;
  std::size_t dim;
};

Question zero_attention(const Spec& spec, const Heads& sizes) {
  const Number stored = parse_enum<Number>(spec.type).value();
  const Shape cache{sizes.kv_heads, sizes.keys, sizes.dim};
  return {.inputs = {Array::zeros("q", spec.dtype, {sizes.heads, sizes.queries, sizes.dim}),
                     Array::zeros("k", stored, cache), Array::zeros("v", stored, cache)}};
}

// The queries take the classes of keys in turn. Some take their own key's, which the mask cuts.
Question spelled_attention(const Spec& spec, const Heads& sizes, std::size_t most_together,
                           Rng& rng) {
  Question question = zero_attention(spec, sizes);
  const Spelling spelling(
      sizes.keys, sizes.dim,
      std::min<std::size_t>(most_together, spec.arithmetic().sums.bits > 8 ? 128 : 32), rng);
  for (std::size_t row = 0; row < sizes.kv_heads * sizes.keys; ++row)
    spelling.write_key(row % sizes.keys, question.inputs[1].row(row), question.inputs[2].row(row),
                       rng);
  const std::size_t rows = sizes.heads * sizes.queries;
  const std::size_t first = rng.below(spelling.classes());
  for (std::size_t row = 0; row < rows; ++row) {
    const std::size_t own = sizes.keys - sizes.queries + row % sizes.queries;
    const std::size_t next = spelling.first_of_class((first + row) % spelling.classes());
    const bool is_spare = rows < spelling.classes() || row >= spelling.classes();
    spelling.write_query(next > own || (is_spare && rng.one_in(3)) ? own : next,
                         question.inputs[0].row(row), rng);
  }
  return question;
}

void add_spelled(Book& book, std::string_view family, const Heads& sizes,
                 std::size_t most_together = 128) {
  book.add(family, sizes.products(), [=, spec = book.spec](Rng& rng) {
    return spelled_attention(spec, sizes, most_together, rng);
  });
}

enum class Scores { kMild, kOrdinary, kPeaked, kFewTerms, kFarAbove, kFarBelow, kRising };

Question random_attention(const Spec& spec, const Heads& sizes, Scores scores, Rng& rng) {
  Question question = zero_attention(spec, sizes);
  Array& q = question.inputs[0];
  Array& k = question.inputs[1];
  fill_normal(q, scores == Scores::kMild ? 0.25 : scores == Scores::kPeaked ? 4 : 1, rng);
  fill_normal(k, 1, rng);
  fill_normal(question.inputs[2], 1, rng);
  const float root = std::exp2(std::round(std::log2(static_cast<float>(sizes.dim)) / 2));
  for (std::size_t row = 0; scores >= Scores::kFewTerms && row < q.rows(); ++row) {
    // One dimension decides the score: alone, or as an offset that the softmax must take out.
    if (scores == Scores::kFewTerms) std::ranges::fill(q.row(row), 0);
    q.row(row)[scores == Scores::kFewTerms ? rng.below(sizes.dim) : 0] = root;
  }
  for (std::size_t row = 0; scores > Scores::kFewTerms && row < k.rows(); ++row) {
    const std::size_t stair = row % sizes.keys * 8 / sizes.keys;
    k.row(row)[0] = scores == Scores::kRising     ? static_cast<float>(stair)
                    : scores == Scores::kFarAbove ? 160
                                                  : -160;
  }
  return question;
}

void add_random(Book& book, std::string_view family, const Heads& sizes, Scores scores) {
  book.add(family, sizes.products(),
           [=, spec = book.spec](Rng& rng) { return random_attention(spec, sizes, scores, rng); });
}

void probe_attention(Book& book) {
  for (const std::size_t queries : {1, 8})
    add_random(book, families::kWorkingWidth, {4, 2, queries, 8, 64}, Scores::kMild);
  book.add(families::kSubnormalInputs, 0, [spec = book.spec](Rng& /*rng*/) {
    Question question = zero_attention(spec, {1, 1, 1, 1, 64});
    Array& v = question.inputs[2];
    std::ranges::fill(v.values,
                      static_cast<float>(float_type(parse_enum<Number>(v.type).value()).least / 4));
    v.values.front() = 1;
    return question;
  });
}

// Calls add_case for shapes in which every pair of levels meets, with a number under `flavours`.
void cover_heads(Book& book, std::size_t flavours,
                 const std::function<void(const Heads&, std::size_t)>& add_case) {
  Dimension values{"values"};
  for (std::size_t i = 0; i < flavours; ++i) values.levels.push_back({i});
  book.cover({row_counts(),
              {"key heads", {{1}, {2}, {3}}},
              {"heads for each", {{1}, {2}, {3}, {4}}},
              {"head size", {{16}, {32}, {40}, {64}, {80}, {96}, {128}, {256}, {17, 63}}},
              {"keys before the queries",
               {{0}, {1}, {2, 14}, {15, 17}, {18, 62}, {63, 65}, {66, 140}, {250, 300}}},
              values},
             [&](const Shape& at) {
               add_case({at[1] * at[2], at[1], at[0], at[0] + at[4], at[3]}, at[5]);
             });
}

void exact_attention(Book& book) {
  Rng& rng = book.rng;
  cover_heads(book, 3, [&](const Heads& sizes, std::size_t flavour) {
    add_spelled(book, "pairs of dimensions", sizes, std::array{128, 1, 2}.at(flavour));
  });
  for (std::size_t keys = 1; keys <= 132; ++keys)
    add_spelled(
        book, "every small size",
        {4, 2, keys % 3 == 0 ? 1 : 1 + rng.below(std::min<std::size_t>(keys, 5)), keys, 64});
  for (const std::size_t size : edges_up_to(4096)) {
    add_spelled(book, "edges of tiles", {4, 1, ceil_div(size, 200), size, 64});
    if (size < 1100) add_spelled(book, "edges of tiles", {8, 2, 1, size, 128});
    if (size < 600) add_spelled(book, "edges of tiles", {2, 1, size, size, 32});
  }
  // Each has a query for every class of keys.
  const std::size_t more = book.spec.arithmetic().sums.bits > 8 ? 1 : 4;
  for (const Heads& sizes :
       {Heads{64, 1, 1, 8192, 128}, Heads{4, 2, 32 * more, 8192, 64}, Heads{2, 1, 8, 16385, 32},
        Heads{2, 1, 1, 32769, 32}, Heads{1, 1, 2, 65537, 32}})
    add_spelled(book, "long contexts", sizes);
  for (int i = 0; i < 200; ++i)
    add_spelled(book, "fresh inputs in one shape", {2, 1, 2, 16, 64}, 4);
  if (!book.extent.model) return;
  const AttentionConfig& own = book.extent.model->config.attention;
  for (const auto& [queries, keys] : {std::pair{1U, 1000U}, {5U, 300U}, {64U, 64U}}) {
    if (own.head_dim >= 16)
      add_spelled(book, "the model's shapes",
                  {own.heads, own.kv_heads, queries, keys, own.head_dim});
  }
}

void accuracy_of_attention(Book& book) {
  const bool is_wide = book.spec.arithmetic().working.bits == 24;
  cover_heads(book, is_wide ? 7 : 4, [&](const Heads& sizes, std::size_t flavour) {
    add_random(book, "random values", sizes, static_cast<Scores>(flavour));
  });
  for (const std::size_t keys : {2, 3, 5}) {
    for (const std::size_t dim : {16, 40, 64, 128})
      add_random(book, "few keys", {4, 2, 2, keys, dim}, Scores::kFewTerms);
  }
  add_random(book, "long contexts", {4, 2, 1, 4100, 64}, Scores::kPeaked);
  add_random(book, "long contexts", {2, 1, 4, 8192, 64}, Scores::kRising);
  add_random(book, families::kStatistical, {64, 32, 8, 8, 64}, Scores::kMild);
  book.add(families::kStatistical, 1e6, [spec = book.spec](Rng& rng) {
    Question question = random_attention(spec, {128, 64, 8, 8, 64}, Scores::kMild, rng);
    fill_uniform(question.inputs[2], 0.25, 2, rng);
    return question;
  });
}

}  // namespace

const Chapter kAttentionChapter{probe_attention, exact_attention, accuracy_of_attention,
                                [](const Spec& spec, std::size_t rows, Rng& rng) {
                                  const bool is_wide = spec.arithmetic().working.bits == 24;
                                  return random_attention(
                                      spec, {4, 2, rows, is_wide ? 600U : 80U, 64},
                                      is_wide ? Scores::kOrdinary : Scores::kFewTerms, rng);
                                }};

}  // namespace plangate::gates::audit
