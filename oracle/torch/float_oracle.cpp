// SPDX-License-Identifier: Apache-2.0
#include "oracle/torch/float_oracle.h"

#include <ATen/Parallel.h>

#include <cstddef>

#include "engine/base/progress.h"
#include "oracle/torch/layers.h"

namespace plangate::oracle {
namespace {

void append(std::vector<float>& to, const Tensor& values) {
  const Tensor floats = values.to(at::kFloat).contiguous();
  to.insert(to.end(), floats.data_ptr<float>(), floats.data_ptr<float>() + floats.numel());
}

}  // namespace

FloatResults run_in_torch(const Source& source, const std::vector<std::vector<Token>>& sequences,
                          std::size_t threads) {
  at::set_num_threads(static_cast<int>(threads));
  Layers model(source, at::kDouble);
  std::vector<Tensor> embedded;
  std::vector<Size> lengths;
  for (const std::vector<Token>& sequence : sequences) {
    lengths.push_back(of(sequence.size()));
    embedded.push_back(model.embed(sequence));
  }
  Tensor x = at::cat(embedded);
  FloatResults results;
  Progress progress("float oracle");
  const std::size_t layers = source.config.layers.size();
  for (std::size_t layer = 0; layer < layers; ++layer) {
    x = model.layer(layer, x, lengths);
    append(results.streams, x);
    for (const auto& file : source.files) file->release_pages();
    progress.update(layer + 1, layers + 1);
  }
  append(results.logits, model.head(x));
  return results;
}

}  // namespace plangate::oracle
