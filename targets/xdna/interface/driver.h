// SPDX-License-Identifier: Apache-2.0
// What the host side needs of a device. XRT implements it in a module of its own, so that plangate
// starts where XRT is absent; the array model implements it too. Failures are std::exceptions.
#pragma once

#include <chrono>
#include <memory>
#include <span>
#include <string>

#include "engine/container/format.h"

namespace plangate::xdna {

// A kernel's shape, and with it the layout of its three buffers: see docs/targets/xdna.md.
struct Shape {
  Format format;
  std::size_t rows;
  std::size_t inputs;
  std::size_t panels;

  [[nodiscard]] Layout layout() const { return {format, panels * kPanelRows, inputs}; }
  [[nodiscard]] std::size_t padded_inputs() const { return round_up(inputs, kColStep); }
  [[nodiscard]] std::size_t blocks() const { return ceil_div(inputs, 128); }
  [[nodiscard]] std::size_t multipliers_offset() const { return rows * padded_inputs(); }
  [[nodiscard]] std::size_t input_bytes() const {
    return multipliers_offset() + rows * blocks() * sizeof(std::int32_t);
  }
  [[nodiscard]] std::size_t output_bytes() const {
    return rows * panels * kPanelRows * sizeof(std::int64_t);
  }
};

class Driver {
 public:
  // Memory that both sides map. Each sees the other's writes only after a sync of the first
  // `bytes`.
  class Buffer {
   public:
    virtual ~Buffer() = default;
    [[nodiscard]] virtual std::uint8_t* data() = 0;
    virtual void to_device(std::size_t bytes) = 0;
    virtual void from_device(std::size_t bytes) = 0;
  };

  struct Run {
    std::string kernel;
    Shape shape;
    Buffer* weights;
    Buffer* inputs;
    Buffer* outputs;
  };

  class List {
   public:
    virtual ~List() = default;
    // Runs them in order. False if they have not ended in time. After that, or an exception, the
    // device may still be using the list and its buffers.
    virtual bool execute(std::chrono::milliseconds patience) = 0;
  };

  virtual ~Driver() = default;
  [[nodiscard]] virtual std::unique_ptr<Buffer> buffer(std::size_t bytes) = 0;
  // The runs' kernels are all in that ELF file, whose context stays open from then on. The list may
  // be executed again and again, while its buffers live.
  [[nodiscard]] virtual std::unique_ptr<List> list(const std::string& elf,
                                                   std::span<const Run> runs) = 0;
};

// The module's one symbol. It opens device 0, and the caller owns the result.
inline constexpr const char* kDriverSymbol = "plangate_xdna_driver_1";
using DriverEntry = Driver* (*)();

}  // namespace plangate::xdna
