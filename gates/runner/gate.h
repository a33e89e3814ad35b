// SPDX-License-Identifier: Apache-2.0
// What a gate is given.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/host/kernels.h"
#include "engine/hub/pack_cache.h"
#include "engine/runtime/engine.h"
#include "gates/launch/rig.h"
#include "gates/report/result.h"
#include "gates/runner/memory.h"

namespace plangate::gates {

// The thing under test.
struct Subject {
  const Pack& pack;
  TargetOpener open_target;
  // Other builds of the same target, such as other instruction sets, that must give the same bits.
  std::vector<TargetOpener> variants;
  std::optional<SourceRef> source;  // Nothing if only the pack is at hand.
  // Stand in for the engine's host math, and for the plan that it is handed.
  const HostKernels* host_math = nullptr;
  const Pack* engine_pack = nullptr;
  // And for its draft head.
  std::function<std::unique_ptr<DraftHead>(DraftHead&, const Pack&)> wrap_draft_head;
  // And for the feeds of a step of several sequences.
  std::function<void(std::span<Feed>, const Plan&)> spoil_step;
  std::optional<Component> alone;  // If the pack is one component of a pack with twins.
};

struct MathBounds {
  double mean_kld;
  double p99_kld;
  double top1_agreement;
  double perplexity_ratio;
};

struct Options {
  std::uint64_t seed = 0;
  double budget = 1;
  std::optional<int> tolerance_bits;
  Path cases_dir;  // Empty to neither shrink nor save failing launches.
  double shrink_seconds = 8;
  bool stop_at_first_failure = false;
  Memory memory;

  Path draft_baseline;  // An earlier report.

  // For the math and kv gates.
  Path baselines_dir;
  std::optional<std::string> text;
  std::optional<MathBounds> math_bounds;

  // For the deploy gate.
  std::string runtime;
  Path exported;  // An ONNX export to run in place of a fresh one.
  double runtime_timeout = 600;

  // For the cost gate.
  Path baseline;
  Path save_baseline;
  bool counts_only = false;
  double threshold = 0.02;
  std::size_t rounds = 0;  // 0 leaves it to the budget.
};

struct Context {
  const Subject& subject;
  const Options& options;
  ThreadPool& pool;

  [[nodiscard]] const Plan& plan() const { return subject.pack.plan; }
  // How many tokens `products` multiplications pay for, times the budget, kept within the bounds.
  [[nodiscard]] std::size_t affordable_tokens(double products, std::size_t least,
                                              std::size_t most) const;
};

// The engine on a fresh, guarded target.
struct Session {
  Session(const Context& context, std::size_t positions);
  Session(const Context& context, std::size_t positions, const Pack& pack, const TargetOpener& open,
          ThreadPool& pool);

  std::unique_ptr<Target> target;
  Engine engine;
};

// Shrinks the launches, whose last submission failed, and saves them for the failure to point at.
// A `repeat` above 1 is how often they may have to run before the fault shows.
void attach_replay(const Options& options, const TargetOpener& open, ThreadPool& pool,
                   std::vector<Launch> history, Failure& failure, std::size_t repeat = 1);
inline void attach_replay(const Context& context, std::vector<Launch> history, Failure& failure) {
  attach_replay(context.options, context.subject.open_target, context.pool, std::move(history),
                failure);
}

}  // namespace plangate::gates
