// SPDX-License-Identifier: Apache-2.0
// A functional model of the array. It shares no arithmetic with any other target.
#pragma once

#include <memory>
#include <span>

#include "engine/base/thread_pool.h"
#include "targets/xdna/model/program.h"

namespace plangate::xdna {

// The three buffers are DRAM, and every byte reaches a core through the program's descriptors.
void execute(const Program& program, Bytes weights, Bytes inputs, std::span<std::uint8_t> outputs,
             ThreadPool& pool);

// The device and the pool must outlive it.
[[nodiscard]] std::unique_ptr<Driver> model_driver(const Device& device, ThreadPool& pool);

}  // namespace plangate::xdna
