// SPDX-License-Identifier: Apache-2.0
// Google Benchmark for every row of the gemv table and the heavy host kernels, on one core, in
// cache.
#include <benchmark/benchmark.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "engine/base/rng.h"
#include "engine/container/tiles.h"
#include "engine/host/kernels.h"
#include "targets/cpu/gemv.h"

namespace plangate {
namespace {

constexpr std::size_t kCols = 2048;
constexpr std::size_t kOutputs = 256;
constexpr std::size_t kDim = 128;

void count_products(benchmark::State& state, std::size_t each) {
  state.counters["MAC"] =
      benchmark::Counter(static_cast<double>(each), benchmark::Counter::kIsIterationInvariantRate);
}

std::vector<float> noise(std::size_t count) {
  Rng rng(count);
  std::vector<float> values(count);
  for (float& value : values) value = rng.uniform(-1, 1);
  return values;
}

void gemv(benchmark::State& state, const cpu::GemvKernel& kernel, std::size_t group) {
  const auto rows = static_cast<std::size_t>(state.range(0));
  const Layout layout{{kernel.kind, group}, kOutputs, kCols};
  Rng rng(1);
  const std::vector<std::uint8_t> bytes =
      encode_matrix(layout, [&](std::size_t /*row*/, CodeRow& out) {
        for (std::int8_t& code : out.codes)
          code =
              static_cast<std::int8_t>(rng.between(min_code(kernel.kind), max_code(kernel.kind)));
        for (std::uint16_t& scale : out.scales) scale = to_f16(rng.uniform(0.5F, 1));
      });
  const Pages aligned(bytes.size());
  std::ranges::copy(bytes, aligned.data());
  const MatrixView matrix{layout, aligned.data()};
  std::vector<std::int8_t> codes(rows * kCols);
  for (std::int8_t& code : codes) code = static_cast<std::int8_t>(rng.between(-127, 127));
  const std::vector<std::int32_t> multipliers(rows * kCols / contract::kActivationGroup, 700);
  const std::vector<float> scales = noise(rows);
  std::vector<float> out(rows * kOutputs);
  const pg_gemv op{.cols = kCols,
                   .matrix_count = 1,
                   .outputs = {kOutputs},
                   .codes = codes.data(),
                   .multipliers = multipliers.data(),
                   .scales = scales.data(),
                   .out = {out.data()}};
  ThreadPool pool(1);
  cpu::Gemv runner(kernel.isa, pool);
  while (state.KeepRunning()) runner.run(op, rows, std::array{&matrix});
  count_products(state, rows * kOutputs * kCols);
}

void attend(benchmark::State& state, const HostKernels& kernels) {
  const auto count = static_cast<std::size_t>(state.range(0));
  const std::vector<float> values = noise(contract::kAttentionBlock * kDim);
  const Pages cache(2 * values.size());
  kernels.to_halves(values.data(), reinterpret_cast<std::uint16_t*>(cache.data()), values.size());
  std::vector<const float*> queries(count);
  for (std::size_t i = 0; i < count; ++i) queries[i] = &values[i * kDim];
  const std::vector<std::uint32_t> first_seen(count);
  const std::vector<std::uint32_t> visible(count, contract::kAttentionBlock);
  std::vector<float> partials(count * (kDim + 2));
  while (state.KeepRunning())
    kernels.attend({queries.data(), first_seen.data(), visible.data(), count, kDim, 2, cache.data(),
                    cache.data(), partials.data()});
  count_products(state, 2 * count * values.size());
}

void delta_step(benchmark::State& state, const HostKernels& kernels) {
  Scratch<float> matrix;
  matrix.reserve(kDim * kDim);
  std::vector<float> x = noise(2 * kDim);
  kernels.l2_normalise(x.data(), 1, kDim);
  while (state.KeepRunning())
    kernels.delta_step({matrix.data(), matrix.data(), kDim, kDim, x.data(), x.data(), x.data(),
                        0.9F, 0.5F, &x[kDim]});
  count_products(state, 4 * kDim * kDim);
}

void float_panel(benchmark::State& state, const HostKernels& kernels) {
  const auto rows = static_cast<std::size_t>(state.range(0));
  const std::vector<std::uint8_t> weights =
      encode_floats({{.kind = Kind::kBf16}, kPanelRows, kCols}, noise(kPanelRows * kCols));
  const std::vector<float> x = noise(rows * kCols);
  std::vector<float> out(rows * kPanelRows);
  while (state.KeepRunning())
    kernels.float_panel(
        {Kind::kBf16, weights.data(), kCols, x.data(), rows, out.data(), kPanelRows, kPanelRows});
  count_products(state, rows * kPanelRows * kCols);
}

void register_row_kernels(const std::string& prefix, const HostKernels& kernels) {
  const auto add = [&](const std::string& name,
                       const std::function<void(const float*, float*)>& body) {
    benchmark::RegisterBenchmark((prefix + name).c_str(), [body](benchmark::State& state) {
      const std::vector<float> x = noise(kCols);
      std::vector<float> out(kCols);
      while (state.KeepRunning()) body(x.data(), out.data());
      state.SetItemsProcessed(static_cast<std::int64_t>(state.iterations() * kCols));
    });
  };
  add("rms_norm", [&](const float* x, float* out) { kernels.rms_norm(x, x, 1e-6F, out, kCols); });
  add("silu_gate", [&](const float* x, float* out) { kernels.silu_gate(x, x, out, kCols); });
  add("sigmoid_gate", [&](const float* x, float* out) { kernels.sigmoid_gate(x, x, out, kCols); });
  add("add", [&](const float* x, float* out) { kernels.add(x, x, out, kCols); });
  add("hadamard", [&](const float* /*x*/, float* out) { kernels.hadamard(out, kCols, 1024); });
  add("rope", [&](const float* x, float* out) { kernels.rope(out, x, x, kCols / 2); });
  add("argmax",
      [&](const float* x, float* /*out*/) { benchmark::DoNotOptimize(kernels.argmax(x, kCols)); });
  add("quantize", [&](const float* x, float* out) {
    std::array<std::int32_t, kCols / contract::kActivationGroup> multipliers{};
    kernels.quantize(x, kCols, reinterpret_cast<std::int8_t*>(out), multipliers.data());
  });
}

void register_all() {
  for (const Isa isa : available_isas()) {
    const std::string prefix = fmt::format("{}/", name_of(isa));
    for (const cpu::GemvKernel& kernel : cpu::gemv_kernels(isa).by_kind) {
      for (const std::size_t group : {32, 128}) {
        if (!is_storable({kernel.kind, group})) continue;
        benchmark::RegisterBenchmark(
            fmt::format("{}gemv/{}/g{}", prefix, name_of(kernel.kind), group).c_str(), gemv, kernel,
            group)
            ->Arg(1)
            ->Arg(4)
            ->Arg(16)
            ->Arg(128);
      }
    }
    const HostKernels& kernels = host_kernels(isa);
    benchmark::RegisterBenchmark((prefix + "attend").c_str(), attend, kernels)->Arg(2)->Arg(48);
    benchmark::RegisterBenchmark((prefix + "delta_step").c_str(), delta_step, kernels);
    benchmark::RegisterBenchmark((prefix + "float_panel").c_str(), float_panel, kernels)
        ->Arg(1)
        ->Arg(48);
    register_row_kernels(prefix, kernels);
  }
}

}  // namespace
}  // namespace plangate

int main(int argc, char** argv) {
  plangate::register_all();
  benchmark::Initialize(&argc, argv);
  return benchmark::ReportUnrecognizedArguments(argc, argv) ||
                 benchmark::RunSpecifiedBenchmarks() == 0
             ? 1
             : 0;
}
