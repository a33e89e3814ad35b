// SPDX-License-Identifier: Apache-2.0
// An OpenCL device, with plangate's kernels built for it.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "targets/opencl/api.h"

namespace plangate::opencl {

// How the kernels are laid out. Any shape gives the same bits on any device.
struct Shape {
  std::size_t group;   // Work items in a group: a multiple of 16.
  std::size_t lanes;   // Rows of weights that one work item takes, as a vector.
  std::size_t splits;  // Work items that share those rows' inputs.

  auto operator<=>(const Shape&) const = default;
};
inline constexpr Shape kForProcessors{16, 16, 1};
inline constexpr Shape kForGpus{64, 1, 8};

struct Device {
  cl_device_id id;
  std::string name;
  std::string driver;
  bool is_processor;
  std::size_t memory_bytes;
  std::size_t largest_buffer;
};

// Of every platform, with GPUs and accelerators first. Refuses if there is no library.
[[nodiscard]] std::vector<Device> all_devices();

struct Built {
  cl_context context;
  cl_program program;
};
// It is built once in a process and never released, and its binary is kept in the user's cache.
// Refuses a device that says that it cannot follow the contract.
[[nodiscard]] const Built& kernels_for(const Device& device, const Shape& shape);

[[noreturn]] void refuse_arithmetic(const Device& device, std::string_view lacks);

}  // namespace plangate::opencl
