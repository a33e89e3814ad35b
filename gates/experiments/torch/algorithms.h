// SPDX-License-Identifier: Apache-2.0
// The algorithms, each for one block. docs/experiments.md names their papers.
#pragma once

#include "gates/experiments/torch/block.h"

namespace plangate::experiments {

[[nodiscard]] Rounded round_to_nearest(const Grid& grid, const Tensor& weights);

// Rounds a column at a time, and moves the later ones to make up for its error on the inputs that
// the Hessian sums. The scales are chosen first, from the weights as given.
[[nodiscard]] Rounded gptq(const Grid& grid, const Tensor& weights, const Tensor& hessian,
                           const Tuning& tuning);

// These need the block's statistics, and AWQ's its Hessians.
[[nodiscard]] Tensor smoothing_scales(Block& block, const FoldSite& site, double alpha);
[[nodiscard]] Tensor awq_scales(Block& block, const FoldSite& site, const Grid& grid);
// Round to nearest, with each group's range cut to what gives its outputs the least error.
[[nodiscard]] Rounded round_clipped(const Grid& grid, const Tensor& weights, const Tensor& hessian);

// Tunes rounding and ranges so that the block turns `inputs` into `targets`, and keeps the best
// result seen. Fills in the block's changes.
void auto_round(Block& block, const Grid& grid, const Tensor& inputs, const Tensor& targets,
                const Tuning& tuning);

}  // namespace plangate::experiments
