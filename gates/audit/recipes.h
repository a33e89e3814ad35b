// SPDX-License-Identifier: Apache-2.0
// The cases of an audit. They depend on the declared types and the seed, and never on an answer, so
// that they can be written out before a kernel has run.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/plan/plan.h"
#include "gates/audit/question.h"
#include "gates/checks/kernels/covering.h"

namespace plangate::gates::audit {

// What a model asks of its kernels.
struct ModelShapes {
  [[nodiscard]] static ModelShapes of(const std::string& name, const Plan& plan);

  std::string name;
  std::vector<Shape> matrices;  // [N, K]
  ModelConfig config;
};

struct Extent {
  std::uint64_t seed = 0;
  double budget = 1;
  std::optional<ModelShapes> model;
  bool sets_threads = false;  // The kernel can be told how many to use.
};

// The cases of one part, as they are being listed.
class Book {
 public:
  Book(const Spec& of_spec, Part part, const Extent& of_extent)
      : spec(of_spec), extent(of_extent), rng(of_extent.seed, static_cast<std::size_t>(part)) {}

  void add(std::string_view family, double products, const std::function<Question(Rng&)>& make);
  // Calls add_case with a size drawn from each dimension, so that every pair of levels meets.
  void cover(const std::vector<Dimension>& dimensions,
             const std::function<void(const Shape&)>& add_case);

  const Spec spec;
  const Extent& extent;
  Rng rng;
  std::vector<Recipe> recipes;
};

// One op's cases.
struct Chapter {
  void (*probe)(Book& book);
  void (*exact)(Book& book);
  void (*accuracy)(Book& book);
  // Ordinary values in a shape that any kernel should take.
  Question (*ordinary)(const Spec& spec, std::size_t rows, Rng& rng);
};

extern const Chapter kMatmulChapter;
extern const Chapter kSoftmaxChapter;
extern const Chapter kRmsNormChapter;
extern const Chapter kAttentionChapter;
extern const Chapter kRopeChapter;
[[nodiscard]] const Chapter& chapter_of(Op op);

struct Recipes {
  std::vector<Recipe> chosen;        // In the order that they run.
  std::vector<std::string> planned;  // The family of each case of a full run.
};
[[nodiscard]] Recipes recipes_for(const Spec& spec, Part part, const Extent& extent);
// The case at that place of its part.
[[nodiscard]] Question make_case(const Recipe& recipe, std::uint64_t seed, std::size_t place);
// The last `rows` rows of a case.
[[nodiscard]] Question last_rows(Op op, Question question, std::size_t rows);

// What the chapters share.
[[nodiscard]] Dimension row_counts();
[[nodiscard]] Dimension last_32(std::string name);
// Both sides of the sizes at which a kernel might change its path or run out of room.
[[nodiscard]] std::vector<std::size_t> edges_up_to(std::size_t most);
// Bell-shaped around `centre`, and rounded to the array's type.
void fill_normal(Array& array, double spread, Rng& rng, double centre = 0);
void fill_uniform(Array& array, double low, double high, Rng& rng);
// A whole number of either sign, from 1 to `most` in magnitude.
[[nodiscard]] float small_integer(int most, Rng& rng);

}  // namespace plangate::gates::audit
