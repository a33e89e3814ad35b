// SPDX-License-Identifier: Apache-2.0
// One sequence, computed in every way that must not matter.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/rng.h"
#include "engine/plan/tensor_table.h"
#include "engine/target/forwarding.h"
#include "fixtures/prompts.h"
#include "gates/runner/transcript.h"
#include "gates/runner/witness.h"

namespace plangate::gates {
namespace {

constexpr std::size_t kLongest = 280;  // Past two prefill chunks and one attention block.
constexpr double kProducts = 2e10;

// A target that claims room for only part of the model, so that the engine streams its blocks.
class CrampedTarget final : public ForwardingTarget {
 public:
  CrampedTarget(std::unique_ptr<Target> target, std::size_t room)
      : ForwardingTarget(std::move(target)), caps_(inner().caps()) {
    caps_.max_resident_bytes = std::min<std::size_t>(caps_.max_resident_bytes, room);
  }
  [[nodiscard]] const pg_caps& caps() const override { return caps_; }

 private:
  pg_caps caps_;
};

class Checker {
 public:
  Checker(const Context& context, Result& result)
      : context_(context),
        result_(result),
        pack_(context.subject.pack),
        tokens_(fixtures::random_tokens(
            context.affordable_tokens(kProducts, kMaxDecodeRows + 6, kLongest),
            pack_.plan.model.vocabulary, context.options.seed)),
        other_(fixtures::random_tokens(tokens_.size() / 3, pack_.plan.model.vocabulary,
                                       context.options.seed + 1)),
        session_(context, tokens_.size()) {
    baseline_.feed(session_.engine, tokens_);
    if (!is_telling(baseline_.logits))
      result_.undecided = "the logits are all NaN or all alike, which a wrong target could match";
  }

  void chunkings() {
    const std::size_t chunk = pack_.plan.policy.prefill_rows;
    const std::vector<std::vector<std::size_t>> ways{
        {1},
        {2, 3, 4, 5, 8, 16},
        {17, 1, 33, 64, 7},
        {chunk + 1, std::max<std::size_t>(chunk - 1, 1)}};
    for (const std::vector<std::size_t>& pieces : ways) {
      check("prefill chunking", fmt::format("in pieces of {}", join(pieces)),
            [&](Transcript& out) { out.feed(restarted(), tokens_, pieces); });
    }
    check("prefill chunking", "asking only for the last token", [&](Transcript& out) {
      out = baseline_;
      const Prediction last = restarted().feed(tokens_, Want::kLastLogits);
      std::ranges::copy(last.logits,
                        out.logits.end() - static_cast<std::ptrdiff_t>(last.logits.size()));
      out.best.back() = restarted().feed(tokens_, Want::kLastBest).best.back();
      out.state = session_.engine.state();
    });
  }

  void threads_and_variants() {
    for (const std::size_t threads : {1, 2, 3, 7}) {
      ThreadPool pool(threads);
      fresh("thread counts", fmt::format("{} threads", threads), pack_,
            context_.subject.open_target, pool);
    }
    for (const TargetOpener& open : context_.subject.variants)
      fresh("instruction sets", open({context_.pool})->name(), pack_, open, context_.pool);
  }

  void plans() {
    Pack pack = pack_;
    const std::optional<KernelTable> table =
        context_.subject.open_target({context_.pool})->code().table;
    const bool unfuse = !table || !table->has_fixed_shapes();
    if (!unfuse)
      result_.notes.emplace_back("launches were not unfused: the kernels have fixed shapes");
    for (LayerPlan& layer :
         std::span(pack.plan.layers).first(unfuse ? pack.plan.layers.size() : 0)) {
      for (const Fusion& launch : std::exchange(layer.launches, {})) {
        for (const std::string& name : launch.tensors)
          layer.launches.push_back({launch.role, launch.op, {name}, launch.expansion});
      }
    }
    for (Step& step : pack.plan.ops)
      step.executor = is_optional(step.op) ? Executor::kHost : step.executor;
    fresh("plans", "unfused, with every optional op on the host", pack,
          context_.subject.open_target, context_.pool);
    const bool has_programs = session_.target->has_programs() && pack_.plan.version > 1;
    if (has_programs) {
      pack.plan = in_single_steps(pack_.plan);
      fresh("plans", "in single steps", pack, context_.subject.open_target, context_.pool);
      pack.plan = pack_.plan;
      Rng rng(context_.options.seed);
      for (Step& step : pack.plan.ops)
        step.executor =
            can_be_kept_on_host(step.op) && rng.one_in(3) ? Executor::kHost : step.executor;
      fresh("plans", "with a third of the ops on the host", pack, context_.subject.open_target,
            context_.pool);
    }

    if (pack_.plan.layers.size() < 2) return;
    pack = pack_;
    pack.plan.layer_block = 1;
    std::map<int, std::size_t> bytes;
    for (const TensorSpec& spec : tensor_table(pack.plan.model))
      bytes[spec.layer] += spec.use == Use::kLookup && !has_programs
                               ? 0
                               : pack.container->at(spec.name).bytes.size();
    std::size_t room = 0;
    for (const auto& [layer, size] : bytes) room = std::max(room, size);
    // A program's layers also read rope's frequencies and a rotation's signs.
    for (const TensorSpec& spec : tensor_table(pack.plan.model))
      room += has_programs && spec.layer == kNoLayer && spec.use == Use::kParameter
                  ? pack.container->at(spec.name).bytes.size()
                  : 0;
    const TargetOpener cramped = [&](const TargetSetup& setup) {
      return std::make_unique<CrampedTarget>(context_.subject.open_target(setup), room);
    };
    const std::array whole{tokens_.size()};
    fresh("plans", "one layer resident at a time", pack, cramped, context_.pool, whole);
  }

  void histories() {
    Engine& engine = session_.engine;
    const std::span<const Token> all = tokens_;
    const auto with_detour = [&](const std::string& family, std::size_t at,
                                 const std::function<void()>& detour) {
      check(family, fmt::format("at position {}", at), [&](Transcript& out) {
        out.feed(restarted(), all.first(at));
        detour();
        out.feed(engine, all.subspan(at));
      });
    };
    for (const std::size_t at : {std::min<std::size_t>(2, all.size() / 2), all.size() / 2}) {
      if (other_.empty()) break;
      with_detour("snapshot and restore", at, [&] {
        const Snapshot snapshot = engine.snapshot();
        engine.feed(other_, Want::kNothing);
        engine.reset();
        engine.feed(other_, Want::kNothing);
        engine.restore(snapshot);
      });
      if (pack_.plan.model.has(Mixer::kGdn)) continue;
      with_detour("truncation", at, [&] {
        engine.feed(other_, Want::kNothing);
        engine.truncate(at);
      });
    }
  }

  [[nodiscard]] std::size_t length() const { return tokens_.size(); }

 private:
  // Every reuse of the engine follows another request, which must leave no mark.
  Engine& restarted() {
    session_.engine.reset();
    if (!other_.empty())
      session_.engine.feed(std::span(other_).first(std::min<std::size_t>(other_.size(), 5)),
                           Want::kNothing);
    session_.engine.reset();
    return session_.engine;
  }

  // A long piece and then a few short ones, so that prefill and decode both run.
  void fresh(const std::string& family, const std::string& way, const Pack& pack,
             const TargetOpener& open, ThreadPool& pool, std::span<const std::size_t> pieces = {}) {
    const std::array<std::size_t, 3> usual{std::max<std::size_t>(tokens_.size(), 6) - 5, 4, 1};
    check(family, way, [&](Transcript& out) {
      Session session(context_, tokens_.size(), pack, open, pool);
      out.feed(session.engine, tokens_, pieces.empty() ? usual : pieces);
    });
  }

  void check(const std::string& family, const std::string& way,
             const std::function<void(Transcript&)>& compute) {
    if (result_.failures.size() >= 2) {
      ++result_.coverage[family].planned;
      return;
    }
    result_.count(family);
    Transcript transcript;
    compute(transcript);
    compare_transcripts(context_,
                        fmt::format("{}: {}, against one pass in a fresh engine", family, way),
                        baseline_, transcript, result_);
  }

  const Context& context_;
  Result& result_;
  const Pack& pack_;
  std::vector<Token> tokens_;
  std::vector<Token> other_;
  Session session_;
  Transcript baseline_;
};

}  // namespace

void invariance_gate(const Context& context, Result& result) {
  Checker checker(context, result);
  checker.chunkings();
  checker.histories();
  checker.threads_and_variants();
  checker.plans();
  result.summary =
      fmt::format("{} tokens, {} in every way", checker.length(),
                  context.options.tolerance_bits ? "within the tolerance" : "the same bits");
}

}  // namespace plangate::gates
