// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/greedy.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <numeric>
#include <optional>
#include <span>

#include "engine/base/progress.h"
#include "engine/base/rng.h"
#include "gates/report/metrics.h"

namespace plangate::experiments {
namespace {

constexpr std::size_t kCurveSteps = 6;
constexpr std::size_t kRandomDraws = 3;

using Order = std::vector<std::size_t>;
using Widths = std::vector<bool>;

// Wider activations add no bytes, but double the layer's work.
std::size_t cost_of(const MixedLayer& layer) {
  return layer.wide_bytes > layer.narrow_bytes ? layer.wide_bytes - layer.narrow_bytes
                                               : layer.narrow_bytes;
}

Json figures_of(Json object, const Quality& quality) {
  put_figure(object, "kld", quality.kld);
  put_figure(object, "snr", quality.snr);
  return object;
}

class Search {
 public:
  Search(MixedModel& model, const Mixing& mixing)
      : model_(model), mixing_(mixing), count_(model.layers.size()), order_(count_) {}

  Mix run() {
    rank();
    Mix mix{{},
            Json::object({{"scheme", mixing_.scheme}, {"wide_scheme", widened(mixing_.scheme)}})};
    Json::Array curve;
    for (std::size_t step = 0; step <= kCurveSteps; ++step)
      curve.push_back(point(first(count_ * step / kCurveSteps)));
    mix.facts["curve"] = curve;
    if (mixing_.greedy) choose(mix);
    Json::Array layers;
    for (const std::size_t i : order_) {
      const MixedLayer& layer = model_.layers[i];
      layers.push_back(figures_of(Json::object({{"name", layer.name},
                                                {"widened", mix.widened.contains(layer.name)},
                                                {"bytes", layer.narrow_bytes},
                                                {"wide_bytes", layer.wide_bytes}}),
                                  layer.alone));
    }
    mix.facts["layers"] = layers;
    return mix;
  }

 private:
  // Any change rolls the activations' rounding again, so the least sensitive layer's figure is
  // taken as noise.
  void rank() {
    Progress progress("sensitivity");
    std::vector<double> harm;
    for (std::size_t i = 0; i < count_; ++i) {
      Widths wide(count_, true);
      wide[i] = false;
      const Quality quality = model_.layers[i].alone = model_.probe(wide);
      const double own =
          mixing_.min_snr && !mixing_.max_kld ? std::pow(10, -quality.snr / 10) : quality.kld;
      harm.push_back(std::isnan(own) ? std::numeric_limits<double>::max() : own);
      progress.update(i + 1, count_);
    }
    const double noise = harm.empty() ? 0 : std::ranges::min(harm);
    std::iota(order_.begin(), order_.end(), 0);
    std::ranges::stable_sort(order_, std::greater(), [&](std::size_t i) {
      return (harm[i] - noise) / static_cast<double>(cost_of(model_.layers[i]));
    });
  }

  void choose(Mix& mix) {
    std::optional<double> max_kld = mixing_.max_kld;
    if (!max_kld && !mixing_.min_snr && !mixing_.max_bytes)
      max_kld = (quality(first(0)).kld + quality(first(count_)).kld) / 2;
    const auto good_enough = [&](const Widths& wide) {
      return (!max_kld || quality(wide).kld <= *max_kld) &&
             (!mixing_.min_snr || quality(wide).snr >= *mixing_.min_snr);
    };
    // Bisection: `high` is good enough, unless nothing is.
    std::size_t high = count_;
    for (std::size_t low = 0; (max_kld || mixing_.min_snr) && low < high;) {
      const std::size_t middle = (low + high) / 2;
      if (good_enough(first(middle))) {
        high = middle;
      } else {
        low = middle + 1;
      }
    }
    const auto budget = static_cast<std::size_t>(
        mixing_.max_bytes.value_or(std::numeric_limits<std::int64_t>::max()));
    const Widths chosen = fill(std::span(order_).first(high),
                               [&](const Widths& wide) { return bytes(wide) <= budget; });
    mix.facts["goal"] =
        Json::object({{"max_kld", max_kld ? Json(*max_kld) : Json()},
                      {"min_snr", mixing_.min_snr ? Json(*mixing_.min_snr) : Json()},
                      {"max_bytes", mixing_.max_bytes ? Json(budget) : Json()}});
    mix.facts["met"] = good_enough(chosen) && bytes(chosen) <= budget;
    mix.facts["chosen"] = point(chosen);
    for (std::size_t i = 0; i < count_; ++i) {
      if (chosen[i]) mix.widened.insert(model_.layers[i].name);
    }

    Json::Array controls;
    for (std::size_t draw = 0; draw < kRandomDraws; ++draw) {
      Order shuffled = order_;
      Rng(draw).shuffle(shuffled);
      controls.push_back(
          point(fill(shuffled, [&](const Widths& wide) { return cost(wide) <= cost(chosen); })));
    }
    mix.facts["random"] = controls;
  }

  // Widens each layer in turn, unless the result would not fit.
  [[nodiscard]] Widths fill(std::span<const std::size_t> order,
                            const std::function<bool(const Widths&)>& fits) const {
    Widths wide(count_);
    for (const std::size_t i : order) {
      wide[i] = true;
      wide[i] = fits(wide);
    }
    return wide;
  }
  [[nodiscard]] Widths first(std::size_t count) const {
    Widths wide(count_);
    for (const std::size_t i : std::span(order_).first(count)) wide[i] = true;
    return wide;
  }
  [[nodiscard]] std::size_t bytes(const Widths& wide) const {
    std::size_t total = model_.other_bytes;
    for (std::size_t i = 0; i < count_; ++i)
      total += wide[i] ? model_.layers[i].wide_bytes : model_.layers[i].narrow_bytes;
    return total;
  }
  [[nodiscard]] std::size_t cost(const Widths& wide) const {
    std::size_t total = 0;
    for (std::size_t i = 0; i < count_; ++i) total += wide[i] ? cost_of(model_.layers[i]) : 0;
    return total;
  }
  Quality quality(const Widths& wide) {
    const auto found = checked_.find(wide);
    return found != checked_.end() ? found->second : checked_[wide] = model_.check(wide);
  }
  Json point(const Widths& wide) {
    return figures_of(Json::object({{"widened", std::count(wide.begin(), wide.end(), true)},
                                    {"bytes", bytes(wide)}}),
                      quality(wide));
  }

  MixedModel& model_;
  const Mixing& mixing_;
  std::size_t count_;
  Order order_;  // The layers, with the most to gain for their cost first.
  std::map<Widths, Quality> checked_;
};

}  // namespace

Mix choose_mix(MixedModel& model, const Mixing& mixing) { return Search(model, mixing).run(); }

}  // namespace plangate::experiments
