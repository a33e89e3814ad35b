// SPDX-License-Identifier: Apache-2.0
// A component with its edges: preamble, quantise, body, pad, depad, dequantise, transpose,
// postamble.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/graph/executor.h"
#include "engine/graph/inference.h"

namespace plangate::graph {

// One float32 tensor for each port, in the source graph's layout.
using Tensors = std::vector<std::vector<float>>;

// What a decoder is handed. Its bytes are the session's own, and last until the next run.
struct Delivered {
  std::string name;
  BufferType type = BufferType::kFloat32;
  Shape shape;  // As the bytes lie, with any padding.
  std::size_t channel_axis = 0;
  std::size_t channels = 0;  // Without the padding.
  bool nhwc = false;
  std::optional<Quant> quant;  // For int8.
  Bytes bytes;
};

class Session {
 public:
  // The component, the target and the pool must outlive it. Refuses overrides and graphs that do
  // not fit the edges.
  Session(const Component& component, const Inference& settings, Target& target, ThreadPool& pool,
          std::size_t max_rows);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // What `run` takes: the inputs, or without handle_preamble, the input edges.
  [[nodiscard]] std::vector<std::pair<std::string, Shape>> inputs() const;
  [[nodiscard]] std::vector<Delivered> run(std::span<const Floats> inputs);

  // For a caller that has taken these on itself.
  [[nodiscard]] Tensors preamble(std::span<const Floats> inputs);
  [[nodiscard]] Tensors postamble(std::span<const Floats> edges);

  // Rows of `tensor`, `embedded` and `used`.
  [[nodiscard]] const Json::Array& overrides() const { return overrides_; }
  [[nodiscard]] Executor& executor() { return executor_; }

 private:
  struct Extra;

  void take_overrides();
  void enter(std::size_t edge);
  [[nodiscard]] Delivered leave(std::size_t edge);
  [[nodiscard]] Delivered dequantized(std::size_t edge, const Delivered& raw);
  [[nodiscard]] Delivered transposed(std::size_t edge, const Delivered& given);

  const Component& component_;
  Inference settings_;
  Executor executor_;
  std::unique_ptr<Extra> preamble_;
  std::unique_ptr<Extra> postamble_;
  Json::Array overrides_;
  std::vector<std::vector<std::uint8_t>> raw_;  // By output edge, as the body leaves them.
  Tensors floats_;
  std::vector<std::vector<std::uint8_t>> transposed_;
  Tensors results_;
};

[[nodiscard]] std::vector<Floats> spans_of(const Tensors& tensors);
// These require float32.
[[nodiscard]] Floats floats_in(const Delivered& tensor);
[[nodiscard]] Tensors copy_of(std::span<const Delivered> outputs);

}  // namespace plangate::graph
