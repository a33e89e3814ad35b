// SPDX-License-Identifier: Apache-2.0
#include "gates/checks/kernels/space.h"

#include <algorithm>
#include <array>
#include <utility>

#include "engine/target/guarded.h"

namespace plangate::gates {
namespace {

enum ArraysAt { kAmidGuardBytes, kEndAtGuardPage, kStartAtGuardPage, kOfNoLayer };
enum Company { kAlone, kFirst, kLast, kBetween };
enum WeightsAt { kNearBase, kAtBase, kBeforeGuardPage, kAcross2GiB, kPast4GiB };

// Layers come in fours, since their remainder chooses the arrays' placement.
constexpr std::size_t kLayerRun = 4;

int layer_for(ArraysAt arrays, std::size_t run, Rng& rng) {
  if (arrays == kOfNoLayer) return kNoLayer;
  const int within = arrays == kAmidGuardBytes     ? 0
                     : arrays == kStartAtGuardPage ? 2
                                                   : rng.pick({1, 3});
  return static_cast<int>(run * kLayerRun) + within;
}
static_assert(placement_for(0) == Placement::kAmidGuardBytes &&
              placement_for(2) == Placement::kStartAtFence &&
              placement_for(3) == Placement::kEndAtFence &&
              placement_for(kNoLayer) == Placement::kEndAtFence);

}  // namespace

std::vector<Level> levels_from(std::size_t first, std::size_t last) {
  std::vector<Level> levels;
  for (std::size_t value = first; value <= last; ++value) levels.push_back({value});
  return levels;
}

std::vector<Level> up_to(std::size_t limit, std::vector<Level> levels) {
  const auto past =
      std::ranges::find_if(levels, [&](const Level& level) { return level.low > limit; });
  if (past != levels.end() && (past == levels.begin() || past->trait == Level::kCostly) &&
      std::ranges::none_of(levels.begin(), past,
                           [&](const Level& level) { return level.high >= limit; }))
    past->low = limit;
  std::erase_if(levels, [&](const Level& level) { return level.low > limit; });
  for (Level& level : levels) level.high = std::min(level.high, limit);
  return levels;
}

std::vector<Level> named_levels(std::initializer_list<const char*> names) {
  std::vector<Level> levels;
  for (const char* name : names)
    levels.push_back({levels.size(), levels.size(), Level::kPlain, name});
  return levels;
}

Space::Space(const Deck& deck, Detail detail)
    : caps_(deck.caps),
      bit_exact_(deck.exact_sums),
      formats_(deck.formats()),
      full_(detail == Detail::kFull),
      component_(add("component", {level_for(Component::kDecode), level_for(Component::kPrefill)},
                     Dimension::kRisky)) {
  if (!full_) return;
  std::vector<Level> roles;
  for (const Role role : all_of_enum<Role>()) {
    if (role != Role::kLocalAttn) roles.push_back(level_for(role));
  }
  role_ = add("role", roles);
  layer_ = add("layer", {{0, 0, Level::kPlain, "0-3"},
                         {1, 7, Level::kPlain, "4-31"},
                         {8, 15, Level::kPlain, "32-63"},
                         {16, 63, Level::kPlain, "64-255"},
                         {64, kMaxLayers / kLayerRun - 1, Level::kPlain, "256-1023"}});
  arrays_ = add("arrays",
                named_levels({"amid guard bytes", "before a guard page", "after a guard page",
                              "before a guard page, in no layer"}),
                Dimension::kRisky);
  company_ = add("place in the submission", named_levels({"alone", "first", "last", "between"}));
}

Space::Id Space::add(std::string name, std::vector<Level> levels, Dimension::Risk risk) {
  dimensions_.push_back({std::move(name), std::move(levels), risk});
  return dimensions_.size() - 1;
}

Space::Id Space::add_rows() {
  std::vector<Level> levels = levels_from(1, kMaxDecodeRows + 1);
  levels.insert(
      levels.end(),
      {{18, 23}, {24}, {25, 31}, {32}, {33}, {34, 63}, {64}, {65, 127}, {128}, {129, 260}});
  return add("rows", up_to(caps_.max_rows, levels), Dimension::kRisky);
}

void Space::add_weights(std::size_t alignment) {
  alignment_ = alignment;
  loading_ = add("loading",
                 {level_for(Loading::kPlainly), level_for(Loading::kAmongOthers),
                  level_for(Loading::kTwice), level_for(Loading::kAmongHundreds, Level::kCostly)});
  weights_at_ = add("weights", named_levels({"near the base", "at the base", "before a guard page",
                                             "across 2 GiB", "past 4 GiB"}));
}

bool Space::weights_fit(const Point& point, std::size_t bytes) const {
  if (point.as<Loading>(loading_) == Loading::kPlainly)
    return bytes <= caps_.max_resident_bytes / 2;
  return point.most(weights_at_) != kBeforeGuardPage && bytes <= kLoadingRoom &&
         3 * kLoadingRoom <= caps_.max_resident_bytes;
}

void Space::place_weights(const Point& point, Launch& launch, Rng& rng) const {
  launch.loading = point.as<Loading>(loading_);
  const std::vector<SharedTensor> given = launch.weights;
  for (std::size_t i = 0; i < given.size(); ++i) {
    const Layout& layout = given[i]->view.layout;
    const std::size_t near = alignment_ * (1 + rng.below(40));
    // In one block, the first tensor's offset carries the rest along.
    const std::array<std::size_t, 5> offsets{near, 0, CaseTensor::fenced_offset(layout),
                                             i == 0 ? 2 * kGiB - alignment_ : near,
                                             i == 0 ? 4 * kGiB + near : near};
    const std::size_t first_use = std::ranges::find(given, given[i]) - given.begin();
    launch.weights[i] = first_use < i ? launch.weights[first_use]
                                      : CaseTensor::owning(layout, given[i]->storage,
                                                           offsets.at(point.most(weights_at_)));
  }
}

std::optional<double> Space::whole_cost(const Point& point) const {
  if (full_ && point.most(arrays_) == kOfNoLayer && point.most(layer_) != 0) return std::nullopt;
  if (full_ && point.most(company_) != kAlone && !has_room_for_small(caps_)) return std::nullopt;
  return cost(point);
}

std::vector<Launch> Space::make_submission(const Point& point, Rng& rng) const {
  Launch launch = make(point, rng);
  launch.op.component = point.most(component_);
  if (!full_) return {std::move(launch)};
  launch.op.role = name_of(point.as<Role>(role_)).data();
  launch.op.layer = layer_for(point.as<ArraysAt>(arrays_), point.draw(layer_, rng), rng);
  std::vector<Launch> list;
  const auto add_companion = [&] {
    const std::vector<OpKind> kinds = served_ops(caps_);
    list.push_back(make_small(kinds[rng.below(kinds.size())], caps_,
                              formats_[rng.below(formats_.size())], rng));
    list.back().chain = kFirstSpareChain + list.size();
  };
  const auto company = point.as<Company>(company_);
  if (company == kLast || company == kBetween) add_companion();
  list.push_back(std::move(launch));
  if (company == kFirst || company == kBetween) add_companion();
  return list;
}

void Space::deal(const std::shared_ptr<Space>& space, Deck& deck, std::string name,
                 Covering::Limits limits) {
  const std::string family = name + ": pairs of dimensions";
  const auto covering = std::make_shared<Covering>(
      std::move(name), space->dimensions_,
      [&](const Point& point) { return space->whole_cost(point); }, limits, deck.rng);
  deck.coverings.push_back(covering);
  for (const Point& point : covering->points()) {
    deck.cases.push_back({.family = family,
                          .products = space->cost(point).value_or(0),
                          .make =
                              [space, &point](Rng& rng, const Launch* /*previous*/) {
                                return space->make_submission(point, rng);
                              },
                          .ran = [covering, &point] { covering->credit(point); }});
  }
}

}  // namespace plangate::gates
