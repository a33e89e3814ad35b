// SPDX-License-Identifier: Apache-2.0
#include "engine/target/guarded.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/target/forwarding.h"
#include "engine/target/op.h"

namespace plangate {
namespace {

constexpr std::size_t kGuardBytes = 4096;
constexpr std::size_t kLeastSlotBytes = 16 << 20;  // Only address space; it keeps addresses steady.

class GuardedTarget final : public ForwardingTarget {
 public:
  using ForwardingTarget::ForwardingTarget;

 private:
  struct Placed {
    const pg_op* op;
    OpArray array;
    std::uint8_t* original;
    std::uint8_t* copy;
  };

  void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) override {
    std::vector<pg_op> copies(ops.begin(), ops.end());
    std::vector<Placed> placed;
    for (pg_op& op : copies) {
      for (const OpArray& array : arrays_of(op)) {
        if (array.data() != nullptr) placed.push_back(place(op, array, placed.size()));
      }
    }
    inner().submit(copies, receipts);
    for (const Placed& each : placed) check(each);
    for (const Placed& each : placed) {
      if (each.array.is_output) std::memcpy(each.original, each.copy, each.array.bytes());
    }
  }

  Placed place(const pg_op& op, const OpArray& array, std::size_t slot) {
    if (slot >= slots_.size()) slots_.resize(slot + 1);
    // Aligned to the element and no more, which is all that the interface promises.
    const std::size_t lead = kGuardBytes + element_bytes(array.type);
    std::uint8_t* start =
        slots_[slot].reserve(std::max(kLeastSlotBytes, lead + array.bytes() + kGuardBytes));
    const Placed result{&op, array, array.data(), start + lead};
    std::memset(start, kGuardByte, lead);
    std::memset(result.copy + array.bytes(), kGuardByte, kGuardBytes);
    if (array.is_output) {
      std::memset(result.copy, kPoisonByte, array.bytes());
    } else {
      std::memcpy(result.copy, result.original, array.bytes());
    }
    array.point_at(result.copy);
    return result;
  }

  void check(const Placed& each) const {
    const auto fail = [&](const std::string& what) {
      refuse(Reason::kTargetOverrun,
             fmt::format("target {} {} `{}`, in {}", name(), what, each.array.name,
                         describe(*each.op)),
             "write only the outputs' own elements; the last tile and the last row are the usual "
             "suspects");
    };
    const auto damaged = [](std::uint8_t byte) { return byte != kGuardByte; };
    const std::uint8_t* end = each.copy + each.array.bytes();
    if (const auto* at = std::find_if(end, end + kGuardBytes, damaged); at != end + kGuardBytes) {
      fail(fmt::format("wrote {} bytes, from {} past the end of",
                       std::count_if(end, end + kGuardBytes, damaged), at - end));
    }
    if (const auto* at = std::find_if(each.copy - kGuardBytes, each.copy, damaged); at != each.copy)
      fail(fmt::format("wrote {} bytes before the start of", each.copy - at));
    if (!each.array.is_output && std::memcmp(each.copy, each.original, each.array.bytes()) != 0)
      fail("changed its input");
  }

  std::vector<Scratch<std::uint8_t>> slots_;
};

}  // namespace

std::unique_ptr<Target> with_guards(std::unique_ptr<Target> target) {
  return std::make_unique<GuardedTarget>(std::move(target));
}

}  // namespace plangate
