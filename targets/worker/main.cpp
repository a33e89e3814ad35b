// SPDX-License-Identifier: Apache-2.0
// plangate-worker: hosts a plug-in or the CPU target behind the worker protocol. It needs only
// the runtime's libraries, so it cross-compiles for a board.
#include <fmt/core.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/target/plugin.h"
#include "engine/target/worker/server.h"
#include "targets/cpu/cpu_target.h"

int main(int argc, char** argv) {
  using namespace plangate;
  std::vector<std::string_view> arguments(argv + 1, argv + argc);
  const bool pipe_only = std::erase(arguments, "--no-shared-memory") != 0;
  const bool emulated = std::erase(arguments, "--emulated") != 0;
  if (arguments.size() != 1 || arguments[0].starts_with('-') || isatty(STDIN_FILENO) != 0) {
    std::fputs(
        "usage: plangate ... --target 'exec:plangate-worker [--emulated] [--no-shared-memory] "
        "(PLUGIN.so | cpu "
        "| cpu:ISA)'\n",
        stderr);
    return 2;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);  // A hung kernel must not outlive whoever started it.
  try {
    std::optional<ThreadPool> pool;
    const auto open = [&](const std::string& plan_json, const Path& kernels_dir,
                          std::size_t threads) {
      if (const auto isa = cpu::isa_named_by(arguments[0]))
        return cpu::open_target(*isa, pool.emplace(threads));
      return open_plugin(load_plugin(std::filesystem::absolute(arguments[0])), plan_json,
                         kernels_dir, threads);
    };
    serve_worker(open, {.share_memory = !pipe_only, .emulated = emulated});
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "plangate-worker: {}\n", error.what());
    return 2;
  }
}
