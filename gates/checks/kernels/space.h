// SPDX-License-Identifier: Apache-2.0
// The dimensions of one op: its shape, its values, and every freedom that the ABI gives a caller.
#pragma once

#include <cstddef>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gates/checks/kernels/covering.h"
#include "gates/checks/kernels/families.h"

namespace plangate::gates {

// A level for each value from `first` to `last`.
[[nodiscard]] std::vector<Level> levels_from(std::size_t first, std::size_t last);
// Without those past `limit`. The first, or a costly one, is cut down to it instead.
[[nodiscard]] std::vector<Level> up_to(std::size_t limit, std::vector<Level> levels);

template <class Enum>
Level level_for(Enum value, Level::Trait trait = Level::kPlain) {
  const auto index = static_cast<std::size_t>(value);
  return {index, index, trait, std::string(name_of(value))};
}

// Numbered from 0.
[[nodiscard]] std::vector<Level> named_levels(std::initializer_list<const char*> names);

// A subclass adds its op's dimensions to those that all ops have: labels, where the arrays lie, and
// what else is in the submission.
class Space {
 public:
  Space(const Space&) = delete;
  Space& operator=(const Space&) = delete;
  virtual ~Space() = default;

  // Adds the cases that cover it to the deck, which then shares it.
  static void deal(const std::shared_ptr<Space>& space, Deck& deck, std::string name,
                   Covering::Limits limits);

 protected:
  using Id = std::size_t;
  enum class Detail { kFull, kComponentOnly };

  explicit Space(const Deck& deck, Detail detail = Detail::kFull);

  Id add(std::string name, std::vector<Level> levels, Dimension::Risk risk = Dimension::kUsual);
  Id add_rows();
  // The dimensions of how an op's weights are loaded, and of where they lie.
  void add_weights(std::size_t alignment);
  [[nodiscard]] bool weights_fit(const Point& point, std::size_t bytes) const;
  // Moves the launch's weights to where the point has them.
  void place_weights(const Point& point, Launch& launch, Rng& rng) const;

  const pg_caps caps_;
  const bool bit_exact_;

 private:
  [[nodiscard]] virtual std::optional<double> cost(const Point& point) const = 0;
  [[nodiscard]] virtual Launch make(const Point& point, Rng& rng) const = 0;

  [[nodiscard]] std::optional<double> whole_cost(const Point& point) const;
  [[nodiscard]] std::vector<Launch> make_submission(const Point& point, Rng& rng) const;

  std::vector<Dimension> dimensions_;
  std::vector<Format> formats_;
  bool full_;
  Id component_;
  Id role_ = 0;
  Id layer_ = 0;
  Id arrays_ = 0;
  Id company_ = 0;
  Id loading_ = 0;
  Id weights_at_ = 0;
  std::size_t alignment_ = 0;
};

void add_product_spaces(Deck& deck);
void add_step_spaces(Deck& deck);

}  // namespace plangate::gates
