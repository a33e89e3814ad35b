// SPDX-License-Identifier: Apache-2.0
// plangate-worker: hosts a plug-in or the CPU target behind the worker protocol. It needs only
// the runtime's libraries, so it cross-compiles for a board.
#include <fmt/core.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/target/forwarding.h"
#include "engine/target/plugin.h"
#include "engine/target/worker/server.h"
#include "targets/cpu/cpu_target.h"

int main(int argc, char** argv) {
  using namespace plangate;
  std::vector<std::string_view> arguments(argv + 1, argv + argc);
  const bool pipe_only = std::erase(arguments, "--no-shared-memory") != 0;
  const bool emulated = std::erase(arguments, "--emulated") != 0;
  const bool single_steps = std::erase(arguments, "--single-steps") != 0;
  double delay = 0;
  if (const auto flag = std::ranges::find(arguments, "--delay"); arguments.end() - flag > 1) {
    const std::string given(flag[1]);
    char* end = nullptr;
    delay = std::strtod(given.c_str(), &end);
    if (*end == '\0' && delay >= 0 && delay <= 1e6) arguments.erase(flag, flag + 2);
  }
  if (arguments.size() != 1 || arguments[0].starts_with('-') || isatty(STDIN_FILENO) != 0) {
    std::fputs(
        "usage: plangate ... --target 'exec:plangate-worker [--emulated] [--no-shared-memory] "
        "[--single-steps] [--delay MS] "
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
      const auto isa = cpu::isa_named_by(arguments[0]);
      std::unique_ptr<Target> target =
          isa ? cpu::open_target(*isa, pool.emplace(threads))
              : open_plugin(load_plugin(std::filesystem::absolute(arguments[0])), plan_json,
                            kernels_dir, threads);
      if (single_steps) target = std::make_unique<SingleSteps>(std::move(target));
      return target;
    };
    serve_worker(open, {.share_memory = !pipe_only,
                        .emulated = emulated,
                        .delay = std::chrono::duration<double, std::milli>(delay)});
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "plangate-worker: {}\n", error.what());
    return 2;
  }
}
