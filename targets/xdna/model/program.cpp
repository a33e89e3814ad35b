// SPDX-License-Identifier: Apache-2.0
#include "targets/xdna/model/program.h"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>
#include <utility>

namespace plangate::xdna {
namespace {

constexpr std::size_t kWord = 4;
constexpr std::size_t kVectorWords = kVectorBytes / kWord;
constexpr std::size_t kSumWords = kPanelRows * sizeof(std::int64_t) / kWord;
constexpr std::size_t kStackBytes = 2048;
constexpr std::size_t kMostDecodeRows = 16;

// Decode multiplies int4 where it can. Prefill expands every kind to block floating point: int8
// codes and integer multipliers, under the row's exponent.
Multiply multiply_for(const Shape& shape) {
  if (shape.rows > kMostDecodeRows) return {8, 8, 8, 8};
  return shape.format.kind == Kind::kI8 ? Multiply{4, 8, 8, 8} : Multiply{4, 16, 16, 4};
}

MemoryMap map_for(const Shape& shape, std::size_t rows, std::size_t panels,
                  std::size_t extra_bytes) {
  std::size_t next = 0;
  const auto take = [&](std::size_t bytes) {
    return std::exchange(next, next + round_up(bytes, 64));
  };
  const auto pair = [&](std::size_t bytes) { return std::array{take(bytes), take(bytes)}; };
  MemoryMap map{pair(panels * shape.layout().tile_bytes(kTileCols)), pair(rows * kTileCols),
                pair(rows * 2 * kWord), take(panels * kPanelRows),
                take(panels * rows * kSumWords * kWord)};
  map.bytes = next + extra_bytes;
  return map;
}

[[noreturn]] void refuse_fit(const Shape& shape, std::string_view problem) {
  refuse(Reason::kTargetLimit,
         fmt::format("a kernel of {} rows for {} does not fit the array: {}", shape.rows,
                     describe(shape.format), problem),
         "use other --weights, a kernel of other rows, or another --device");
}

}  // namespace

Program::Program(const Shape& kernel, const Device& device)
    : shape(kernel), columns(device.columns), multiply(multiply_for(kernel)) {
  if (shape.rows % multiply.m != 0)
    refuse_fit(shape, fmt::format("its multiply takes {} rows at once", multiply.m));
  const std::size_t expanded = kTileCols * kPanelRows * multiply.weight_bits / 8 +
                               2 * kTileCols / shape.format.group * kPanelRows * kWord;
  // The most rows that fit, since each block of rows reads all the weights again.
  for (block_rows = std::min<std::size_t>(shape.rows, 128); block_rows >= multiply.m;
       block_rows -= multiply.m) {
    l1 = map_for(shape, block_rows, 1, expanded + kStackBytes);
    l2 = map_for(shape, block_rows, kCoresPerColumn, 0);
    if (shape.rows % block_rows == 0 && l1.bytes <= device.l1_bytes && l2.bytes <= device.l2_bytes)
      break;
  }
  if (block_rows < multiply.m)
    refuse_fit(
        shape,
        fmt::format("at the least it needs {} of a core's {} bytes, and {} of a memory tile's {}",
                    l1.bytes, device.l1_bytes, l2.bytes, device.l2_bytes));
  static_cast<void>(
      routes(std::min(kTileCols, shape.padded_inputs()), std::min(kCoresPerColumn, shape.panels)));
}

Routes Program::routes(std::size_t cols, std::size_t cores) const {
  const std::size_t vectors = shape.layout().tile_bytes(cols) / kVectorBytes;
  const std::size_t words = cols / kWord;
  const std::size_t blocks = ceil_div(cols, 128);
  const std::size_t quads = multiply.k / kWord;
  // Rows of `width` words, which lie `pitch` words apart in DRAM and close together on the chip.
  const auto plain = [](std::string_view what, std::size_t rows, std::size_t own_rows,
                        std::size_t width, std::size_t pitch) {
    return Route{{Dma::kShim, what, {{rows, pitch}, {width, 1}}},
                 {Dma::kMemoryTile, what, {{rows, width}, {width, 1}}},
                 {Dma::kMemoryTile, what, {{own_rows, width}, {width, 1}}},
                 {Dma::kCore, what, {{own_rows, width}, {width, 1}}}};
  };
  Routes all{
      .weights = {{Dma::kShim,
                   "weights",
                   {{cores, shape.layout().panel_bytes() / kWord},
                    {vectors, kVectorWords},
                    {kVectorWords, 1}}},
                  {Dma::kMemoryTile,
                   "weights",
                   {{cores * vectors, kVectorWords}, {kVectorWords, 1}}},
                  {Dma::kMemoryTile, "weights", {{vectors, kVectorWords}, {kVectorWords, 1}}},
                  {Dma::kCore, "weights", {{vectors, kVectorWords}, {kVectorWords, 1}}}},
      .codes = plain("activations", block_rows, block_rows, words, shape.padded_inputs() / kWord),
      .multipliers = plain("multipliers", block_rows, block_rows, blocks, shape.blocks()),
      .exponents = plain("exponents", cores, 1, kPanelRows / kWord, kPanelRows / kWord),
      .sums = plain("sums", block_rows, block_rows, kSumWords, kSumWords)};
  // The memory tile cuts activations into the multiply's operands on their way to the cores.
  all.codes.l2_inner = {Dma::kMemoryTile,
                        "activations",
                        {{block_rows / multiply.m, multiply.m * words},
                         {cols / multiply.k, quads},
                         {multiply.m, words},
                         {quads, 1}}};
  all.sums.l2_inner = {Dma::kMemoryTile, "sums", {{block_rows, cores * kSumWords}, {kSumWords, 1}}};
  all.sums.l2_outer = {
      Dma::kMemoryTile, "sums", {{block_rows, cores * kSumWords}, {cores * kSumWords, 1}}};
  all.sums.dram = {
      Dma::kShim, "sums", {{block_rows, shape.panels * kSumWords}, {cores * kSumWords, 1}}};
  return all;
}

// Columns that work at once share one read of the activations.
std::size_t Program::dram_bytes() const {
  return shape.layout().bytes() * (shape.rows / block_rows) +
         shape.input_bytes() * ceil_div(shape.panels, columns * kCoresPerColumn) +
         shape.output_bytes();
}

double Program::seconds(const Device& device) const {
  const std::size_t busy_panels = round_up(shape.panels, columns * kCoresPerColumn);
  const auto products =
      static_cast<double>(shape.rows * shape.padded_inputs() * busy_panels * kPanelRows);
  return device.launch_seconds + static_cast<double>(shape.rows) * device.row_seconds +
         std::max(static_cast<double>(dram_bytes()) / device.bytes_per_second,
                  products / device.products_per_second);
}

}  // namespace plangate::xdna
