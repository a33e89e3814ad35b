// SPDX-License-Identifier: Apache-2.0
// One layer's tensors in float32, and what its matrices see of the calibration data.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gates/experiments/llm/candidate.h"
#include "oracle/torch/layers.h"

namespace plangate::experiments {

using oracle::of;
using oracle::Size;
using oracle::Tensor;

// These require contiguous float32.
[[nodiscard]] inline std::span<float> floats_in(const Tensor& tensor) {
  return {tensor.data_ptr<float>(), static_cast<std::size_t>(tensor.numel())};
}
[[nodiscard]] Tensor decode(const Rounded& rounded);

// Of the rows x that a matrix multiplied.
struct InputStatistics {
  Tensor hessian;    // The sum of x xᵀ, if it was asked for.
  Tensor magnitude;  // The sum of |x|.
  Tensor largest;    // The greatest |x|.
};

class Block final : public oracle::Layers {
 public:
  // With the candidate's codes, where it has any. `length` is that of every sequence.
  Block(const Candidate& candidate, std::size_t layer, Size length);

  // x is [sequences][length][hidden], and goes through `batch` sequences at a time.
  [[nodiscard]] Tensor run(const Tensor& x, Size batch);
  // The same, gathering each matrix's statistics.
  [[nodiscard]] Tensor observe(const Tensor& x, Size batch, bool hessians);
  // Matrices with one input share them. Zeros for an expert that no token chose.
  [[nodiscard]] InputStatistics& statistics(const std::string& matrix) {
    return statistics_.at(first_reader_.at(matrix));
  }

  // Keeps the output, and the statistics true.
  void fold(const FoldSite& site, const Tensor& scales);

  std::map<std::string, Tensor, std::less<>> weights;
  std::vector<std::string> matrices;  // Those that take the scheme.
  Changes changes;

 private:
  [[nodiscard]] Tensor product(const Tensor& x, std::string_view weight) const override;
  [[nodiscard]] Tensor whole(std::string_view weight) const override;

  std::size_t index_;
  Size length_;
  std::map<std::string, std::string> first_reader_;  // Of each matrix's input.
  mutable std::map<std::string, InputStatistics, std::less<>> statistics_;
  bool observing_ = false;
};

}  // namespace plangate::experiments
