// SPDX-License-Identifier: Apache-2.0
#include "gates/launch/rig.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "engine/target/guarded.h"
#include "engine/target/worker/client.h"

namespace plangate::gates {
namespace {

constexpr std::size_t kStateGuardBytes = 128;
constexpr std::size_t kMostLoaded = 24;
constexpr std::size_t kHundreds = 1100;  // More tensors than the 27B model has.
constexpr std::size_t kStagingOffset = 3;

// The last step among `launches` that keeps its state where `step` does.
const Launch* last_on_buffer(std::span<const Launch> launches, const Launch& step) {
  const auto found = std::find_if(launches.rbegin(), launches.rend(), [&](const Launch& each) {
    return !is_product(each.op) && each.chain == step.chain;
  });
  return is_product(step.op) || found == launches.rend() ? nullptr : &*found;
}

// Shrinking can leave a step that no longer follows from the one before it.
bool may_join(std::span<const Launch> earlier, const Launch& next) {
  const Launch* before = last_on_buffer(earlier, next);
  return next.joins_previous &&
         (before == nullptr || (before->expected_state == next.state &&
                                sequence_of(before->op).offset == sequence_of(next.op).offset));
}

}  // namespace

Rig::Rig(const TargetOpener& open, ThreadPool& pool) : target_(with_guards(open({pool}))) {}

const Rig::Loaded* Rig::find(const SharedTensor& tensor) const {
  const auto found = std::ranges::find(loaded_, tensor, &Loaded::tensor);
  return found == loaded_.end() ? nullptr : &*found;
}

void Rig::load(std::span<const Launch> launches) {
  std::vector<SharedTensor> needed;
  for (const Launch& launch : launches) {
    for (const SharedTensor& tensor : launch.weights) {
      if (std::ranges::count(needed, tensor) == 0) needed.push_back(tensor);
    }
  }
  std::size_t bytes = 0;
  for (const SharedTensor& tensor : needed)
    bytes += find(tensor) == nullptr ? tensor->view.layout.bytes() : 0;
  for (const Loaded& each : loaded_) bytes += each.room();
  const Loading loading = std::ranges::max_element(launches, {}, &Launch::loading)->loading;
  // Loading in any other way takes more room, which a target of limited memory needs first.
  if (loading != Loading::kPlainly) bytes += kLoadingRoom;
  // The oldest go first, so that released handles and addresses come round again.
  for (std::size_t left = loaded_.size();
       left > 0 && (loaded_.size() > kMostLoaded || bytes > target_->caps().max_resident_bytes);
       --left) {
    if (std::ranges::count(needed, loaded_.front().tensor) != 0) {
      loaded_.push_back(std::move(loaded_.front()));
    } else {
      bytes -= loaded_.front().room();
    }
    loaded_.pop_front();
  }

  std::map<int, std::vector<SharedTensor>> by_file;
  for (const SharedTensor& tensor : needed) {
    if (find(tensor) != nullptr) continue;
    tensor->is_fenced() ? load_block({tensor}, Loading::kPlainly)
                        : by_file[tensor->fd].push_back(tensor);
  }
  for (const auto& [fd, tensors] : by_file)
    load_block(tensors, fd < 0 ? loading : Loading::kPlainly);
}

void Rig::load_block(const std::vector<SharedTensor>& tensors, Loading loading) {
  const CaseTensor& first = *tensors.front();
  std::vector<pg_tensor> described;
  std::size_t end = 0;
  const auto append = [&](const char* name, const Layout& layout, std::size_t offset) {
    described.push_back(describe_tensor(name, layout, offset));
    end = round_up(offset + layout.bytes(), kVectorBytes) + kVectorBytes;
  };
  for (const SharedTensor& tensor : tensors)
    append(tensor->is_fenced() ? kFencedTensorName.data() : "a case's tensor", tensor->view.layout,
           (first.fd < 0 ? end : 0) + tensor->offset);
  const std::size_t others = loading == Loading::kAmongOthers     ? 2
                             : loading == Loading::kAmongHundreds ? kHundreds
                                                                  : 0;
  for (std::size_t i = 0; i < others; ++i)
    append("another tensor", {first.view.layout.format, 1, 1}, end);
  Descriptor file;
  std::shared_ptr<Pages> memory;
  if (first.fd < 0) {
    // A sparse file, so that an offset past 4 GiB costs nothing, and a wrapped one reads zeros.
    file = Descriptor(memfd_create("weights", MFD_CLOEXEC));
    if (ftruncate(file.get(), static_cast<off_t>(end)) != 0)
      refuse(Reason::kOutOfMemory,
             fmt::format("cannot make a sparse file of {} bytes in memory: {}", end,
                         std::strerror(errno)),
             "raise the process's limits on file size and on open files");
    memory = std::make_shared<Pages>(file, end, true);
    for (std::size_t i = 0; i < tensors.size(); ++i)
      std::fill_n(std::copy_n(tensors[i]->view.data, described[i].bytes,
                              memory->data() + described[i].offset),
                  kVectorBytes, kGuardByte);
  }
  // All the others but one are listed first, so that offsets do not ascend.
  const std::size_t own = std::max<std::size_t>(others, 1) - 1;
  std::rotate(described.begin(), described.end() - static_cast<std::ptrdiff_t>(own),
              described.end());
  const auto load_all = [&] {
    return load_tensors(*target_, memory ? memory->data() : first.view.data - first.offset,
                        memory ? file.get() : first.fd, described);
  };
  std::vector<Owned> handles = load_all();
  if (loading == Loading::kTwice) handles = load_all();
  for (std::size_t i = 0; i < tensors.size(); ++i)
    loaded_.push_back({tensors[i], memory, std::move(handles[own + i])});
  if (loading == Loading::kAmongHundreds) loaded_.back().company = std::move(handles);
}

void Rig::send(Transfer transfer, pg_handle buffer, std::size_t offset, Bytes from) {
  if (transfer == Transfer::kByCopy) {
    const Owned staging(*target_, target_->alloc(kStagingOffset + from.size()));
    target_->write(staging.get(), kStagingOffset, from);
    return target_->copy(buffer, offset, staging.get(), kStagingOffset, from.size());
  }
  const std::size_t split = transfer == Transfer::kInPieces ? from.size() / 3 | 1 : 0;
  target_->write(buffer, offset + split, from.subspan(split));
  if (split != 0) target_->write(buffer, offset, from.first(split));
}

void Rig::fetch(Transfer transfer, pg_handle buffer, std::size_t offset,
                std::span<std::uint8_t> to) {
  if (transfer == Transfer::kByCopy) {
    const Owned staging(*target_, target_->alloc(kStagingOffset + to.size()));
    target_->copy(staging.get(), kStagingOffset, buffer, offset, to.size());
    return target_->read(staging.get(), kStagingOffset, to);
  }
  const std::size_t split = transfer == Transfer::kInPieces ? to.size() / 2 | 1 : 0;
  target_->read(buffer, offset + split, to.subspan(split));
  if (split != 0) target_->read(buffer, offset, to.first(split));
}

pg_handle Rig::place_state(const Launch& launch) {
  const std::size_t offset = sequence_of(launch.op).offset;
  const std::size_t end = offset + launch.state.size();
  const std::size_t bytes = std::min<std::size_t>(
      end + kStateGuardBytes, std::max<std::size_t>(end, target_->caps().max_buffer_bytes));
  Slot& slot = slots_[launch.chain];
  const bool follows = slot.last_step + 1 == launch.chain_step && slot.bytes >= bytes;
  if (follows && launch.state_bound == 0) return slot.buffer.get();
  if (slot.bytes < bytes || slot.bytes > bytes + (64 << 20) ||
      launch.transfer == Transfer::kToNewBuffer) {
    slot.buffer = {};
    slot.buffer = {*target_, target_->alloc(bytes)};
    slot.bytes = bytes;
  }
  const std::size_t lead = std::min(offset, kStateGuardBytes);
  Buffer guarded(lead + bytes - offset, kGuardByte);
  std::ranges::copy(launch.state, &guarded[lead]);
  send(launch.transfer, slot.buffer.get(), offset - lead, guarded);
  return slot.buffer.get();
}

Buffer Rig::read_state(const Launch& launch, const pg_op& op) {
  const std::size_t offset = sequence_of(op).offset;
  const std::size_t lead = std::min(offset, kStateGuardBytes);
  Buffer guarded(
      lead + std::min(launch.state.size() + kStateGuardBytes, slots_[launch.chain].bytes - offset));
  fetch(launch.transfer, sequence_of(op).buffer, offset - lead, guarded);
  const auto intact = [](Bytes bytes) {
    return std::ranges::all_of(bytes, [](std::uint8_t byte) { return byte == kGuardByte; });
  };
  if (!intact(Bytes(guarded).first(lead)) ||
      !intact(Bytes(guarded).subspan(lead + launch.state.size()))) {
    refuse(
        Reason::kTargetOverrun,
        fmt::format("target {} wrote just outside its state, in {}", target_->name(), describe(op)),
        "add the sequence's offset, and stay within the state's size");
  }
  return {guarded.data() + lead, guarded.data() + lead + launch.state.size()};
}

std::vector<pg_op> Rig::stage(std::span<const Launch> launches,
                              std::deque<std::vector<Buffer>>& storage) {
  load(launches);
  std::vector<pg_op> ops;
  for (const Launch& launch : launches) {
    pg_op& op = ops.emplace_back(launch.bind(storage.emplace_back(launch.arrays)));
    auto tensor = launch.weights.begin();
    for_each_weight(op, [&](pg_handle& handle) { handle = find(*tensor++)->handle.get(); });
    if (is_product(op)) continue;
    const bool placed = last_on_buffer(launches.first(ops.size() - 1), launch) != nullptr;
    sequence_of(op).buffer = placed ? slots_[launch.chain].buffer.get() : place_state(launch);
    slots_[launch.chain].last_step = launch.chain_step;
  }
  return ops;
}

std::optional<Fault> Rig::submit(std::span<const Launch> launches) {
  try {
    std::deque<std::vector<Buffer>> storage;
    const std::vector<pg_op> ops = stage(launches, storage);
    std::vector<pg_receipt> receipts(ops.size());
    target_->submit(ops, receipts);
    for (std::size_t i = 0; i < ops.size(); ++i) {
      // A state that a later step has moved on is checked through that step.
      const bool moved_on =
          is_product(ops[i]) || last_on_buffer(launches.subspan(i + 1), launches[i]) != nullptr;
      if (auto found = compare_launch(
              launches[i], ops[i],
              moved_on ? launches[i].expected_state : read_state(launches[i], ops[i])))
        return Fault{i, std::move(found)};
    }
    return std::nullopt;
  } catch (const Refusal& refusal) {
    if (is_own_shortage(refusal)) throw;
    // A refusal is the whole submission's. Its largest launch is the one to name.
    const auto largest = std::ranges::max_element(launches, {}, &Launch::bytes);
    return Fault{static_cast<std::size_t>(largest - launches.begin()), std::nullopt, refusal};
  }
}

std::optional<Fault> Rig::run(std::span<const Launch> launches) {
  for (std::size_t first = 0, end = 0; first < launches.size(); first = end) {
    end = first + 1;
    while (end < launches.size() && may_join(launches.subspan(first, end - first), launches[end]))
      ++end;
    if (auto fault = submit(launches.subspan(first, end - first))) {
      fault->launch += first;
      return fault;
    }
  }
  return std::nullopt;
}

}  // namespace plangate::gates
