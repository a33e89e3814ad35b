// SPDX-License-Identifier: Apache-2.0
// A port to a vendor's SDK: gemv on any OpenVINO device. The device takes the dot product of each
// group of codes, which float32 holds exactly, and the host applies the scales in 64 bits.
#include <openvino/op/convert.hpp>
#include <openvino/op/matmul.hpp>
#include <openvino/op/parameter.hpp>
#include <openvino/openvino.hpp>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "plangate_target.h"
extern "C" {
#include "gemv.h"
}

namespace {

// An NPU compiles for fixed shapes, so every product is cut into tiles of this one.
constexpr std::size_t kGroups = 4;
constexpr std::size_t kRows = 16;
constexpr std::size_t kOutputs = 128;
constexpr std::size_t kActivationGroup = 128;

std::size_t ceil_div(std::size_t n, std::size_t step) { return (n + step - 1) / step; }

// Unpacked, and padded with zeros to whole tiles.
struct Matrix {
  explicit Matrix(const Tensor& tensor)
      : outputs(tensor.info.rows),
        group(tensor.info.group),
        groups(ceil_div(ceil_div(tensor.info.cols, group), kGroups) * kGroups),
        codes(ceil_div(outputs, kOutputs) * kOutputs * groups * group),
        scales(outputs * groups),
        offsets(scales.size()) {
    for (std::size_t n = 0; n < outputs; ++n) {
      Row row{&codes[n * groups * group], &scales[n * groups], &offsets[n * groups], 0};
      unpack_row(&tensor, n, &row);
      units.push_back(std::ldexp(1.0F, row.exponent - 23));
    }
  }

  std::size_t outputs, group, groups;
  std::vector<std::int8_t> codes;
  std::vector<std::int32_t> scales, offsets;
  std::vector<float> units;
};

// x[kGroups][kRows][group] times w[kGroups][kOutputs][group], as dots[kGroups][kRows][kOutputs].
struct Tile {
  Tile(ov::Core& core, std::size_t group, std::uint32_t threads) {
    using ov::op::v0::Convert;
    using ov::op::v0::Parameter;
    const ov::ParameterVector in{
        std::make_shared<Parameter>(ov::element::i8, ov::Shape{kGroups, kRows, group}),
        std::make_shared<Parameter>(ov::element::i8, ov::Shape{kGroups, kOutputs, group})};
    const auto product = std::make_shared<ov::op::v0::MatMul>(
        std::make_shared<Convert>(in[0], ov::element::f32),
        std::make_shared<Convert>(in[1], ov::element::f32), false, true);
    // Left to itself, OpenVINO may add in bfloat16 or float16.
    ov::AnyMap settings{ov::hint::execution_mode(ov::hint::ExecutionMode::ACCURACY)};
    if (std::string(DEVICE) == "CPU")
      settings.emplace(ov::inference_num_threads(static_cast<int>(threads)));
    request =
        core.compile_model(std::make_shared<ov::Model>(product->outputs(), in), DEVICE, settings)
            .create_infer_request();
    x = request.get_input_tensor(0).data<std::int8_t>();
    w = request.get_input_tensor(1).data<std::int8_t>();
  }
  const float* run() {
    request.infer();
    return request.get_output_tensor().data<float>();
  }

  ov::InferRequest request;
  std::int8_t* x;
  std::int8_t* w;
};

}  // namespace

struct pg_target {
  Tile& tile(std::size_t group) {
    return tiles.try_emplace(group, core, group, threads).first->second;
  }

  std::uint32_t threads = 1;
  ov::Core core;
  std::map<std::size_t, Tile> tiles;
};

namespace {

std::string last_failure;

// No exception may cross the interface.
template <class Work>
int guarded(const Work& work) {
  try {
    work();
    return PG_OK;
  } catch (const std::bad_alloc&) {
    return PG_NO_MEMORY;
  } catch (const std::exception& error) {
    last_failure = error.what();
    return PG_FAILED;
  }
}

// Adds to sums[kRows][kOutputs] the groups from `first_group` on.
void add_tile(Tile& tile, const Matrix& matrix, const pg_gemv& op, std::size_t first_row,
              std::size_t rows, std::size_t first_output, std::size_t first_group,
              std::int64_t* sums) {
  const std::size_t group = matrix.group;
  const std::size_t padded = ceil_div(op.cols, 32) * 32;
  const std::size_t count = std::min(kGroups, ceil_div(op.cols, group) - first_group);
  std::fill_n(tile.x, kGroups * kRows * group, 0);
  for (std::size_t g = 0; g < kGroups; ++g) {
    const std::size_t col = (first_group + g) * group;
    for (std::size_t m = 0; m < rows && g < count; ++m)
      std::copy_n(op.codes + (first_row + m) * padded + col, std::min(group, padded - col),
                  tile.x + (g * kRows + m) * group);
    for (std::size_t n = 0; n < kOutputs; ++n)
      std::copy_n(&matrix.codes[(first_output + n) * matrix.groups * group + col], group,
                  tile.w + (g * kOutputs + n) * group);
  }
  const float* dots = tile.run();
  for (std::size_t g = 0; g < count; ++g) {
    for (std::size_t m = 0; m < rows; ++m) {
      const std::int64_t multiplier =
          op.multipliers[(first_row + m) * ceil_div(op.cols, kActivationGroup) +
                         (first_group + g) * group / kActivationGroup];
      std::int64_t total = 0;
      for (std::size_t k = 0; k < group; ++k) total += tile.x[(g * kRows + m) * group + k];
      for (std::size_t n = 0; n < std::min(kOutputs, matrix.outputs - first_output); ++n) {
        const std::size_t at = (first_output + n) * matrix.groups + first_group + g;
        const auto dot = static_cast<std::int64_t>(dots[(g * kRows + m) * kOutputs + n]);
        sums[m * kOutputs + n] +=
            multiplier * (dot * matrix.scales[at] + total * matrix.offsets[at]);
      }
    }
  }
}

void multiply(pg_target& target, const Matrix& matrix, const pg_gemv& op, std::size_t rows,
              void* out) {
  for (std::size_t row = 0; row < rows; row += kRows) {
    const std::size_t count = std::min(kRows, rows - row);
    for (std::size_t first = 0; first < matrix.outputs; first += kOutputs) {
      std::vector<std::int64_t> sums(kRows * kOutputs);
      for (std::size_t g = 0; g < matrix.groups; g += kGroups)
        add_tile(target.tile(matrix.group), matrix, op, row, count, first, g, sums.data());
      for (std::size_t m = 0; m < count; ++m) {
        for (std::size_t n = first; n < std::min(first + kOutputs, matrix.outputs); ++n) {
          const std::int64_t sum = sums[m * kOutputs + n - first];
          const std::size_t at = (row + m) * matrix.outputs + n;
          if (op.exact != 0) {
            static_cast<std::int64_t*>(out)[at] = sum;
          } else {
            static_cast<float*>(out)[at] =
                static_cast<float>(sum) * (matrix.units[n] * op.scales[row + m]);
          }
        }
      }
    }
  }
}

// The largest sum, less a term, is odd and needs 21 bits.
void require_exact_sums(Tile& tile) {
  std::fill_n(tile.x, kGroups * kRows * kActivationGroup, 127);
  std::fill_n(tile.w, kGroups * kOutputs * kActivationGroup, 127);
  tile.x[0] = 0;
  if (const float sum = tile.run()[0]; sum != 127 * 127 * 127)
    throw std::runtime_error(DEVICE " gives " + std::to_string(sum) +
                             " for 127 x 127 x 127, so its sums are not exact");
}

int open_target(const char* /*plan_json*/, const char* /*kernels_dir*/, std::uint32_t threads,
                pg_target** target, pg_caps* caps) {
  *caps = {.ops = PG_BIT(PG_GEMV),
           .kinds = PG_BIT(PG_T2) | PG_BIT(PG_I4) | PG_BIT(PG_I4_OFFSET) | PG_BIT(PG_I8),
           .basis = PG_MEASURED,
           .max_rows = 1024,
           .max_inputs = 32768,
           .max_outputs = 262144,
           .max_resident_bytes = UINT64_MAX};
  return guarded([&] {
    auto opened = std::make_unique<pg_target>();
    opened->threads = threads;
    require_exact_sums(opened->tile(kActivationGroup));
    *target = opened.release();
  });
}

int load_block(pg_target* /*target*/, const pg_block* block, pg_handle* handles) {
  return guarded([&] {
    std::vector<std::unique_ptr<Matrix>> loaded;
    for (std::uint32_t i = 0; i < block->tensor_count; ++i)
      loaded.push_back(std::make_unique<Matrix>(
          Tensor{block->tensors[i], block->base + block->tensors[i].offset}));
    for (std::size_t i = 0; i < loaded.size(); ++i)
      handles[i] = reinterpret_cast<pg_handle>(loaded[i].release());
  });
}

int submit(pg_target* target, const pg_op* ops, pg_receipt* receipts, std::uint32_t count) {
  return guarded([&] {
    for (std::uint32_t i = 0; i < count; ++i) {
      const pg_gemv& op = ops[i].gemv;
      for (std::uint32_t k = 0; k < op.matrix_count; ++k)
        multiply(*target, *reinterpret_cast<const Matrix*>(op.matrices[k]), op, ops[i].rows,
                 op.out[k]);
      receipts[i].kernel_rows = ceil_div(ops[i].rows, kRows) * kRows;
    }
  });
}

}  // namespace

const pg_api* plangate_target() {
  static const pg_api api{
      .abi_version = PG_ABI_VERSION,
      .contract_version = PG_CONTRACT_VERSION,
      .name = "openvino:" DEVICE,
      .open = open_target,
      .close = [](pg_target* target) { delete target; },
      .load_block = load_block,
      .release = [](pg_target*, pg_handle handle) { delete reinterpret_cast<Matrix*>(handle); },
      .submit = submit,
      .last_error = [](pg_target*) { return last_failure.c_str(); }};
  return &api;
}
