// SPDX-License-Identifier: Apache-2.0
// The parts that a layer is made of. Each adds its update to the residual stream.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/runtime/projector.h"
#include "engine/runtime/sequence_state.h"

namespace plangate {

// Shared by all layers. Nothing in it outlives one part's run, but for the rope's angles.
struct Workspace {
  explicit Workspace(Runtime& shared) : runtime(shared), projector(shared) {}

  // Room for `cols` floats of each row in hand.
  float* rows_of(std::size_t buffer, std::size_t cols) {
    return buffers[buffer].reserve(runtime.rows * cols);
  }

  Runtime& runtime;
  Projector projector;
  std::array<Scratch<float>, 7> buffers;
  Scratch<float> angles;  // [rows][cosines, then sines]
};

// A step's input in a look, kept until some of its rows are committed.
class PendingRows {
 public:
  void keep(const Runtime& runtime, const float* rows, std::size_t cols) {
    cols_ = cols;
    if (!runtime.commits()) values_.assign(rows, rows + runtime.rows * cols);
  }
  // Moves those rows, which ascend, to the front.
  const float* select(std::span<const std::size_t> path) {
    for (std::size_t i = 0; i < path.size(); ++i) {
      if (path[i] != i) std::copy_n(&values_[path[i] * cols_], cols_, &values_[i * cols_]);
    }
    return values_.data();
  }

 private:
  std::vector<float> values_;
  std::size_t cols_ = 0;
};

class LayerPart {
 public:
  virtual ~LayerPart() = default;
  // x is [rows][hidden].
  virtual void run(Workspace& work, float* x) = 0;
  // For a part that has state: the step that applies those rows of its last look.
  virtual std::optional<pg_op> commit_op(Runtime& /*runtime*/,
                                         std::span<const std::size_t> /*path*/) {
    return std::nullopt;
  }
};

// `state` must outlive the part.
[[nodiscard]] std::unique_ptr<LayerPart> make_attention(const Runtime& runtime, int layer,
                                                        const LayerState& state);
[[nodiscard]] std::unique_ptr<LayerPart> make_delta_net(const Runtime& runtime, int layer,
                                                        const LayerState& state);
[[nodiscard]] std::unique_ptr<LayerPart> make_feed_forward(const Runtime& runtime, int layer);
[[nodiscard]] std::unique_ptr<LayerPart> make_experts(const Runtime& runtime, int layer);

// Fills work.angles for the rows in hand.
void prepare_rope(Workspace& work);

}  // namespace plangate
