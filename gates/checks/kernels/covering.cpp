// SPDX-License-Identifier: Apache-2.0
#include "gates/checks/kernels/covering.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace plangate::gates {
namespace {

std::uint64_t bit_of(std::size_t dimension) { return std::uint64_t{1} << dimension; }

std::vector<std::size_t> shuffled_indices(std::size_t count, Rng& rng) {
  std::vector<std::size_t> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  rng.shuffle(indices);
  return indices;
}

std::string level_name(const Level& level) {
  return !level.name.empty()       ? level.name
         : level.low == level.high ? std::to_string(level.low)
                                   : fmt::format("{}-{}", level.low, level.high);
}

}  // namespace

Covering::Covering(std::string name, std::vector<Dimension> dimensions, const Cost& cost,
                   Limits limits, Rng& rng)
    : name_(std::move(name)), dimensions_(std::move(dimensions)) {
  for (std::size_t a = 0; a < dimensions_.size(); ++a) {
    for (std::size_t b = 0; b < a; ++b) {
      add_group({b, a}, cost, limits);
      for (std::size_t c = 0; c < b; ++c) {
        const auto all = {&dimensions_[a], &dimensions_[b], &dimensions_[c]};
        if (std::ranges::count(all, Dimension::kRisky, &Dimension::risk) == 3 &&
            std::ranges::count(all, true, &Dimension::is_wide) <= 1)
          add_group({c, b, a}, cost, limits);
      }
    }
  }
  // The largest groups set the least number of cases, and the rest mostly fit into theirs.
  std::stable_sort(groups_.begin(), groups_.end(), [](const Group& a, const Group& b) {
    return a.states.size() > b.states.size();
  });
  for (const Group& group : groups_) {
    for (const std::size_t index : shuffled_indices(group.states.size(), rng)) {
      if (group.states[index] != kWanted) continue;
      Point point = point_at(group, index);
      complete(point, group.mask, cost, std::max(limits.usual, 1.25 * cost(point).value_or(0)),
               rng);
      mark(point, kDealt);
      points_.push_back(std::move(point));
    }
  }
}

void Covering::add_group(std::vector<std::size_t> dimensions, const Cost& cost, Limits limits) {
  Group group{std::move(dimensions)};
  std::size_t count = 1;
  for (const std::size_t each : group.dimensions) {
    group.mask |= bit_of(each);
    count *= dimensions_[each].levels.size();
  }
  for (std::size_t index = 0; index < count; ++index) {
    const Point point = point_at(group, index);
    const std::size_t costly = std::ranges::count_if(group.dimensions, [&](std::size_t each) {
      return point.levels_[each]->trait == Level::kCostly;
    });
    const bool narrow_partner = std::ranges::any_of(group.dimensions, [&](std::size_t each) {
      return point.levels_[each]->trait != Level::kCostly && !dimensions_[each].is_wide() &&
             dimensions_[each].risk == Dimension::kRisky;
    });
    const std::optional<double> price = cost(point);
    const bool affordable =
        price <= limits.most && (costly == 0 || (group.dimensions.size() == 2 && narrow_partner));
    group.states.push_back(!price ? kImpossible : affordable ? kWanted : kTooCostly);
  }
  groups_.push_back(std::move(group));
}

Point Covering::point_at(const Group& group, std::size_t index) const {
  Point point;
  point.levels_.reserve(dimensions_.size());
  for (const Dimension& each : dimensions_) point.levels_.push_back(each.levels.data());
  for (auto each = group.dimensions.rbegin(); each != group.dimensions.rend(); ++each) {
    point.levels_[*each] += index % dimensions_[*each].levels.size();
    index /= dimensions_[*each].levels.size();
  }
  return point;
}

std::size_t Covering::index_of(const Group& group, const Point& point) const {
  std::size_t index = 0;
  for (const std::size_t each : group.dimensions) {
    const std::vector<Level>& levels = dimensions_[each].levels;
    index = index * levels.size() + (point.levels_[each] - levels.data());
  }
  return index;
}

std::uint64_t Covering::masking(const Point& point) const {
  std::uint64_t mask = 0;
  for (std::size_t i = 0; i < dimensions_.size(); ++i)
    mask |= point.levels_[i]->trait == Level::kMasks ? bit_of(i) : 0;
  return mask;
}

// Gives each free dimension in turn the plain level that meets the most wanted combinations.
void Covering::complete(Point& point, std::uint64_t fixed, const Cost& cost, double limit,
                        Rng& rng) const {
  const std::uint64_t masks = masking(point);
  std::vector<const Group*> decided;
  for (const std::size_t dimension : shuffled_indices(dimensions_.size(), rng)) {
    if ((fixed & bit_of(dimension)) != 0) continue;
    fixed |= bit_of(dimension);
    decided.clear();
    for (const Group& group : groups_) {
      if ((group.mask & bit_of(dimension)) != 0 && (group.mask & ~fixed) == 0 &&
          (masks & ~group.mask) == 0)
        decided.push_back(&group);
    }
    const std::vector<Level>& levels = dimensions_[dimension].levels;
    const Level* best = levels.data();
    std::ptrdiff_t best_gain = -1;
    for (const std::size_t index : shuffled_indices(levels.size(), rng)) {
      if (levels[index].trait != Level::kPlain) continue;
      point.levels_[dimension] = &levels[index];
      const std::ptrdiff_t gain = std::ranges::count_if(decided, [&](const Group* group) {
        return group->states[index_of(*group, point)] == kWanted;
      });
      if (gain <= best_gain || cost(point).value_or(2 * limit) > limit) continue;
      best = &levels[index];
      best_gain = gain;
    }
    point.levels_[dimension] = best;
  }
}

void Covering::mark(const Point& point, State state) {
  const std::uint64_t masks = masking(point);
  for (Group& group : groups_) {
    State& own = group.states[index_of(group, point)];
    if ((masks & ~group.mask) == 0 && own >= kWanted) own = std::max(own, state);
  }
}

Covering::Tally Covering::tally(std::size_t size) const {
  Tally tally;
  for (const Group& group : groups_) {
    if (group.dimensions.size() != size) continue;
    for (const State state : group.states) {
      tally.covered += state == kCovered ? 1 : 0;
      tally.planned += state >= kWanted ? 1 : 0;
      tally.too_costly += state == kTooCostly ? 1 : 0;
    }
  }
  return tally;
}

std::vector<std::string> Covering::lines() const {
  const auto listed = collect(dimensions_, [](const Dimension& each) {
    return fmt::format("{}{} ({})", each.name, each.risk == Dimension::kRisky ? "*" : "",
                       each.levels.size());
  });
  const Tally pairs = tally(2);
  const Tally triples = tally(3);
  return {
      fmt::format("{}: {} of {} pairs and {} of {} triples ran; {} pairs and {} triples are too "
                  "costly to plan",
                  name_, pairs.covered, pairs.planned, triples.covered, triples.planned,
                  pairs.too_costly, triples.too_costly),
      fmt::format("{}, dimensions (levels), * if risky: {}", name_, join(listed))};
}

Json Covering::to_json() const {
  Json::Array dimensions;
  for (const Dimension& each : dimensions_) {
    const Json levels = Json::array(collect(each.levels, level_name));
    dimensions.push_back(Json::object(
        {{"name", each.name}, {"risky", each.risk == Dimension::kRisky}, {"levels", levels}}));
  }
  const auto counts = [](const Tally& of) {
    return Json::object(
        {{"covered", of.covered}, {"planned", of.planned}, {"too_costly", of.too_costly}});
  };
  return Json::object({{"name", name_},
                       {"pairs", counts(tally(2))},
                       {"triples", counts(tally(3))},
                       {"dimensions", dimensions}});
}

}  // namespace plangate::gates
