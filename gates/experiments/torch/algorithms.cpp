// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/torch/algorithms.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/rng.h"

namespace plangate::experiments {
namespace {

constexpr Size kGptqBlock = 128;
constexpr int kAwqRatios = 20;
constexpr int kClips = 10;
constexpr Size kJudgedSequences = 8;
constexpr Size kJudgings = 4;

// The greatest of the columns of each channel.
Tensor by_channel(const FoldSite& site, const Tensor& by_column) {
  Tensor result = at::zeros({of(site.channels)}, at::kFloat);
  const std::span<float> channels = floats_in(result);
  const Tensor columns = by_column.contiguous();
  for (std::size_t col = 0; const float value : floats_in(columns)) {
    float& own = channels[site.channel_of[col++]];
    own = std::max(own, value);
  }
  return result;
}

// Keeps a channel that was silent in calibration from getting an extreme scale.
Tensor floored(const Tensor& sizes) {
  return sizes.clamp_min(1e-5 * sizes.max().item<double>() + 1e-30);
}

Tensor centred(const Tensor& scales) { return scales / scales.log().mean().exp(); }

// The squared size of the outputs of `weights`, on the inputs that the Hessian sums.
double energy(const Tensor& weights, const Tensor& hessian) {
  return (weights.mm(hessian) * weights).sum().item<double>();
}

}  // namespace

Rounded round_to_nearest(const Grid& grid, const Tensor& weights) {
  return grid.round(floats_in(weights), weights.size(1));
}

Rounded gptq(const Grid& grid, const Tensor& weights, const Tensor& hessian, const Tuning& tuning) {
  Rounded result =
      tuning.clip ? round_clipped(grid, weights, hessian) : round_to_nearest(grid, weights);
  const Size rows = weights.size(0);
  const Size cols = weights.size(1);
  const double mean = hessian.diagonal().mean().item<double>();
  if (mean == 0) return result;

  const Tensor order = tuning.act_order ? std::get<1>(hessian.diagonal().sort(true, 0, true))
                                        : at::arange(cols, at::kLong);
  const Tensor damped =
      hessian.index_select(0, order).index_select(1, order).to(at::kDouble) / mean +
      tuning.damping * at::eye(cols, at::kDouble);
  const Tensor upper =
      at::linalg_cholesky(at::cholesky_inverse(at::linalg_cholesky(damped))).t().to(at::kFloat);
  const Tensor scales = at::from_blob(result.scales.data(), {rows, of(result.spans())}, at::kFloat)
                            .index_select(1, order.div(of(result.span), "floor"));
  const Tensor moved = weights.index_select(1, order);
  const Tensor codes = at::from_blob(result.codes.data(), {rows, cols}, at::kChar);
  for (Size first = 0; first < cols; first += kGptqBlock) {
    const Size end = std::min(first + kGptqBlock, cols);
    const Tensor errors = moved.slice(1, first, end).contiguous();
    const Tensor own_scales = scales.slice(1, first, end).contiguous();
    const Tensor own_upper = upper.slice(0, first, end).slice(1, first, end).contiguous();
    const Tensor own_codes = at::empty({rows, end - first}, at::kChar);
    grid.round_with_feedback(floats_in(errors), end - first, own_scales.data_ptr<float>(),
                             own_upper.data_ptr<float>(), own_codes.data_ptr<std::int8_t>());
    codes.index_copy_(1, order.slice(0, first, end), own_codes);
    if (end < cols) moved.slice(1, end).sub_(errors.mm(upper.slice(0, first, end).slice(1, end)));
  }
  return result;
}

Tensor smoothing_scales(Block& block, const FoldSite& site, double alpha) {
  Tensor weight_tops = at::zeros({of(site.channel_of.size())}, at::kFloat);
  for (const std::string& consumer : site.consumers)
    weight_tops = at::maximum(weight_tops, block.weights.at(consumer).abs().amax(0));
  const Tensor& input_tops = block.statistics(site.consumers.front()).largest;
  if (input_tops.max().item<float>() == 0) return at::ones({of(site.channels)}, at::kFloat);
  return centred(floored(by_channel(site, input_tops)).pow(alpha) /
                 floored(by_channel(site, weight_tops)).pow(1 - alpha));
}

// Each matrix's error counts against the size of its own output, or the queries' would drown the
// values'.
Tensor awq_scales(Block& block, const FoldSite& site, const Grid& grid) {
  std::vector<std::pair<std::string, double>> judged;
  for (const std::string& name : site.consumers) {
    const double size = energy(block.weights.at(name), block.statistics(name).hessian);
    if (size > 0 && std::ranges::count(block.matrices, name) != 0) judged.emplace_back(name, size);
  }
  const Tensor sizes =
      floored(by_channel(site, block.statistics(site.consumers.front()).magnitude));
  Tensor best = at::ones_like(sizes);
  double least = std::numeric_limits<double>::infinity();
  for (int step = 0; step < kAwqRatios; ++step) {
    const Tensor scales = centred(sizes.pow(static_cast<double>(step) / kAwqRatios));
    const Tensor by_column = scales.index_select(0, at::tensor(site.channel_of));
    double error = 0;
    for (const auto& [name, size] : judged) {
      const Tensor& weights = block.weights.at(name);
      error +=
          energy(decode(round_to_nearest(grid, weights * by_column)).div_(by_column).sub_(weights),
                 block.statistics(name).hessian) /
          size;
    }
    if (error >= least) continue;
    least = error;
    best = scales;
  }
  return best;
}

Rounded round_clipped(const Grid& grid, const Tensor& weights, const Tensor& hessian) {
  const Size cols = weights.size(1);
  const Size span = of(grid.span(cols));
  const Tensor best = at::ones({weights.size(0), (cols + span - 1) / span}, at::kFloat);
  Tensor least = at::full_like(best, INFINITY);
  for (int step = 0; step < kClips; ++step) {
    const Tensor shrink = at::full_like(best, 1 - 0.5 * step / kClips);
    const Tensor misses =
        decode(grid.round(floats_in(weights), cols, floats_in(shrink))).sub_(weights);
    std::vector<Tensor> errors;
    for (Size first = 0; first < cols; first += span) {
      const Tensor own = misses.slice(1, first, first + span);
      errors.push_back(
          (own.mm(hessian.slice(0, first, first + span).slice(1, first, first + span)) * own)
              .sum(1));
    }
    const Tensor error = at::stack(errors, 1);
    best.copy_(at::where(error < least, shrink, best));
    least = at::minimum(least, error);
  }
  return grid.round(floats_in(weights), cols, floats_in(best));
}

void auto_round(Block& block, const Grid& grid, const Tensor& inputs, const Tensor& targets,
                const Tuning& tuning) {
  std::vector<Tensor> originals;
  std::vector<SignDescent> parameters;
  for (const std::string& name : block.matrices) {
    const Tensor& original = originals.emplace_back(block.weights.at(name));
    parameters.emplace_back(grid, floats_in(original), original.size(1));
  }
  const auto loss_on = [&](const Tensor& picks, bool learning) {
    for (std::size_t i = 0; i < parameters.size(); ++i)
      block.weights.at(block.matrices[i]) =
          decode(parameters[i].rounded()).set_requires_grad(learning);
    return at::mse_loss(block.run(inputs.index_select(0, picks), tuning.batch),
                        targets.index_select(0, picks));
  };
  // One batch's loss says more of the batch than of the step, so steps are judged on fixed data.
  double least = std::numeric_limits<double>::infinity();
  const auto keep_if_best = [&] {
    const auto loss =
        loss_on(at::arange(std::min(kJudgedSequences, inputs.size(0)), at::kLong), false)
            .item<double>();
    if (!(loss < least) && !block.changes.rounded.empty()) return;
    least = loss;
    for (std::size_t i = 0; i < parameters.size(); ++i)
      block.changes.rounded[block.matrices[i]] = parameters[i].rounded();
  };

  keep_if_best();
  Rng rng(0);
  std::vector<Size> order(inputs.size(0));
  std::iota(order.begin(), order.end(), 0);
  const Size batch = std::min(tuning.batch, inputs.size(0));
  const Size batches = inputs.size(0) / batch;
  for (Size step = 0; step < tuning.steps; ++step) {
    if (step % batches == 0) rng.shuffle(order);
    loss_on(at::tensor(order).narrow(0, step % batches * batch, batch), true).backward();
    const auto rate =
        static_cast<float>(tuning.steps - step) / static_cast<float>(tuning.steps * tuning.steps);
    for (std::size_t i = 0; i < parameters.size(); ++i) {
      const Tensor& gradient = block.weights.at(block.matrices[i]).grad();
      if (gradient.defined()) parameters[i].step(gradient.contiguous().data_ptr<float>(), rate);
    }
    if ((step + 1) * kJudgings / tuning.steps != step * kJudgings / tuning.steps) keep_if_best();
  }
}

}  // namespace plangate::experiments
