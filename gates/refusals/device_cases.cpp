// SPDX-License-Identifier: Apache-2.0
// Bad kernel sets, profiles and baselines, and devices that are absent, busy or stuck.
#include <array>
#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/target/lease.h"
#include "engine/target/signed/kernel_set.h"
#include "gates/checks/cost/baseline.h"
#include "gates/checks/kernels/make.h"
#include "gates/launch/rig.h"
#include "gates/refusals/workshop.h"
#include "targets/registry/registry.h"
#include "targets/xdna/host.h"

namespace plangate::gates {
namespace {

// Takes every list, and finishes none.
class StuckDriver final : public xdna::Driver {
  struct Memory final : Buffer {
    explicit Memory(std::size_t size) : bytes(size) {}
    std::uint8_t* data() override { return bytes.data(); }
    void to_device(std::size_t /*bytes*/) override {}
    void from_device(std::size_t /*bytes*/) override {}
    std::vector<std::uint8_t> bytes;
  };
  struct Stuck final : List {
    bool execute(std::chrono::milliseconds /*patience*/) override { return false; }
  };

  std::unique_ptr<Buffer> buffer(std::size_t bytes) override {
    return std::make_unique<Memory>(bytes);
  }
  std::unique_ptr<List> list(const std::string& /*elf*/, std::span<const Run> /*runs*/) override {
    return std::make_unique<Stuck>();
  }
};

void launch_on_a_stuck_device(ThreadPool& pool) {
  const TargetOpener open = [](const TargetSetup& /*setup*/) {
    return xdna::open_host({"stuck",
                            std::make_unique<StuckDriver>(),
                            {.table = universal_table(std::array{OpKind::kGemv})}},
                           nullptr);
  };
  Rng rng(0);
  const Launch launch =
      make_product(OpKind::kGemv, {make_matrix({{Kind::kT2, 128}, 8, 32}, {}, rng)}, 1, {}, rng);
  if (const auto fault = Rig(open, pool).submit({&launch, 1}); fault && fault->refusal)
    throw Refusal(*fault->refusal);
}

// Signs a folder that has one kernel, spoils it, and opens it.
void open_signed(Workshop& w, std::string_view kernel,
                 const std::function<void(const Path& folder, Path& key)>& spoil) {
  const Path folder = w.fresh();
  const std::string stem = w.fresh();
  make_folders(folder);
  write_file(folder / "kernel", kernel);
  minisign::generate_keys(stem);
  sign_kernel_set(folder, minisign::read_secret_key(stem + ".key", {}));
  Path key = stem + ".pub";
  spoil(folder, key);
  const KernelSet set(folder, "", {&key, 1});
}

}  // namespace

std::vector<Provocation> device_provocations(Workshop& w) {
  return {
      {Reason::kKeyInvalid,
       [&] {
         open_signed(w, "code",
                     [](const Path& /*folder*/, Path& key) { key.replace_extension(".key"); });
       }},
      {Reason::kKernelsUnsigned,
       [&] {
         open_signed(w, "code", [](const Path& folder, Path& /*key*/) {
           std::filesystem::remove(folder / kSignatureFile);
         });
       }},
      {Reason::kKernelsUntrusted,
       [&] {
         open_signed(w, "code", [](const Path& folder, Path& key) {
           minisign::generate_keys(folder / "other");
           key = folder / "other.pub";
         });
       }},
      {Reason::kKernelsAltered,
       [&] {
         open_signed(w, "code", [](const Path& folder, Path& /*key*/) {
           write_file(folder / "kernel", "coda");
         });
       }},
      {Reason::kKernelEmpty,
       [&] { open_signed(w, "", [](const Path& /*folder*/, Path& /*key*/) {}); }},
      {Reason::kManifestInvalid,
       [&] {
         open_signed(w, "code", [](const Path& folder, Path& /*key*/) {
           Json manifest = read_json(folder / kManifestFile);
           manifest["files"].items().front()["file"] = "../kernel";
           write_file(folder / kManifestFile, manifest.dump());
           sign_kernel_set(folder, {});
         });
       }},
      {Reason::kTargetUnavailable,
       [&] {
         static_cast<void>(target_named("xdna:" + w.fresh().string(), {}, Hosting::kInProcess));
       }},
      {Reason::kDeviceProfileInvalid, [&] { const xdna::Device device(w.file("figures: [")); }},
      {Reason::kDeviceBusy,
       [&] {
         const Path folder = w.fresh();
         const Lease first(folder, "npu", 0);
         const Lease second(folder, "npu", 0);
       }},
      {Reason::kDeviceTimeout, [&] { launch_on_a_stuck_device(w.pool); }},
      {Reason::kBaselineMismatch,
       [&] {
         const auto target = cpu::open_target(Isa::kScalar, w.pool);
         const auto identity = [&](WeightChoice weights) {
           return cost_identity(load_pack(w.pack(w.source, weights)), *target, 1);
         };
         check_comparable({identity(WeightChoice::kI4)}, identity(WeightChoice::kI8),
                          "baseline.json");
       }},
  };
}

}  // namespace plangate::gates
