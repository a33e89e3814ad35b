// SPDX-License-Identifier: Apache-2.0
#include "gates/audit/recipes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <set>
#include <utility>

#include "gates/audit/findings.h"

namespace plangate::gates::audit {
namespace {

constexpr double kLargestRecipe = 2e8;  // At a budget of 1, but for a model's own shapes.
constexpr double kSmallRecipe = 1e6;
constexpr std::size_t kStableRows = 64;

void add_stability(Book& book) {
  const auto add = [&](std::string_view family, std::size_t rows, std::size_t threads) {
    book.add(family, 0, [spec = book.spec, seed = book.extent.seed, rows, threads](Rng& /*own*/) {
      Rng rng(seed);
      Question question =
          last_rows(spec.op, chapter_of(spec.op).ordinary(spec, kStableRows, rng), rows);
      question.threads = threads;
      return question;
    });
  };
  add(families::kFirstRun, kStableRows, 0);
  for (const std::size_t rows : {1, 2, 3, 4, 8, 17, 32, 33}) {
    add(families::kChanged[1], rows, 0);
    add(families::kChanged[0], kStableRows, 0);
  }
  for (const std::size_t threads : {1, 2, 3, 7}) {
    if (book.extent.sets_threads) add(families::kChanged[2], kStableRows, threads);
  }
}

// The budget's share of each family, and at least its cheapest. Small cases come first.
std::vector<Recipe> chosen_by_budget(const std::vector<Recipe>& all, double budget, Rng& rng) {
  std::map<std::string, std::vector<Recipe>> by_family;
  for (const Recipe& each : all) by_family[each.family].push_back(each);
  std::vector<Recipe> chosen;
  for (auto& [name, own] : by_family) {
    const auto wanted =
        static_cast<std::size_t>(std::ceil(static_cast<double>(own.size()) * budget));
    const double ceiling = std::max(kLargestRecipe * budget * budget,
                                    std::ranges::min(own, {}, &Recipe::products).products);
    std::erase_if(own, [&](const Recipe& each) { return budget < 1 && each.products > ceiling; });
    rng.shuffle(own);
    for (std::size_t i = 0; i < (budget < 1 ? std::min(wanted, own.size()) : wanted); ++i)
      chosen.push_back(own[i % own.size()]);
  }
  rng.shuffle(chosen);
  std::ranges::stable_partition(chosen,
                                [](const Recipe& each) { return each.products < kSmallRecipe; });
  return chosen;
}

template <class Draw>
void fill_drawn(Array& array, const Draw& draw) {
  const Number type = parse_enum<Number>(array.type).value();
  for (float& value : array.values) value = rounded_to(type, draw());
}

}  // namespace

ModelShapes ModelShapes::of(const std::string& name, const Plan& plan) {
  std::set<Shape> matrices;
  const auto add = [&](const Fusion& launch) {
    for (const std::string& tensor : launch.tensors) matrices.insert(plan.tensor(tensor).shape);
  };
  for (const LayerPlan& layer : plan.layers) std::ranges::for_each(layer.launches, add);
  add(plan.head);
  return {name, {matrices.begin(), matrices.end()}, plan.model};
}

void Book::add(std::string_view family, double products,
               const std::function<Question(Rng&)>& make) {
  recipes.push_back({std::string(family), products, make});
}

void Book::cover(const std::vector<Dimension>& dimensions,
                 const std::function<void(const Shape&)>& add_case) {
  const Covering covering(
      "", dimensions, [](const Point& /*point*/) { return 1.0; }, {1, 1}, rng);
  for (const Point& point : covering.points()) {
    Shape sizes(dimensions.size());
    for (std::size_t i = 0; i < sizes.size(); ++i) sizes[i] = point.draw(i, rng);
    add_case(sizes);
  }
}

const Chapter& chapter_of(Op op) {
  return *std::array{&kMatmulChapter, &kSoftmaxChapter, &kRmsNormChapter, &kAttentionChapter,
                     &kRopeChapter}
              .at(static_cast<std::size_t>(op));
}

Recipes recipes_for(const Spec& spec, Part part, const Extent& extent) {
  Book book(spec, part, extent);
  const Chapter& chapter = chapter_of(spec.op);
  std::array{chapter.probe, chapter.exact, chapter.accuracy, add_stability}.at(
      static_cast<std::size_t>(part))(book);
  const bool is_whole = part == Part::kProbe || part == Part::kStability;
  return {is_whole ? book.recipes : chosen_by_budget(book.recipes, extent.budget, book.rng),
          collect(book.recipes, &Recipe::family)};
}

Question make_case(const Recipe& recipe, std::uint64_t seed, std::size_t place) {
  Rng rng(seed, place + enum_names(Part{}).size());
  Question question = recipe.make(rng);
  question.family = recipe.family;
  return question;
}

Question last_rows(Op op, Question question, std::size_t rows) {
  const std::size_t axis = batch_axis(op);
  for (Array& array : std::span(question.inputs).first(op == Op::kRope ? 2 : 1))
    array = array.slice(axis, array.shape[axis] - rows, rows);
  return question;
}

Dimension row_counts() {
  return {"rows", {{1}, {2}, {3}, {4}, {5, 7}, {8}, {9, 15}, {16}, {17, 31}, {32}, {33, 65}}};
}

Dimension last_32(std::string name) {
  return {std::move(name), {{32}, {1}, {2, 7}, {8}, {9, 15}, {16}, {17, 30}, {31}}};
}

std::vector<std::size_t> edges_up_to(std::size_t most) {
  std::vector<std::size_t> sizes;
  for (std::size_t edge = 128; edge <= most; edge *= 2)
    sizes.insert(sizes.end(), {edge - 1, edge, edge + 1});
  return sizes;
}

void fill_normal(Array& array, double spread, Rng& rng, double centre) {
  fill_drawn(array, [&] {
    // The sum of four uniform numbers, which needs nothing of the platform's libm.
    const std::uint64_t bits = rng.next();
    const auto sum = static_cast<double>((bits & 0xffff) + (bits >> 16 & 0xffff) +
                                         (bits >> 32 & 0xffff) + (bits >> 48));
    return centre + (sum / 65535 - 2) * std::sqrt(3.0) * spread;
  });
}

void fill_uniform(Array& array, double low, double high, Rng& rng) {
  fill_drawn(array, [&] { return low + (high - low) * rng.unit(); });
}

float small_integer(int most, Rng& rng) {
  const std::uint64_t bits = rng.next();
  const auto magnitude = static_cast<int>(1 + ((bits >> 32) * most >> 32));
  return static_cast<float>(magnitude * (1 - 2 * static_cast<int>(bits & 1)));
}

}  // namespace plangate::gates::audit
