// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/torch/block.h"

#include <optional>
#include <tuple>

namespace plangate::experiments {

Tensor decode(const Rounded& rounded) {
  Tensor values = at::empty({of(rounded.rows()), of(rounded.cols)}, at::kFloat);
  rounded.decode(values.data_ptr<float>());
  return values;
}

Block::Block(const Candidate& candidate, std::size_t layer, Size length)
    : Layers(candidate.floats, at::kFloat), index_(layer), length_(length) {
  const ModelConfig& config = candidate.floats.config;
  std::map<std::tuple<Role, std::optional<std::size_t>, bool>, std::string> inputs;
  for (const TensorSpec& spec : tensors_of_layer(config, layer)) {
    const SourceTensor tensor = candidate.decoded(spec.name);
    weights[spec.name] = oracle::read_rows(tensor, 0, of(tensor.rows()));
    if (takes_scheme(spec)) matrices.push_back(spec.name);
    if (spec.use == Use::kParameter) continue;
    first_reader_[spec.name] =
        inputs
            .try_emplace({spec.role, spec.expert, config.hadamard.folded.contains(spec.name)},
                         spec.name)
            .first->second;
  }
}

Tensor Block::run(const Tensor& x, Size batch) {
  std::vector<Tensor> parts;
  for (const Tensor& part : x.split(batch))
    parts.push_back(layer(index_, part.flatten(0, 1), std::vector<Size>(part.size(0), length_))
                        .view(part.sizes()));
  return at::cat(parts);
}

Tensor Block::observe(const Tensor& x, Size batch, bool hessians) {
  for (const auto& [matrix, first] : first_reader_) {
    const Size cols = weights.at(matrix).size(1);
    if (matrix == first)
      statistics_[first] = {hessians ? at::zeros({cols, cols}, at::kFloat) : Tensor(),
                            at::zeros({cols}, at::kFloat), at::zeros({cols}, at::kFloat)};
  }
  observing_ = true;
  Tensor y = run(x, batch);
  observing_ = false;
  return y;
}

void Block::fold(const FoldSite& site, const Tensor& scales) {
  changes.fold(site, floats_in(scales));
  weights.at(site.producer).div_(site.from_matrix ? scales.unsqueeze(1) : scales);
  if (!site.bias.empty()) weights.at(site.bias).div_(scales);
  const Tensor by_column = scales.index_select(0, at::tensor(site.channel_of));
  for (const std::string& consumer : site.consumers) {
    weights.at(consumer).mul_(by_column);
    const auto own = statistics_.find(consumer);
    if (own == statistics_.end()) continue;
    own->second.magnitude /= by_column;
    own->second.largest /= by_column;
    if (own->second.hessian.defined()) own->second.hessian /= at::outer(by_column, by_column);
  }
}

Tensor Block::product(const Tensor& x, std::string_view weight) const {
  if (const auto found = statistics_.find(weight); observing_ && found != statistics_.end()) {
    InputStatistics& seen = found->second;
    const Tensor sizes = x.abs();
    seen.magnitude += sizes.sum(0);
    seen.largest = at::maximum(seen.largest, sizes.amax(0));
    if (seen.hessian.defined()) seen.hessian.addmm_(x.t(), x);
  }
  return x.mm(weights.find(weight)->second.t());
}

Tensor Block::whole(std::string_view weight) const {
  const auto found = weights.find(weight);
  return found != weights.end() ? found->second : Layers::whole(weight);
}

}  // namespace plangate::experiments
