// SPDX-License-Identifier: Apache-2.0
// Bad plug-ins and workers.
#include <algorithm>
#include <cfenv>
#include <functional>
#include <string>
#include <vector>

#include "engine/target/guarded.h"
#include "engine/target/leak_watch.h"
#include "engine/target/plugin.h"
#include "engine/target/worker/client.h"
#include "gates/checks/kernels/make.h"
#include "gates/refusals/workshop.h"

namespace plangate::gates {
namespace {

// A plug-in that takes one row of t2, and computes nothing.
pg_api idle_plugin() {
  return {
      .abi_version = PG_ABI_VERSION,
      .contract_version = PG_CONTRACT_VERSION,
      .name = "idle",
      .open = [](const char*, const char*, std::uint32_t, pg_target**, pg_caps* caps) -> int {
        *caps = {.ops = PG_BIT(PG_GEMV),
                 .kinds = PG_BIT(PG_T2),
                 .max_rows = 1,
                 .max_inputs = 4096,
                 .max_outputs = 4096,
                 .max_resident_bytes = 1 << 30};
        return PG_OK;
      },
      .close = [](pg_target*) {},
      .load_block = [](pg_target*, const pg_block*, pg_handle*) -> int { return PG_OK; },
      .release = [](pg_target*, pg_handle) {},
      .submit = [](pg_target*, const pg_op*, pg_receipt*, std::uint32_t) -> int { return PG_OK; }};
}

}  // namespace

std::vector<Provocation> target_provocations(Workshop& w) {
  const auto launch_on = [](const std::function<void(pg_api&)>& spoil) {
    pg_api api = idle_plugin();
    spoil(api);
    Rng rng(0);
    Launch launch =
        make_product(OpKind::kGemv, {make_matrix({{Kind::kT2, 128}, 8, 32}, {}, rng)}, 1, {}, rng);
    with_guards(open_plugin({api}, "", "", 1))->submit(launch.bind(launch.arrays));
  };
  const auto run_on_idle = [&w](std::size_t rows) {
    const pg_api api = idle_plugin();
    Pack pack = load_pack(w.pack(fixtures::make_model("tiny"), WeightChoice::kI8));
    pack.plan.policy = {.decode_rows = 1, .prefill_rows = rows};
    const auto target = open_plugin({api}, "", "", 1);
    const Engine engine(pack, *target, w.pool, 4);
  };
  const auto worker = [&w](const std::string& script, double seconds) {
    static_cast<void>(open_worker({{"/bin/sh", "-c", script}, seconds}, {w.pool}));
  };
  return {
      {Reason::kKernelMissing, [=] { run_on_idle(1); }},
      {Reason::kTargetLimit, [=] { run_on_idle(128); }},
      {Reason::kPluginLoad, [&] { static_cast<void>(load_plugin(w.file("not a library"))); }},
      {Reason::kPluginSymbol, [] { static_cast<void>(load_plugin("libm.so.6")); }},
      {Reason::kPluginAbi, [=] { launch_on([](pg_api& api) { ++api.abi_version; }); }},
      {Reason::kPluginCaps,
       [=] {
         launch_on([](pg_api& api) {
           api.submit = [](pg_target*, const pg_op*, pg_receipt*, std::uint32_t) -> int {
             return PG_UNSUPPORTED;
           };
         });
       }},
      {Reason::kTargetFailed,
       [=] {
         launch_on([](pg_api& api) {
           api.submit = [](pg_target*, const pg_op*, pg_receipt*, std::uint32_t) -> int {
             return PG_FAILED;
           };
         });
       }},
      {Reason::kTargetOverrun,
       [=] {
         launch_on([](pg_api& api) {
           api.submit = [](pg_target*, const pg_op* ops, pg_receipt*, std::uint32_t) -> int {
             std::fill_n(static_cast<float*>(ops->gemv.out[0]), kPanelRows, 0.0F);
             return PG_OK;
           };
         });
       }},
      {Reason::kTargetFloatMode,
       [=] {
         launch_on([](pg_api& api) {
           api.submit = [](pg_target*, const pg_op*, pg_receipt*, std::uint32_t) -> int {
             return std::fesetround(FE_UPWARD);
           };
         });
       }},
      {Reason::kTargetLeak,
       [] {
         // This process's heap is not the plug-in's alone, so the plug-in counts its own.
         static std::vector<pg_op> kept;
         pg_api api = idle_plugin();
         api.submit = [](pg_target*, const pg_op* ops, pg_receipt*, std::uint32_t) -> int {
           kept.push_back(*ops);
           return PG_OK;
         };
         const auto target = with_leak_watch(open_plugin({api}, "", "", 1), 1,
                                             [] { return kept.size() * sizeof(pg_op); });
         for (int i = 0; i < 100; ++i)
           target->submit(make_op(OpKind::kGemv, 1, Component::kDecode, Role::kHead, 0));
       }},
      {Reason::kWorkerCrashed, [=] { worker("exit 3", 30); }},
      {Reason::kWorkerTimeout, [=] { worker("sleep 30", 0.02); }},
      {Reason::kWorkerProtocol, [=] { worker("echo Welcome to the board; sleep 30", 30); }},
  };
}

}  // namespace plangate::gates
