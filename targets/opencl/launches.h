// SPDX-License-Identifier: Apache-2.0
// The kernels that each instruction becomes.
#pragma once

#include <bit>
#include <cstddef>

#include "engine/target/instruction.h"
#include "targets/opencl/queue.h"

namespace plangate::opencl {

// A handle is the buffer's own.
inline Array array_at(pg_handle handle, std::size_t offset = 0) {
  return {std::bit_cast<cl_mem>(handle), offset};
}
inline pg_handle handle_of(cl_mem memory) { return std::bit_cast<pg_handle>(memory); }

// Device memory that only grows, and keeps nothing when it does.
class Room {
 public:
  [[nodiscard]] Array reserve(const Queue& queue, std::size_t bytes);

 private:
  Memory memory_;
  std::size_t bytes_ = 0;
};

class Launcher {
 public:
  explicit Launcher(Queue& queue) : queue_(queue) {}

  // Sends a run's arrays in one write. They must outlive its instructions. Each state starts
  // `state_offset` bytes into its buffer.
  void begin(const pg_arguments& arguments, std::size_t state_offset = 0);
  void enqueue(const pg_instruction& instruction);

 private:
  [[nodiscard]] Array in(std::size_t i) const;
  [[nodiscard]] Array out(std::size_t i) const;
  [[nodiscard]] Array weight(std::size_t i) const;
  // A work item for each of that many columns, or that many work groups, for each row.
  [[nodiscard]] Grid for_columns(std::size_t count, std::size_t rows) const {
    return for_groups(ceil_div(count, queue_.shape.group), rows);
  }
  [[nodiscard]] Grid for_groups(std::size_t count, std::size_t rows) const {
    return {{count, rows, 1}, {queue_.shape.group, 1, 1}};
  }

  void on_rows();
  void multiply();
  void attend(const pg_slice& slice, const pg_state& state);
  void delta_net(const pg_slice& slice, const pg_state& state);

  Queue& queue_;
  Room sent_;
  Room working_;
  const pg_arguments* run_ = nullptr;
  std::size_t state_offset_ = 0;
  Array tokens_;
  Array positions_;
  Array parents_;
  Array starts_;
  Array members_;
  const pg_instruction* op_ = nullptr;
  std::size_t rows_ = 0;
};

}  // namespace plangate::opencl
