// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>
#include <vector>

#include "gates/checks/cost/sampler.h"

namespace plangate::gates {

// A sentence for each way in which the times go against the target's receipts or its basis. Times
// cannot prove a claim false, so each gives the innocent reading too, where there is one.
// `products_per_row` is what a token's matrices multiply.
[[nodiscard]] std::vector<std::string> contradictions(const CostSamples& samples,
                                                      double products_per_row);

}  // namespace plangate::gates
