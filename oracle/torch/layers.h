// SPDX-License-Identifier: Apache-2.0
// A model's layers on libtorch, in any float type, and differentiable. Rows are the tokens of
// several sequences, end to end.
#pragma once

#include <ATen/ATen.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/import/source.h"

namespace plangate::oracle {

using at::Tensor;
using Size = std::int64_t;

constexpr Size of(std::size_t size) { return static_cast<Size>(size); }

// As float32.
[[nodiscard]] Tensor read_rows(const SourceTensor& stored, Size first, Size count);

class Layers {
 public:
  // The source must outlive it.
  Layers(const Source& source, at::ScalarType type);
  virtual ~Layers() = default;

  // Of one sequence.
  [[nodiscard]] Tensor embed(std::span<const Token> tokens) const;
  [[nodiscard]] Tensor layer(std::size_t index, const Tensor& x, std::vector<Size> lengths);
  [[nodiscard]] Tensor head(const Tensor& x) const;

 protected:
  // x times the named matrix, after any rotation and before any bias. By default, a few megabytes
  // of the source's matrix are held at once.
  [[nodiscard]] virtual Tensor product(const Tensor& x, std::string_view weight) const;
  // Any other tensor, as [rows][cols].
  [[nodiscard]] virtual Tensor whole(std::string_view weight) const;

 private:
  [[nodiscard]] Tensor attention(const Tensor& y) const;
  [[nodiscard]] Tensor rope(const Tensor& x) const;
  [[nodiscard]] Tensor delta_net(const Tensor& y) const;
  [[nodiscard]] Tensor feed_forward(const Tensor& y, std::optional<std::size_t> expert) const;
  [[nodiscard]] Tensor experts(const Tensor& y) const;
  [[nodiscard]] Tensor linear(Tensor x, std::string_view weight) const;
  [[nodiscard]] Tensor transform(const Tensor& x) const;
  [[nodiscard]] Tensor norm(const Tensor& x, std::string_view weight) const;
  [[nodiscard]] Tensor by_sequence(const std::function<Tensor(Size, Size)>& part) const;
  [[nodiscard]] const SourceTensor& tensor(std::string_view weight) const;

  const Source& source_;
  const ModelConfig& config_;
  at::ScalarType type_;
  Tensor hadamard_;
  std::vector<Size> lengths_;
  LayerSpec layer_;
};

}  // namespace plangate::oracle
