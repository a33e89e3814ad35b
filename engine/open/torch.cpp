// SPDX-License-Identifier: Apache-2.0
#include "engine/open/torch.h"

#include <fmt/core.h>

#include <cstdlib>

#include "engine/base/isa.h"
#include "engine/base/process.h"

namespace plangate {

std::optional<Path> torch_program() {
  const Path program = beside_this_program("plangate-torch");
  return is_present(program) ? std::optional(program) : std::nullopt;
}

void run_torch(const std::string& command, const SourceRef& source,
               std::vector<std::string> arguments, std::size_t threads) {
  constexpr double kPatienceSeconds = 2e6;
  const std::optional<Path> program = torch_program();
  if (!program)
    refuse(Reason::kFeatureUnsupported, "this build has no plangate-torch",
           "install libtorch-dev, and build again");
  // OpenBLAS takes a processor that is newer than itself for a very old one.
  if (best_isa() >= Isa::kAvx2 && best_isa() <= Isa::kAvx512)
    setenv("OPENBLAS_CORETYPE", best_isa() == Isa::kAvx512 ? "SkylakeX" : "Haswell", 0);
  // OpenMP's threads spin for so long that one other busy process makes a run fifteen times slower.
  setenv("GOMP_SPINCOUNT", "5000", 0);
  arguments.insert(arguments.begin(),
                   {*program, command, source.identity, "-t", std::to_string(threads)});
  arguments.insert(arguments.end(), source.arguments.begin(), source.arguments.end());
  Process process(arguments);
  static_cast<void>(process.read_to_end(kPatienceSeconds));
  const std::string ending = process.stop(60);
  if (!process.succeeded())
    refuse(Reason::kPeerFailed, fmt::format("{} {}", program->string(), ending),
           "see its message on standard error");
}

}  // namespace plangate
