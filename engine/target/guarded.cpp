// SPDX-License-Identifier: Apache-2.0
#include "engine/target/guarded.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/target/fence.h"
#include "engine/target/float_modes.h"
#include "engine/target/forwarding.h"
#include "engine/target/instruction.h"

namespace plangate {
namespace {

constexpr std::size_t kGuardBytes = 4096;
constexpr std::size_t kLeastSlotBytes = 16 << 20;  // Only address space; it keeps addresses steady.
constexpr std::size_t kLargestGuardedTransfer = 1 << 20;

bool all_guard_bytes(Bytes bytes) {
  return bytes.empty() || (bytes.front() == kGuardByte &&
                           std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

// What was done to a fence beside `array`, as in "read 3 bytes past the end of".
std::optional<std::string> fence_damage(FencedPages& pages, Bytes array) {
  const auto touch = pages.take_touch();
  if (!touch) return std::nullopt;
  const std::string_view verb = touch->wrote ? "wrote" : "read";
  return touch->at < array.data()
             ? fmt::format("{} {} bytes before the start of", verb, array.data() - touch->at)
             : fmt::format("{} from {} past the end of", verb,
                           touch->at - array.data() - array.size());
}

// Room for one array at a time.
class GuardedSlot {
 public:
  // Gives the copy. Null `contents` are an output's.
  std::uint8_t* place(const std::uint8_t* contents, std::size_t bytes, std::size_t element,
                      Placement placement) {
    const std::size_t needed = bytes + 2 * kGuardBytes + element;
    const FencedPages* had = pages_.get();
    if (!pages_ || pages_->size() < needed)
      pages_ = std::make_unique<FencedPages>(std::max(kLeastSlotBytes, 2 * needed));
    // Only an array that was taken back has left its guards, and its own place, whole.
    if (array_.data() != nullptr || pages_.get() != had) guarded_ = {};
    const bool at_end = placement == Placement::kEndAtFence;
    if (std::size_t& done = guarded_[at_end ? 1 : 0]; done < needed) {
      std::memset(at_end ? pages_->end() - needed : pages_->begin() + done, kGuardByte,
                  needed - done);
      done = needed;
    }
    std::uint8_t* start = placement == Placement::kEndAtFence ? pages_->end() - bytes
                          : placement == Placement::kStartAtFence
                              ? pages_->begin()
                              : pages_->begin() + kGuardBytes + element;
    array_ = {start, bytes};
    before_ = {placement == Placement::kStartAtFence ? start : start - kGuardBytes, start};
    after_ = {start + bytes, placement == Placement::kEndAtFence ? 0 : kGuardBytes};
    contents == nullptr ? std::memset(start, kPoisonByte, bytes)
                        : std::memcpy(start, contents, bytes);
    return start;
  }

  // `input` is what the array must still hold, unless it is null.
  std::optional<std::string> damage(const std::uint8_t* input) {
    if (auto touched = fence_damage(*pages_, array_)) return touched;
    const auto damaged = [](std::uint8_t byte) { return byte != kGuardByte; };
    if (!all_guard_bytes(after_))
      return fmt::format("wrote {} bytes, from {} past the end of",
                         std::ranges::count_if(after_, damaged),
                         std::ranges::find_if(after_, damaged) - after_.begin());
    if (!all_guard_bytes(before_))
      return fmt::format("wrote {} bytes before the start of",
                         before_.end() - std::ranges::find_if(before_, damaged));
    if (input != nullptr && std::memcmp(array_.data(), input, array_.size()) != 0)
      return "changed its input";
    return std::nullopt;
  }

  // A target that kept the pointer then reads rubbish.
  void take_back(std::uint8_t* output) {
    if (output != nullptr) std::memcpy(output, array_.data(), array_.size());
    std::memset(array_.data(), kGuardByte, array_.size());
    array_ = {};
  }

 private:
  std::unique_ptr<FencedPages> pages_;
  std::array<std::size_t, 2> guarded_{};  // The bytes at each end that hold kGuardByte.
  std::span<std::uint8_t> array_;
  std::span<std::uint8_t> before_;
  std::span<std::uint8_t> after_;
};

class GuardedTarget final : public ForwardingTarget {
 public:
  using ForwardingTarget::ForwardingTarget;

  void load_block(const pg_block& block, std::span<pg_handle> handles) override {
    described_.assign(block.tensors, block.tensors + block.tensor_count);
    pg_block copy{block.base, block.fd, block.tensor_count, described_.data()};
    std::unique_ptr<FencedPages> fenced;
    if (described_.size() == 1 && described_.front().name == kFencedTensorName) {
      const pg_tensor& tensor = described_.front();
      fenced = std::make_unique<FencedPages>(tensor.offset + tensor.bytes);
      std::memcpy(fenced->begin() + tensor.offset, block.base + tensor.offset, tensor.bytes);
      copy.base = fenced->begin();
      copy.fd = -1;
    }
    inner().load_block(copy, handles);
    std::ranges::fill(described_, pg_tensor{});
    if (fenced) fenced_weights_[handles.front()] = std::move(fenced);
  }

  void release(pg_handle handle) noexcept override {
    inner().release(handle);
    fenced_weights_.erase(handle);
  }

  void read(pg_handle buffer, std::size_t offset, std::span<std::uint8_t> to) override {
    if (to.empty() || to.size() > kLargestGuardedTransfer) return inner().read(buffer, offset, to);
    inner().read(buffer, offset,
                 {transfer_.place(nullptr, to.size(), 1, Placement::kEndAtFence), to.size()});
    if (const auto damage = transfer_.damage(nullptr)) refuse_overrun(*damage, "to", "read");
    transfer_.take_back(to.data());
  }

  void write(pg_handle buffer, std::size_t offset, Bytes from) override {
    if (from.empty() || from.size() > kLargestGuardedTransfer)
      return inner().write(buffer, offset, from);
    inner().write(
        buffer, offset,
        {transfer_.place(from.data(), from.size(), 1, Placement::kEndAtFence), from.size()});
    if (const auto damage = transfer_.damage(from.data())) refuse_overrun(*damage, "from", "write");
    transfer_.take_back(nullptr);
  }

  void execute(pg_handle prepared, const pg_arguments& arguments,
               std::span<pg_receipt> receipts) override {
    arguments_ = Arguments::copy_of(arguments);
    for (const pg_transfer& each : arguments_.transfers) {
      // What comes back may replace what went.
      const auto is_its_source = [&](const pg_transfer& other) {
        return other.to_host == 0 && other.host == each.host;
      };
      if (each.to_host != 0 && each.bytes != 0 &&
          std::ranges::none_of(arguments_.transfers, is_its_source))
        std::memset(each.host, kPoisonByte, each.bytes);
    }
    const FloatModes modes;
    inner().execute(prepared, arguments_.view(), receipts);
    if (modes.restore()) FloatModes::refuse_change(name(), "execute");
    // A target that kept the pointers then reads other values.
    std::ranges::fill(arguments_.tokens, 0);
    std::ranges::fill(arguments_.positions, 0);
  }

 private:
  struct Placed {
    const pg_op* op;
    OpArray array;
    std::uint8_t* original;

    [[nodiscard]] std::uint8_t* input() const { return array.is_output ? nullptr : original; }
    [[nodiscard]] std::uint8_t* output() const { return array.is_output ? original : nullptr; }
  };

  void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) override {
    std::vector<pg_op> copies(ops.begin(), ops.end());
    placed_.clear();
    for (std::size_t i = 0; i < ops.size(); ++i) {
      for (const OpArray& array : arrays_of(copies[i])) {
        if (array.data() == nullptr) continue;
        const Placed& each = placed_.emplace_back(Placed{&ops[i], array, array.data()});
        slots_.resize(std::max(slots_.size(), placed_.size()));
        array.point_at(slots_[placed_.size() - 1].place(
            each.input(), array.bytes(), element_bytes(array.type), placement_for(ops[i].layer)));
      }
    }
    const FloatModes modes;
    inner().submit(copies, receipts);
    if (modes.restore()) FloatModes::refuse_change(name(), describe(ops.front()));
    for (std::size_t i = 0; i < placed_.size(); ++i) {
      if (const auto damage = slots_[i].damage(placed_[i].input()))
        refuse_overrun(*damage, placed_[i].array.name, describe(*placed_[i].op));
      slots_[i].take_back(placed_[i].output());
    }
    for (const auto& [handle, pages] : fenced_weights_) {
      if (const auto damage = fence_damage(*pages, {pages->begin(), pages->end()}))
        refuse_overrun(*damage, "its weights", describe(ops.front()));
    }
  }

  [[noreturn]] void refuse_overrun(std::string_view what, std::string_view array,
                                   std::string_view call) const {
    refuse(Reason::kTargetOverrun,
           fmt::format("target {} {} `{}`, in {}", name(), what, array, call),
           "read and write only the arrays' own elements; the last tile and the last row are the "
           "usual suspects");
  }

  std::vector<GuardedSlot> slots_;
  std::vector<Placed> placed_;
  GuardedSlot transfer_;
  Arguments arguments_;
  std::vector<pg_tensor> described_;
  std::map<pg_handle, std::unique_ptr<FencedPages>> fenced_weights_;
};

class PoisoningTarget final : public ForwardingTarget {
 public:
  using ForwardingTarget::ForwardingTarget;

  pg_handle alloc(std::size_t bytes) override {
    const pg_handle buffer = inner().alloc(bytes);
    const std::vector<std::uint8_t> poison(std::min<std::size_t>(bytes, 4 << 20), kGuardByte);
    for (std::size_t at = 0; at < bytes; at += poison.size())
      inner().write(buffer, at, Bytes(poison).first(std::min(poison.size(), bytes - at)));
    return buffer;
  }
};

}  // namespace

std::unique_ptr<Target> with_guards(std::unique_ptr<Target> target) {
  return std::make_unique<GuardedTarget>(std::move(target));
}

std::unique_ptr<Target> with_poisoned_buffers(std::unique_ptr<Target> target) {
  return std::make_unique<PoisoningTarget>(std::move(target));
}

}  // namespace plangate
