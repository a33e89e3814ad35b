// SPDX-License-Identifier: Apache-2.0
#include "gates/runner/gate.h"

#include <fmt/core.h>

#include "engine/base/hash.h"
#include "engine/base/output.h"
#include "engine/target/guarded.h"
#include "gates/launch/expect.h"
#include "gates/launch/shrink.h"

namespace plangate::gates {
namespace {

std::string describe_case(const Shrunk& shrunk) {
  const Case& smallest = shrunk.smallest;
  const Launch& launch = smallest.launches[shrunk.fault->launch];
  std::string text = describe(launch.op);
  if (is_product(launch.op)) {
    const CaseTensor& matrix = *launch.weights.front();
    const std::size_t inputs =
        launch.arrays[kCodes].size() - std::ranges::count(launch.arrays[kCodes], 0);
    text += fmt::format(", {}, {} non-zero input{}", describe(matrix.view.layout.format), inputs,
                        inputs == 1 ? "" : "s");
    if (matrix.offset >> 30 != 0) text += fmt::format(", weights at offset {}", matrix.offset);
  }
  if (launch.op.component != PG_DECODE) text += ", labelled prefill";
  if (launch.op.layer != 0) text += fmt::format(", layer {}", launch.op.layer);
  if (launch.loading != Loading::kPlainly)
    text += fmt::format(", weights loaded {}", name_of(launch.loading));
  if (launch.transfer != Transfer::kWhole)
    text += fmt::format(", state moved {}", name_of(launch.transfer));
  if (smallest.launches.size() > 1)
    text += fmt::format(", among {} launches", smallest.launches.size());
  if (smallest.repeat > 1) text += fmt::format(", repeated up to {} times", smallest.repeat);
  return text + "; " + shrunk.fault->sentence();
}

}  // namespace

std::size_t Context::affordable_tokens(double products, std::size_t least, std::size_t most) const {
  const double tokens = std::min(products / static_cast<double>(plan().weights_per_token()),
                                 static_cast<double>(most)) *
                        options.budget;
  return std::min(std::max(static_cast<std::size_t>(tokens), least), plan().model.context);
}

Session::Session(const Context& context, std::size_t positions)
    : Session(context, positions,
              context.subject.engine_pack != nullptr ? *context.subject.engine_pack
                                                     : context.subject.pack,
              context.subject.open_target, context.pool) {}

Session::Session(const Context& context, std::size_t positions, const Pack& pack,
                 const TargetOpener& open, ThreadPool& pool)
    : target(with_poisoned_buffers(with_guards(open({pool, &pack.plan, pack.folder / "kernels"})))),
      engine(pack, *target, pool, positions,
             context.subject.host_math != nullptr ? *context.subject.host_math
                                                  : host_kernels(target->host_isa())) {}

void attach_replay(const Options& options, const TargetOpener& open, ThreadPool& pool,
                   std::vector<Launch> history, Failure& failure, std::size_t repeat) {
  if (options.cases_dir.empty()) return;
  Shrunk shrunk{{.launches = last_submission(history), .tolerance_bits = options.tolerance_bits}};
  if (failure.refusal == Reason::kWorkerTimeout) {
    failure.shrunk = "not shrunk, since every try would wait for the time-out";
    for (Launch& launch : shrunk.smallest.launches) fill_expected(launch, {}, pool);
  } else {
    shrunk = shrink(history, options.tolerance_bits, open, pool, options.shrink_seconds);
    failure.shrunk = shrunk.fault ? describe_case(shrunk)
                                  : "the fault did not show again, so the case is saved as it was";
    if (!shrunk.fault && repeat > 1) {
      shrunk.smallest = {std::move(history), repeat, options.tolerance_bits};
      failure.shrunk += fmt::format(", to be repeated up to {} times", repeat);
    }
    if (failure.mismatch && (!shrunk.steady || shrunk.smallest.launches.size() > 1)) {
      failure.mismatch->pattern +=
          fmt::format("{}{}", failure.mismatch->pattern.empty() ? "" : "; ",
                      shrunk.steady ? "depends on the launches before it" : "differs between runs");
    }
  }
  shrunk.smallest.note = failure.place + ": " + failure.shrunk;
  const std::string name =
      fmt::format("{}-{}.safetensors", name_of(kind_of(shrunk.smallest.launches.back().op)),
                  to_hex(hash_bytes(bytes_of(shrunk.smallest.note))).substr(0, 8));
  make_folders(options.cases_dir);
  save_case(shrunk.smallest, options.cases_dir / name);
  failure.replay = options.cases_dir / name;
}

}  // namespace plangate::gates
