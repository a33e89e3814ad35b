// SPDX-License-Identifier: Apache-2.0
// Choosing experts, and summing what they give.
#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/host/row_math.h"

namespace plangate {
namespace {

// Gives the logit of the first choice. Overwrites `left`.
inline float choose_experts(const float* logits, const Routing& rule, float* left,
                            std::uint32_t* chosen) {
  __builtin_memcpy(left, logits, rule.experts * sizeof(float));
  float top = 0;
  for (std::size_t count = 0; count < rule.active; ++count) {
    std::uint32_t best = argmax(left, rule.experts);
    // With nothing above minus infinity left, argmax gives 0, which may be taken.
    std::size_t place = 0;
    for (; place < count && chosen[place] <= best; ++place) best += chosen[place] == best ? 1 : 0;
    __builtin_memmove(chosen + place + 1, chosen + place, (count - place) * sizeof best);
    chosen[place] = best;
    left[best] = -kInfinity;
    if (count == 0) top = logits[best];
  }
  return top;
}

inline void route(const float* logits, const Routing& rule, float* scratch, std::uint32_t* chosen,
                  float* weights) {
  const float top = choose_experts(logits, rule, scratch, chosen);
  across(rule.experts, [=](std::size_t i, auto lanes) {
    put(scratch + i, exponential(get(logits + i, lanes) - top), lanes);
  });
  for (std::size_t i = 0; i < rule.active; ++i) weights[i] = scratch[chosen[i]];
  const float* terms = rule.normalise ? weights : scratch;
  const float total =
      lane_sum(rule.normalise ? rule.active : rule.experts,
               [=](Floats sum, std::size_t i, auto lanes) { return sum + get(terms + i, lanes); });
  for (std::size_t i = 0; i < rule.active; ++i) weights[i] /= total;
}

inline void accumulate(float weight, const float* x, float* sum, std::size_t n) {
  across(n, [=](std::size_t i, auto lanes) {
    put(sum + i, fused(splat(weight), get(x + i, lanes), get(sum + i, lanes)), lanes);
  });
}

}  // namespace
}  // namespace plangate
