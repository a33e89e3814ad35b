// SPDX-License-Identifier: Apache-2.0
// The parts that a layer is made of. Each adds its update to the residual stream.
#pragma once

#include <array>
#include <cstddef>
#include <memory>

#include "engine/model/projector.h"
#include "engine/model/sequence_state.h"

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

class LayerPart {
 public:
  virtual ~LayerPart() = default;
  // x is [rows][hidden].
  virtual void run(Workspace& work, float* x) = 0;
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
