// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/container/writer.h"
#include "engine/import/recipe.h"

namespace plangate {

struct EncodedTensor {
  TensorInfo info;
  Fidelity fidelity;
  bool all_zero = false;
};

// Writes tensors a few megabytes at a time, on all threads.
class TensorEncoder {
 public:
  TensorEncoder(ContainerWriter& writer, ThreadPool& pool, std::string origin)
      : writer_(writer), pool_(pool), origin_(std::move(origin)) {}

  // Keeps the first attempt that works. Refuses values that are not finite. `input` applies only if
  // the result is quantised.
  EncodedTensor encode(const TensorSpec& spec, const SourceTensor& tensor,
                       std::span<const Attempt> attempts, const InputFormat& input);

 private:
  // Nothing, and the row in `failed_row`, if the attempt's format cannot hold the tensor.
  std::optional<EncodedTensor> try_encode(const TensorSpec& spec, const SourceTensor& tensor,
                                          const Attempt& attempt, std::size_t& failed_row);

  ContainerWriter& writer_;
  ThreadPool& pool_;
  std::string origin_;
  std::vector<std::uint8_t> batch_;
};

}  // namespace plangate
