// SPDX-License-Identifier: Apache-2.0
// Chooses cases by construction: every pair of levels of an op's dimensions meets in some case.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/json.h"
#include "engine/base/rng.h"

namespace plangate::gates {

// A range of values that a kernel is likely to treat alike.
struct Level {
  enum Trait {
    kPlain,
    kMasks,  // It can hide other faults, as zeros do, so its cases count only for its own pairs.
    kCostly  // It is paired only with the narrow risky dimensions.
  };

  std::size_t low = 0;
  std::size_t high = low;
  Trait trait = kPlain;
  std::string name;  // The range, if empty.
};

// The first level must be the cheapest, and possible with any level of another dimension.
struct Dimension {
  // Any three risky dimensions meet in all their levels too, if no more than one is wide.
  enum Risk { kUsual, kRisky };
  static constexpr std::size_t kMostNarrowLevels = 8;

  [[nodiscard]] bool is_wide() const { return levels.size() > kMostNarrowLevels; }

  std::string name;
  std::vector<Level> levels;
  Risk risk = kUsual;
};

// A level of each dimension, by the dimension's index.
class Point {
 public:
  [[nodiscard]] std::size_t most(std::size_t dimension) const { return levels_[dimension]->high; }
  [[nodiscard]] std::size_t draw(std::size_t dimension, Rng& rng) const {
    const Level& level = *levels_[dimension];
    return level.low + rng.below(level.high - level.low + 1);
  }
  template <class Enum>
  [[nodiscard]] Enum as(std::size_t dimension) const {
    return static_cast<Enum>(most(dimension));
  }

 private:
  friend class Covering;
  std::vector<const Level*> levels_;
};

class Covering {
 public:
  // Roughly the products of a case, or nothing if no such case exists.
  using Cost = std::function<std::optional<double>(const Point&)>;
  struct Limits {
    double usual;  // A case costs more only if the levels that it is for require that.
    double most;   // Combinations that cost more are left out, and counted.
  };
  struct Tally {
    std::size_t covered = 0;
    std::size_t planned = 0;
    std::size_t too_costly = 0;
  };

  Covering(std::string name, std::vector<Dimension> dimensions, const Cost& cost, Limits limits,
           Rng& rng);
  Covering(const Covering&) = delete;
  Covering& operator=(const Covering&) = delete;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::vector<Point>& points() const { return points_; }

  // Notes that the point's case ran. Only that counts as coverage.
  void credit(const Point& point) { mark(point, kCovered); }
  // Of pairs, or of triples.
  [[nodiscard]] Tally tally(std::size_t size) const;
  [[nodiscard]] std::vector<std::string> lines() const;
  [[nodiscard]] Json to_json() const;

 private:
  enum State : std::uint8_t { kImpossible, kTooCostly, kWanted, kDealt, kCovered };
  // Two or three dimensions, with a state for each combination of their levels.
  struct Group {
    std::vector<std::size_t> dimensions;
    std::uint64_t mask = 0;
    std::vector<State> states;
  };

  void add_group(std::vector<std::size_t> dimensions, const Cost& cost, Limits limits);
  [[nodiscard]] Point point_at(const Group& group, std::size_t index) const;
  [[nodiscard]] std::size_t index_of(const Group& group, const Point& point) const;
  // The dimensions in which the point has a level that masks.
  [[nodiscard]] std::uint64_t masking(const Point& point) const;
  void complete(Point& point, std::uint64_t fixed, const Cost& cost, double limit, Rng& rng) const;
  void mark(const Point& point, State state);

  std::string name_;
  std::vector<Dimension> dimensions_;
  std::vector<Group> groups_;
  std::vector<Point> points_;
};

}  // namespace plangate::gates
