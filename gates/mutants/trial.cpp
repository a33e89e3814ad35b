// SPDX-License-Identifier: Apache-2.0
#include "gates/mutants/trial.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <utility>

#include "gates/checks/kernels/make.h"
#include "gates/checks/table.h"
#include "targets/cpu/cpu_target.h"

namespace plangate::gates {
namespace {

constexpr double kNmseLimit = 5e-4;

// What the mutated engine gives for a product of uniform floats, or a step on zeroed state.
std::vector<float> outputs_of(Launch launch, const TargetOpener& open, const HostKernels& host_math,
                              ThreadPool& pool) {
  const std::unique_ptr<Target> target = open({pool});
  Rng rng(1);
  for (std::size_t row = 0; is_product(launch.op) && row < launch.op.rows; ++row) {
    const std::size_t cols = launch.op.gemv.cols;
    std::vector<float> x = make_floats(cols, Values::kOrdinary, rng);
    host_math.silu_gate(x.data(), x.data(), x.data(), cols);
    elements<float>(launch.arrays[kScales])[row] = host_math.quantize(
        x.data(), cols, &elements<std::int8_t>(launch.arrays[kCodes])[row * cols],
        &elements<std::int32_t>(
            launch.arrays[kMultipliers])[row * cols / contract::kActivationGroup]);
  }
  pg_op op = launch.bind(launch.arrays);
  std::vector<Owned> owned;
  for_each_weight(op, [&](pg_handle& handle) {
    const MatrixView& view = launch.weights[owned.size()]->view;
    const pg_tensor described = describe_tensor("weights", view.layout, 0);
    handle =
        owned.emplace_back(std::move(load_tensors(*target, view.data, -1, {&described, 1}).front()))
            .get();
  });
  if (!is_product(op))
    sequence_of(op).buffer = owned.emplace_back(*target, target->alloc(state_bytes(op))).get();
  target->submit(op);
  const std::span<float> out = elements<float>(launch.arrays.back());
  return {out.begin(), out.end()};
}

bool nmse_catches(const Subject& mutated, ThreadPool& pool) {
  Rng rng(0);
  pg_op attention = make_op(OpKind::kAttnStep, 1, Component::kDecode, Role::kAttn, 0);
  set_shape(attention.attn, {.heads = 4, .kv_heads = 2, .head_dim = 64}, KvType::kF16, 64);
  pg_op delta = make_op(OpKind::kGdnStep, 1, Component::kDecode, Role::kGdn, 0);
  set_shape(delta.gdn, {2, 4, 32, 32, 4});
  const TargetOpener good = [](const TargetSetup& setup) {
    return cpu::open_target(best_isa(), setup.pool);
  };
  for (const std::size_t rows : {1, 8}) {
    for (const Launch& launch :
         {make_product(OpKind::kGemv, {make_matrix({{Kind::kT2, 128}, 256, 1024}, {}, rng)}, rows,
                       {}, rng),
          make_step(attention, {rows}, rng), make_step(delta, {rows}, rng)}) {
      const std::vector<float> expected = outputs_of(launch, good, host_kernels(best_isa()), pool);
      const std::vector<float> actual =
          outputs_of(launch, mutated.open_target, *mutated.host_math, pool);
      double error = 0;
      double signal = 0;
      for (std::size_t i = 0; i < expected.size(); ++i) {
        error += std::pow(expected[i] - actual[i], 2);
        signal += std::pow(expected[i], 2);
      }
      if (!(error <= kNmseLimit * signal)) return true;
    }
  }
  return false;
}

}  // namespace

std::vector<Mutant> all_mutants() {
  std::vector<Mutant> mutants;
  for (const auto family : {product_mutants, rotation_mutants, state_mutants, draft_mutants,
                            call_mutants, batch_mutants, program_mutants})
    std::ranges::move(family(), std::back_inserter(mutants));
  std::stable_sort(mutants.begin(), mutants.end(),
                   [](const Mutant& a, const Mutant& b) { return a.id < b.id; });
  return mutants;
}

Trial try_mutant(const Mutant& mutant, const Pack& pack, const Options& options, ThreadPool& pool) {
  HostKernels host_math = host_kernels(best_isa());
  if (mutant.spoil_host_math) mutant.spoil_host_math(host_math);
  Pack engine_pack = pack;
  if (mutant.spoil_plan) mutant.spoil_plan(engine_pack.plan);
  const TargetOpener open = [&](const TargetSetup& setup) {
    std::unique_ptr<Target> target = cpu::open_target(best_isa(), setup.pool);
    if (!mutant.in_programs) target = std::make_unique<SingleSteps>(std::move(target));
    return mutant.wrap ? mutant.wrap(std::move(target)) : std::move(target);
  };
  const Subject subject{.pack = pack,
                        .open_target = open,
                        .host_math = &host_math,
                        .engine_pack = &engine_pack,
                        .wrap_draft_head = mutant.wrap_draft_head,
                        .spoil_step = mutant.spoil_step};

  Trial trial{.nmse_caught = nmse_catches(subject, pool)};
  for (const Gate& gate :
       select_gates({"kernels", "forward", "invariance", "launches", "batch", "draft"})) {
    // A fault that shows alone is left to the gates that locate it.
    if (mutant.gate.empty() ? gate.name == "batch" && !mutant.id.empty() : gate.name != mutant.gate)
      continue;
    // This gate sees only the target and the host's math.
    if (gate.name == "kernels" && !mutant.wrap && !mutant.spoil_host_math) continue;
    const Result result = run_gate(gate, {subject, options, pool});
    if (result.failures.empty()) continue;
    trial.failure = result.failures.front();
    if (!mutant.at || trial.failure.where["op"] == Json(*mutant.at)) trial.gate = gate.name;
    break;
  }
  return trial;
}

}  // namespace plangate::gates
