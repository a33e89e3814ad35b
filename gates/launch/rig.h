// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/target/target.h"
#include "gates/launch/mismatch.h"

namespace plangate::gates {

struct Fault {
  std::size_t launch = 0;  // Among those given.
  std::optional<Mismatch> mismatch;
  std::optional<Refusal> refusal;  // In place of a mismatch: a crash, an overrun, an error.

  [[nodiscard]] std::string sentence() const {
    return mismatch ? mismatch->sentence() : refusal->what();
  }
};

// One long-lived target, fed launches whose expected results are filled in. Weights stay loaded
// between launches that share them, and every array and state is guarded. Running out of memory
// here is no fault of the target, and is thrown.
class Rig {
 public:
  Rig(const TargetOpener& open, ThreadPool& pool);

  [[nodiscard]] Target& target() const { return *target_; }
  // One submission, whose new weights are loaded as one block. A step that shares its chain with
  // an earlier one must start from the state that that one leaves.
  [[nodiscard]] std::optional<Fault> submit(std::span<const Launch> launches);
  // Does all that `submit` does before the target runs, and gives the ops. They point into
  // `storage`, and can be submitted again and again while those weights stay loaded.
  [[nodiscard]] std::vector<pg_op> stage(std::span<const Launch> launches,
                                         std::deque<std::vector<Buffer>>& storage);
  // Releases all the weights.
  void unload() { loaded_.clear(); }
  // As many submissions as joins_previous calls for. Stops at the first fault.
  [[nodiscard]] std::optional<Fault> run(std::span<const Launch> launches);

 private:
  // Members go in reverse, so handles are released before their memory.
  struct Loaded {
    [[nodiscard]] std::size_t room() const {
      return tensor->view.layout.bytes() + (company.empty() ? 0 : kLoadingRoom);
    }

    SharedTensor tensor;
    std::shared_ptr<Pages> memory;
    Owned handle;
    std::vector<Owned> company;
  };
  struct Slot {
    Owned buffer;
    std::size_t bytes = 0;
    std::size_t last_step = 0;
  };

  [[nodiscard]] const Loaded* find(const SharedTensor& tensor) const;
  void load(std::span<const Launch> launches);
  void load_block(const std::vector<SharedTensor>& tensors, Loading loading);
  pg_handle place_state(const Launch& launch);
  void send(Transfer transfer, pg_handle buffer, std::size_t offset, Bytes from);
  void fetch(Transfer transfer, pg_handle buffer, std::size_t offset, std::span<std::uint8_t> to);
  Buffer read_state(const Launch& launch, const pg_op& op);

  std::unique_ptr<Target> target_;
  std::deque<Loaded> loaded_;
  std::map<std::size_t, Slot> slots_;
};

}  // namespace plangate::gates
