// SPDX-License-Identifier: Apache-2.0
#include "engine/runtime/weights.h"

#include <fmt/core.h>

#include <cstdint>
#include <utility>

#include "engine/host/planes.h"

namespace plangate {

Weights::Weights(const Pack& pack, std::span<const Program> programs, Target& target, Target& host)
    : pack_(pack),
      target_(target),
      host_(host),
      blocks_(ceil_div(pack.plan.layers.size(), pack.plan.layer_block) + 1) {
  for (const TensorInfo& info : pack.plan.tensors) {
    const MatrixView view = pack.container->at(info.name).view();
    weights_.push_back({view, zero_point_sums(info.input, view)});
  }
  for (const Program& program : programs) {
    for (const Instruction& instruction : program.instructions) {
      if (!instruction.is_submitted()) continue;
      for (const std::size_t weight : instruction.weights)
        block_of(instruction.layer).tensors.emplace(weight, instruction.executor);
    }
  }
  const std::size_t room = target.caps().max_resident_bytes;
  std::size_t total_bytes = 0;
  for (const Block& block : blocks_) {
    std::size_t bytes = 0;
    for (const auto& [weight, executor] : block.tensors)
      bytes += executor == Executor::kTarget ? weights_[weight].view.layout.bytes() : 0;
    check_limit(target, "max_resident_bytes", bytes, room,
                pack.plan.layer_block == 1
                    ? "use smaller --weights"
                    : fmt::format("lower the plan's layer_block from {}, or use smaller --weights",
                                  pack.plan.layer_block));
    total_bytes += bytes;
  }
  if (total_bytes > room) return;
  for (Block& block : blocks_) load(block);
}

void Weights::make_resident(int layer) {
  Block& wanted = block_of(layer);
  if (wanted.handles.size() == wanted.tensors.size()) return;
  for (Block& block : blocks_) block.handles.clear();
  load(wanted);
}

void Weights::load(Block& block) {
  const MappedFile& file = pack_.container->file();
  const std::uint8_t* base = file.bytes().data();
  for (const Executor onto : {Executor::kTarget, Executor::kHost}) {
    std::vector<Weight*> weights;
    std::vector<pg_tensor> tensors;
    for (const auto& [index, executor] : block.tensors) {
      if (executor != onto) continue;
      const MatrixView& view = weights.emplace_back(&weights_[index])->view;
      // A target knows a twin by the name of the tensor that it stands in for.
      const std::string& name = pack_.plan.tensors[index].name;
      tensors.push_back(
          describe_tensor(&name[name.starts_with(kTwinPrefix) ? kTwinPrefix.size() : 0],
                          view.layout, view.data - base));
    }
    std::vector<Owned> handles =
        load_tensors(onto == Executor::kTarget ? target_ : host_, base, file.descriptor(), tensors);
    for (std::size_t i = 0; i < weights.size(); ++i) {
      weights[i]->handle = handles[i].get();
      block.handles.push_back(std::move(handles[i]));
    }
  }
}

}  // namespace plangate
