// SPDX-License-Identifier: Apache-2.0
#include "targets/xdna/model/array.h"

#include <algorithm>
#include <chrono>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/pages.h"
#include "targets/xdna/model/core.h"

namespace plangate::xdna {
namespace {

// A shim, a memory tile and four cores.
class Column {
 public:
  Column(const Program& program, Bytes weights, Bytes inputs, std::span<std::uint8_t> outputs)
      : program_(program),
        layout_(program.shape.layout()),
        weights_(weights),
        inputs_(inputs),
        outputs_(outputs),
        l2_(program.l2.bytes),
        stream_(program.l2.bytes),
        cores_(kCoresPerColumn, Core(program)) {}

  void run(std::size_t first_panel, std::size_t first_row) {
    const Shape& shape = program_.shape;
    const MemoryMap& l1 = program_.l1;
    const MemoryMap& l2 = program_.l2;
    used_ = std::min(kCoresPerColumn, shape.panels - first_panel);
    Routes routes = program_.routes(std::min(kTileCols, shape.padded_inputs()), used_);
    fetch(routes.exponents, weights_, layout_.exponents_offset() + first_panel * kPanelRows,
          l2.exponents, l1.exponents, true);
    for (Core& core : cores_) core.clear_sums();
    for (std::size_t col = 0; col < shape.padded_inputs(); col += kTileCols) {
      const std::size_t cols = std::min(kTileCols, shape.padded_inputs() - col);
      const std::size_t half = col / kTileCols % 2;
      if (cols < kTileCols) routes = program_.routes(cols, used_);
      fetch(routes.weights, weights_,
            first_panel * layout_.panel_bytes() + col / kTileCols * layout_.tile_bytes(kTileCols),
            l2.weights[half], l1.weights[half], true);
      fetch(routes.codes, inputs_, first_row * shape.padded_inputs() + col, l2.codes[half],
            l1.codes[half], false);
      fetch(routes.multipliers, inputs_,
            shape.multipliers_offset() +
                (first_row * shape.blocks() + col / 128) * sizeof(std::int32_t),
            l2.multipliers[half], l1.multipliers[half], false);
      for (std::size_t i = 0; i < used_; ++i) cores_[i].add_tile(half, cols);
    }
    for (std::size_t i = 0; i < used_; ++i) {
      routes.sums.l1.gather(cores_[i].memory(), l1.sums, stream_.data());
      routes.sums.l2_inner.scatter(stream_.data(), l2_,
                                   l2.sums + i * kPanelRows * sizeof(std::int64_t));
    }
    routes.sums.l2_outer.gather(l2_, l2.sums, stream_.data());
    routes.sums.dram.scatter(
        stream_.data(), outputs_,
        (first_row * shape.panels + first_panel) * kPanelRows * sizeof(std::int64_t));
  }

 private:
  // With `split`, each core gets its own part; otherwise all get the same.
  void fetch(const Route& route, Bytes dram, std::size_t from, std::size_t l2_at, std::size_t l1_at,
             bool split) {
    route.dram.gather(dram, from, stream_.data());
    route.l2_outer.scatter(stream_.data(), l2_, l2_at);
    for (std::size_t i = 0; i < used_; ++i) {
      if (split || i == 0)
        route.l2_inner.gather(l2_, l2_at + i * route.l2_inner.words() * 4, stream_.data());
      route.l1.scatter(stream_.data(), cores_[i].memory(), l1_at);
    }
  }

  const Program& program_;
  Layout layout_;
  Bytes weights_;
  Bytes inputs_;
  std::span<std::uint8_t> outputs_;
  std::vector<std::uint8_t> l2_;
  std::vector<std::uint8_t> stream_;
  std::vector<Core> cores_;
  std::size_t used_ = 0;
};

class ModelBuffer final : public Driver::Buffer {
 public:
  explicit ModelBuffer(std::size_t bytes) : pages_(bytes) {}

  [[nodiscard]] std::uint8_t* data() override { return pages_.data(); }
  void to_device(std::size_t /*bytes*/) override {}
  void from_device(std::size_t /*bytes*/) override {}

 private:
  Pages pages_;
};

class ModelList final : public Driver::List {
 public:
  ModelList(std::span<const Driver::Run> runs, const Device& device, ThreadPool& pool)
      : pool_(pool) {
    for (const Driver::Run& run : runs) runs_.emplace_back(run, Program(run.shape, device));
  }

  bool execute(std::chrono::milliseconds /*patience*/) override {
    for (const auto& [run, program] : runs_)
      xdna::execute(program, {run.weights->data(), run.shape.layout().bytes()},
                    {run.inputs->data(), run.shape.input_bytes()},
                    {run.outputs->data(), run.shape.output_bytes()}, pool_);
    return true;
  }

 private:
  std::vector<std::pair<Driver::Run, Program>> runs_;
  ThreadPool& pool_;
};

class ModelDriver final : public Driver {
 public:
  ModelDriver(const Device& device, ThreadPool& pool) : device_(device), pool_(pool) {}

  [[nodiscard]] std::unique_ptr<Buffer> buffer(std::size_t bytes) override {
    return std::make_unique<ModelBuffer>(bytes);
  }
  [[nodiscard]] std::unique_ptr<List> list(const std::string& /*elf*/,
                                           std::span<const Run> runs) override {
    return std::make_unique<ModelList>(runs, device_, pool_);
  }

 private:
  const Device& device_;
  ThreadPool& pool_;
};

// Whether a block of rows is all padding, which the model answers without walking its tiles.
bool is_padding(const Shape& shape, Bytes inputs, std::size_t row) {
  return load<std::int32_t>(
             &inputs[shape.multipliers_offset() + row * shape.blocks() * sizeof(std::int32_t)]) ==
         0;
}

}  // namespace

void execute(const Program& program, Bytes weights, Bytes inputs, std::span<std::uint8_t> outputs,
             ThreadPool& pool) {
  const Shape& shape = program.shape;
  const std::size_t shares = ceil_div(shape.panels, kCoresPerColumn);
  pool.for_each(std::min(program.columns, shares), [&](std::size_t index, std::size_t /*thread*/) {
    Column column(program, weights, inputs, outputs);
    for (std::size_t share = index; share < shares; share += program.columns) {
      for (std::size_t row = 0; row < shape.rows && !is_padding(shape, inputs, row);
           row += program.block_rows)
        column.run(share * kCoresPerColumn, row);
    }
  });
}

std::unique_ptr<Driver> model_driver(const Device& device, ThreadPool& pool) {
  return std::make_unique<ModelDriver>(device, pool);
}

}  // namespace plangate::xdna
