// SPDX-License-Identifier: Apache-2.0
// plangate-logits: the whole engine with none of the importers' libraries, so that it
// cross-compiles. It writes what `plangate run --ids ... --logits` does, for comparing machines.
#include <fmt/core.h>

#include <cstdio>
#include <exception>
#include <span>
#include <string>
#include <vector>

#include "engine/base/output.h"
#include "engine/base/signals.h"
#include "engine/runtime/engine.h"
#include "targets/cpu/cpu_target.h"

int main(int argc, char** argv) {
  using namespace plangate;
  if (argc < 4) {
    std::fputs("usage: plangate-logits PACK FILE ID...\n", stderr);
    return 2;
  }
  const auto report = [](const std::exception& error) {
    std::fprintf(stderr, "plangate-logits: %s\n", error.what());
    return 2;
  };
  handle_signals(report);
  try {
    check_output(argv[2], formats::kUnmarked);
    const Pack pack = load_pack(argv[1]);
    std::vector<Token> tokens;
    for (const char* id : std::span(argv + 3, argv + argc)) tokens.push_back(std::stoul(id));
    ThreadPool pool(usable_cores());
    const auto target = cpu::open_target(best_isa(), pool);
    Engine engine(pack, *target, pool, tokens.size());
    // All but the last token as a prompt, and that one as a decode step.
    OutputFile file(argv[2]);
    if (tokens.size() > 1)
      file.append(bytes_of(
          engine.feed(std::span(tokens).first(tokens.size() - 1), Want::kAllLogits).logits));
    file.append(bytes_of(engine.feed(std::span(tokens).last(1), Want::kAllLogits).logits));
    file.commit();
    fmt::print("{}\n", target->name());
    return 0;
  } catch (const std::exception& error) {
    return report(error);
  }
}
