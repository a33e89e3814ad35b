// SPDX-License-Identifier: Apache-2.0
#include "engine/runtime/weights.h"

#include <fmt/core.h>

#include <cstdint>
#include <string>

namespace plangate {

Weights::Weights(const Pack& pack, std::span<const Program> programs, Target& target, Target& host)
    : pack_(pack),
      target_(target),
      blocks_(ceil_div(pack.plan.layers.size(), pack.plan.layer_block) + 1) {
  for (const TensorInfo& info : pack.plan.tensors)
    tensors_.push_back({pack.container->at(info.name).view()});
  for (const Program& program : programs) {
    for (const Instruction& each : program.instructions) {
      if (each.is_on_host() && !each.state) continue;
      (each.is_on_host() ? of_host_steps_ : block_of(each.layer))
          .tensors.insert(each.weights.begin(), each.weights.end());
    }
  }
  load(of_host_steps_, host, &Tensor::on_host);
  const std::size_t room = target.caps().max_resident_bytes;
  std::size_t total_bytes = 0;
  for (const Block& block : blocks_) {
    std::size_t bytes = 0;
    for (const std::size_t tensor : block.tensors) bytes += view(tensor).layout.bytes();
    check_limit(target, "max_resident_bytes", bytes, room,
                pack.plan.layer_block == 1
                    ? "use smaller --weights"
                    : fmt::format("lower the plan's layer_block from {}, or use smaller --weights",
                                  pack.plan.layer_block));
    total_bytes += bytes;
  }
  if (total_bytes > room) return;
  for (Block& block : blocks_) load(block, target_, &Tensor::on_target);
}

void Weights::make_resident(int layer) {
  for (Block& block : blocks_) block.handles.clear();
  load(block_of(layer), target_, &Tensor::on_target);
}

void Weights::load(Block& block, Target& onto, pg_handle Tensor::*handle) {
  const MappedFile& file = pack_.container->file();
  const std::uint8_t* base = file.bytes().data();
  const std::vector<pg_tensor> described = collect(block.tensors, [&](std::size_t index) {
    // A target knows a twin by the name of the tensor that it stands in for.
    const std::string& name = pack_.plan.tensors[index].name;
    return describe_tensor(&name[name.starts_with(kTwinPrefix) ? kTwinPrefix.size() : 0],
                           view(index).layout, view(index).data - base);
  });
  block.handles = load_tensors(onto, base, file.descriptor(), described);
  for (std::size_t i = 0; const std::size_t index : block.tensors)
    tensors_[index].*handle = block.handles[i++].get();
}

}  // namespace plangate
