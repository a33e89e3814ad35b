// SPDX-License-Identifier: Apache-2.0
// One in-order queue of a device. Nothing here waits but `wait`.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <vector>

#include "engine/base/numbers.h"
#include "engine/base/refusal.h"
#include "targets/opencl/device.h"

namespace plangate::opencl {

// The driver keeps a buffer for as long as a command needs it.
struct ReleaseMemory {
  void operator()(cl_mem memory) const { api().clReleaseMemObject(memory); }
};
using Memory = std::unique_ptr<std::remove_pointer_t<cl_mem>, ReleaseMemory>;

// As a kernel's ARRAY takes it.
struct Array {
  [[nodiscard]] Array operator+(std::size_t bytes) const { return {memory, offset + bytes}; }

  cl_mem memory = nullptr;
  cl_ulong offset = 0;
};

struct Grid {
  std::array<std::size_t, 3> groups;
  std::array<std::size_t, 3> items;  // In each group.
};

class Queue {
 public:
  Queue(const Device& device, const Shape& shape, double timeout_seconds);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue();

  [[nodiscard]] Memory allocate(std::size_t bytes, const void* contents = nullptr) const;
  // The device never sees the caller's memory, so a hung one cannot touch it later.
  void write(Array to, Bytes from);
  // `to` is filled by the next `wait`.
  void read(Array from, std::span<std::uint8_t> to);
  void copy(Array to, Array from, std::size_t bytes);

  // `kernel` must be a literal. An argument is an Array, or has the very type that the kernel
  // takes.
  void launch(const char* kernel, const Grid& grid, const auto&... arguments) {
    cl_kernel found = find(kernel);
    cl_uint next = 0;
    (set(found, next, arguments), ...);
    enqueue(found, grid, kernel);
  }

  // For all that is queued, which makes about that many products. After a failure or a hang, this
  // and every later call give the same refusal.
  void wait(double products);
  // Forgets the reads of a submission that could not be queued whole.
  void abandon_reads() { reads_.clear(); }

  const Shape shape;

 private:
  struct Read {
    const std::vector<std::uint8_t>* staged;
    std::span<std::uint8_t> to;
  };

  [[nodiscard]] cl_command_queue queue() const;
  [[nodiscard]] cl_kernel find(const char* name);
  void enqueue(cl_kernel kernel, const Grid& grid, const char* name);
  static void set(cl_kernel kernel, cl_uint& next, const Array& array);
  static void set(cl_kernel kernel, cl_uint& next, const auto& number) {
    check(api().clSetKernelArg(kernel, next++, sizeof number, &number), "setting an argument");
  }

  const Built& built_;
  double timeout_seconds_;
  cl_command_queue queue_ = nullptr;
  std::map<std::string_view, cl_kernel> kernels_;
  std::size_t first_launches_ = 0;  // Since the last wait. A driver may compile for each.
  std::unique_ptr<std::deque<std::vector<std::uint8_t>>> staged_;
  std::vector<Read> reads_;
  std::optional<Refusal> lost_;
};

}  // namespace plangate::opencl
