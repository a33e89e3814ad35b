// SPDX-License-Identifier: Apache-2.0
// Runs a target's programs on a reference too, and finds where the two part.
#pragma once

#include <cstddef>
#include <exception>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/target/forwarding.h"
#include "gates/launch/mismatch.h"
#include "gates/launch/segment_case.h"

namespace plangate::gates {

// One call of `execute`. Both are counted from the target's opening.
struct RunOfSegment {
  std::size_t run = 0;
  std::size_t segment = 0;
  std::vector<pg_instruction> instructions;
};

// What a Shadow throws to end the work in hand.
struct Parting : std::exception {
  Parting(std::optional<Mismatch> found, std::size_t at)
      : mismatch(std::move(found)), instruction(at) {}

  std::optional<Mismatch> mismatch;  // Nothing if the last run that was asked for was right.
  std::size_t instruction;           // That wrote what differs.
};

struct ShadowOptions {
  std::optional<std::size_t> last_run;
  // In that run, only what the first so many instructions wrote is compared, straight after them.
  std::optional<std::size_t> prefix;
  bool whole_buffers = false;  // Also compares what should not have been written.

  // Those instructions of that segment become a case, with the reference's inputs.
  struct Recording {
    std::size_t segment;
    std::size_t first;
    std::size_t end;
    SegmentCase* into;
  };
  std::optional<Recording> recording;
};

// After a run from which the caller reads anything, it compares all that the run wrote, and the
// states. It adds no read within a run, and none to a run that has none, since a wait could hide a
// race.
class Shadow final : public ForwardingTarget {
 public:
  // `in_hand` is told of each run before it starts, and must outlive this.
  Shadow(std::unique_ptr<Target> target, std::unique_ptr<Target> reference,
         const ShadowOptions& options, std::optional<RunOfSegment>& in_hand)
      : ForwardingTarget(std::move(target)),
        reference_(std::move(reference)),
        options_(options),
        in_hand_(in_hand) {}

  void load_block(const pg_block& block, std::span<pg_handle> handles) override;
  void release(pg_handle handle) noexcept override;
  pg_handle alloc(std::size_t bytes) override;
  void write(pg_handle buffer, std::size_t offset, Bytes from) override;
  void copy(pg_handle to, std::size_t to_offset, pg_handle from, std::size_t from_offset,
            std::size_t bytes) override;
  pg_handle prepare(const pg_segment& segment) override;
  void execute(pg_handle prepared, const pg_arguments& arguments,
               std::span<pg_receipt> receipts) override;
  void discard(pg_handle prepared) noexcept override;

 private:
  // What the reference has in place of one of the target's handles.
  struct Twin {
    pg_handle handle;
    std::size_t bytes;
    MatrixView tensor;
    std::size_t number;  // Among all that there have been.
  };
  struct Prepared {
    pg_handle twin;
    std::size_t number;
    std::uint32_t max_rows;
    std::vector<pg_instruction> instructions;
  };
  // A range that both sides give back.
  struct Watched {
    std::size_t instruction;
    std::size_t output;
    OperandRange range;
    Buffer actual;
    Buffer expected;
  };

  [[nodiscard]] pg_handle twin_of(pg_handle handle) const { return twins_.at(handle).handle; }
  [[nodiscard]] std::vector<Watched> last_writes(std::span<const pg_instruction> instructions,
                                                 const pg_arguments& arguments) const;
  void compare_states(std::span<const pg_instruction> instructions, const pg_arguments& arguments);
  void start_recording(const Prepared& segment);
  void record(const Prepared& segment, const pg_arguments& arguments, bool is_read,
              Arguments& theirs);
  [[nodiscard]] std::size_t recorded_buffer(pg_handle handle);

  std::unique_ptr<Target> reference_;
  ShadowOptions options_;
  std::optional<RunOfSegment>& in_hand_;
  std::map<pg_handle, Twin> twins_;
  std::map<pg_handle, Prepared> prepared_;
  std::size_t handles_ = 0;
  std::size_t segments_ = 0;
  std::size_t runs_ = 0;
  std::map<std::size_t, std::size_t> recorded_buffers_;  // By a twin's number.
  std::optional<std::size_t>
      unread_run_;  // The last that was recorded, if nothing was read from it.
};

}  // namespace plangate::gates
