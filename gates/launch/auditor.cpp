// SPDX-License-Identifier: Apache-2.0
#include "gates/launch/auditor.h"

#include <cstring>
#include <vector>

namespace plangate::gates {

void Auditor::load_block(const pg_block& block, std::span<pg_handle> handles) {
  inner().load_block(block, handles);
  for (std::size_t i = 0; i < handles.size(); ++i) {
    const pg_tensor& tensor = block.tensors[i];
    tensors_[handles[i]] = std::make_shared<CaseTensor>(
        CaseTensor{{layout_of(tensor), block.base + tensor.offset}, tensor.offset, block.fd});
  }
}

Buffer Auditor::state_of(const pg_op& op) {
  Buffer state(is_product(op) ? 0 : state_bytes(op));
  if (!state.empty()) inner().read(sequence_of(op).buffer, sequence_of(op).offset, state);
  return state;
}

Launch Auditor::record(pg_op op) {
  Launch launch(op);
  const std::vector<OpArray> arrays = arrays_of(op);
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    if (arrays[i].data() == nullptr) launch.arrays[i].clear();
    if (!arrays[i].is_output)
      std::memcpy(launch.arrays[i].data(), arrays[i].data(), arrays[i].bytes());
  }
  for_each_weight(op, [&](pg_handle handle) { launch.weights.push_back(tensors_.at(handle)); });
  launch.state = state_of(op);
  return launch;
}

void Auditor::run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) {
  std::vector<std::pair<const pg_op*, Launch>> chosen;
  for (const pg_op& op : ops) {
    if (!finding_ && choose_(op)) chosen.emplace_back(&op, record(op));
  }
  inner().submit(ops, receipts);
  for (auto& [op, launch] : chosen) {
    ++checking_.seed;
    fill_expected(launch, checking_, pool_);
    if (auto mismatch = compare_launch(launch, *op, state_of(*op)); mismatch && !finding_)
      finding_ = {std::move(launch), *std::move(mismatch)};
  }
}

}  // namespace plangate::gates
