// SPDX-License-Identifier: Apache-2.0
#include "engine/import/rope.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <tuple>

#include "engine/base/portable_math.h"
#include "engine/base/refusal.h"

namespace plangate {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// From 0 for a frequency that is kept, to 1 for one that is divided by the factor.
double slowing(const RopeSettings& s, double frequency, double pair, double dims) {
  if (s.scaling == RopeScaling::kLlama3) {
    const double turns = s.original_context * frequency / kTurn;
    return 1 - std::clamp((turns - s.low_frequency_factor) /
                              (s.high_frequency_factor - s.low_frequency_factor),
                          0.0, 1.0);
  }
  if (s.scaling == RopeScaling::kYarn) {
    const auto pair_turning = [&](double turns) {
      return dims * portable_log(s.original_context / (turns * kTurn)) /
             (2 * portable_log(s.theta));
    };
    const double low = std::max(
        s.whole_ramp_ends ? std::floor(pair_turning(s.beta_fast)) : pair_turning(s.beta_fast), 0.0);
    const double high = std::min(
        s.whole_ramp_ends ? std::ceil(pair_turning(s.beta_slow)) : pair_turning(s.beta_slow),
        dims - 1);
    return std::clamp((pair - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
  }
  return s.scaling == RopeScaling::kDefault ? 0 : 1;
}

}  // namespace

Json to_json(const RopeSettings& s) {
  Json json = Json::object({{"theta", s.theta},
                            {"scaling", s.scaling},
                            {"factor", s.factor},
                            {"original_context", s.original_context},
                            {"low_frequency_factor", s.low_frequency_factor},
                            {"high_frequency_factor", s.high_frequency_factor},
                            {"beta_fast", s.beta_fast},
                            {"beta_slow", s.beta_slow},
                            {"whole_ramp_ends", s.whole_ramp_ends}});
  if (s.scaling != RopeScaling::kLongRope) return json;
  json["short_divisors"] = Json::array(s.short_divisors);
  json["long_divisors"] = Json::array(s.long_divisors);
  json["longest_context"] = s.longest_context;
  return json;
}

RopeSettings rope_settings_from(const Field& field) {
  return {field.at("theta").number(),
          field.at("scaling").choice<RopeScaling>(),
          field.at("factor").number(),
          field.at("original_context").number(),
          field.at("low_frequency_factor").number(),
          field.at("high_frequency_factor").number(),
          field.at("beta_fast").number(),
          field.at("beta_slow").number(),
          field.at("whole_ramp_ends").boolean(),
          collect(field.items_in("short_divisors"), &Field::number),
          collect(field.items_in("long_divisors"), &Field::number),
          field.size_or("longest_context", 0)};
}

RopeScaling rope_scaling_named(std::string_view name, std::string_view origin) {
  // For text, the three position axes of mrope are equal.
  if (name == "none" || name == "mrope") return RopeScaling::kDefault;
  if (const auto scaling = parse_enum<RopeScaling>(name)) return *scaling;
  refuse(Reason::kFeatureUnsupported,
         fmt::format("{}: rope_type is \"{}\"; the supported types are {}", origin, name,
                     join(enum_names(RopeScaling{}))),
         "use a model with one of those");
}

std::vector<float> rope_frequencies(const RopeSettings& s, std::size_t rotary_dims,
                                    std::string_view origin, std::size_t context) {
  const std::array<std::tuple<std::string_view, double, double>, 6> lower_bounds{
      {{"theta", s.theta, 1},
       {"factor", s.factor, 1e-3},
       {"original context", s.original_context, 0},
       {"beta_fast", s.beta_fast, 0},
       {"beta_slow", s.beta_slow, 0},
       {"high_freq_factor", s.high_frequency_factor, s.low_frequency_factor}}};
  for (const auto& [name, value, bound] : lower_bounds) {
    if (std::isfinite(value) && value > bound) continue;
    refuse(Reason::kConfigInvalid,
           fmt::format("{}: the rope's {} is {}, and must be above {}", origin, name, value, bound),
           "mend the model's settings");
  }
  const bool divides = s.scaling == RopeScaling::kLongRope;
  for (const std::vector<double>* list : {&s.short_divisors, &s.long_divisors}) {
    if (divides && (list->size() != rotary_dims / 2 ||
                    !std::ranges::all_of(
                        *list, [](double value) { return value > 1e-3 && std::isfinite(value); })))
      refuse(
          Reason::kConfigInvalid,
          fmt::format("{}: LongRoPE's {}_factor must be {} positive numbers, and it has {}", origin,
                      list == &s.short_divisors ? "short" : "long", rotary_dims / 2, list->size()),
          "mend the model's settings");
  }
  const std::vector<double>& divisors =
      static_cast<double>(context) > s.original_context ? s.long_divisors : s.short_divisors;
  const auto dims = static_cast<double>(rotary_dims);
  std::vector<float> frequencies;
  for (std::size_t i = 0; i < rotary_dims / 2; ++i) {
    const auto pair = static_cast<double>(i);
    const double plain = portable_exp(-2 * pair / dims * portable_log(s.theta));
    const double share = slowing(s, plain, pair, dims);
    frequencies.push_back(static_cast<float>(plain * (1 - share + share / s.factor)));
    if (divides) frequencies.back() /= static_cast<float>(divisors[i]);
  }
  return frequencies;
}

std::size_t scaled_context(const RopeSettings& s, std::size_t stated, std::size_t most) {
  if (s.scaling == RopeScaling::kLongRope && s.original_context >= 1 &&
      s.original_context < static_cast<double>(stated))
    return static_cast<std::size_t>(s.original_context);
  const double reach = std::min(s.original_context * s.factor, static_cast<double>(most));
  return s.scaling == RopeScaling::kYarn && reach > static_cast<double>(stated)
             ? static_cast<std::size_t>(reach)
             : stated;
}

double yarn_gain(double factor, double strength) {
  return factor > 1 && std::isfinite(factor) ? 0.1 * strength * portable_log(factor) + 1 : 1;
}

}  // namespace plangate
