// SPDX-License-Identifier: Apache-2.0
// The functions of docs/numerics.md that only graphs use.
#pragma once

#include <functional>

#include "engine/graph/graph.h"

namespace plangate::oracle {

[[nodiscard]] float series_logarithm(float x);
[[nodiscard]] float series_tanh(float x);
[[nodiscard]] float series_power(float base, float exponent);
// One element of an integer op. `input` gives that element of each of the node's inputs.
[[nodiscard]] float integer_element(const graph::Node& node,
                                    const std::function<float(std::size_t)>& input);

}  // namespace plangate::oracle
