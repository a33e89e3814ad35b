// SPDX-License-Identifier: Apache-2.0
#include "targets/hexagon/hexagon_target.h"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "engine/target/listed.h"
#include "engine/target/worker/client.h"

namespace plangate::hexagon {
namespace {

constexpr const char* kTarget = "hexagon";
constexpr const char* kInstall =
    "install clang-19, lld-19, llvm-19 and qemu-user, as scripts/test does, and build again";
// Emulated scalar floats are this slow on a busy machine.
constexpr double kSlowestProductsPerSecond = 5e5;

Path find_emulator() {
  std::istringstream folders(environment("PATH").value_or("/usr/bin"));
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (Path program = Path(folder) / "qemu-hexagon";
        !folder.empty() && access(program.c_str(), X_OK) == 0)
      return program;
  }
  refuse(Reason::kTargetUnavailable, "target hexagon runs under qemu-hexagon, which is not on PATH",
         kInstall);
}

std::shared_ptr<const KernelSet> open_set(const TargetOptions& options) {
  const Path built = beside_this_program("../kernels").lexically_normal() / kTarget;
  const Path folder = options.kernels_for(kTarget).value_or(built);
  if (folder == built && !is_folder(built))
    refuse(Reason::kTargetUnavailable,
           fmt::format("this build has no Hexagon kernels in {}", built.string()), kInstall);
  return std::make_shared<const KernelSet>(folder, kTarget, options.trusted_keys());
}

}  // namespace

Kernels::Kernels(const TargetOptions& options)
    : set_(open_set(options)), emulator_(find_emulator()), timeout_seconds_(options.timeout) {
  const std::vector<KernelEntry>& entries = set_->code().table.value().entries;
  if (std::ranges::any_of(
          entries, [&](const KernelEntry& entry) { return entry.file != entries.front().file; }))
    refuse(Reason::kManifestInvalid,
           set_->code().folder + " spreads its kernels over several files",
           "link them into one worker");
  program_ = set_->sealed(entries.front().file);
}

std::unique_ptr<Target> Kernels::open(const TargetSetup& setup, bool guarded,
                                      const Path& trace) const {
  if (setup.plan != nullptr) set_->code().table.value().check(*setup.plan);
  // QEMU 7.2 runs v73 code only as v67, which is safe while no newer instruction is used.
  std::vector<std::string> arguments{emulator_, "-cpu", "v67"};
  if (!trace.empty()) {
    // Releases differ in what they call one packet to a block, and ignore a variable that they
    // lack.
    arguments.insert(arguments.begin(), {"env", "QEMU_SINGLESTEP=1", "QEMU_ONE_INSN_PER_TB=1"});
    arguments.insert(arguments.end(), {"-d", "exec,nochain", "-D", trace});
  }
  arguments.push_back(program_);
  auto worker =
      open_worker({arguments, timeout_seconds_, guarded, kSlowestProductsPerSecond}, setup);
  return with_code(std::move(worker), set_->code(), set_);
}

}  // namespace plangate::hexagon
