// SPDX-License-Identifier: Apache-2.0
// The engine against the exact oracle, op by op.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/text/tokenizer.h"
#include "fixtures/prompts.h"
#include "gates/launch/auditor.h"
#include "gates/runner/segments.h"
#include "gates/runner/trace.h"
#include "gates/runner/transcript.h"
#include "gates/runner/witness.h"
#include "oracle/exact/oracle.h"
#include "targets/cpu/cpu_target.h"

namespace plangate::gates {
namespace {

constexpr std::size_t kGreedyPrompts = 3;
constexpr std::size_t kGreedyTokens = 16;
constexpr std::size_t kLongPrompt = 300;  // Past two prefill chunks and one attention block.
constexpr double kOracleProducts = 5e10;

struct Script {
  std::string name;
  std::vector<Token> tokens;
  std::size_t prompt_length;  // The rest were generated, and go in one at a time.
  bool also_untapped;
  std::size_t ops_compared = 0;
  bool telling = false;
  bool recalled = false;
};

// The prompt as one feed, and then the generated tokens singly.
Transcript replay(Engine& engine, const Script& script) {
  const std::span<const Token> all = script.tokens;
  Transcript transcript;
  engine.reset();
  transcript.feed(engine, all.first(script.prompt_length));
  transcript.feed(engine, all.subspan(script.prompt_length), std::array{std::size_t{1}},
                  Phase::kGeneration);
  return transcript;
}

// Runs the script again beside the CPU target, whose programs are quick enough to bisect any
// model's. False if no program's instruction is wrong.
bool attach_segment(const Context& context, const Script& script, bool tapped, Failure& failure) {
  if (context.options.tolerance_bits ||
      !context.subject.open_target({context.pool})->has_programs())
    return false;
  const Scenario scenario = [&](const TargetOpener& open) {
    Session session(context, script.tokens.size(), context.subject.pack, open, context.pool);
    if (tapped) session.engine.observe([](const OpTrace& /*op*/) {});
    replay(session.engine, script);
  };
  const ProgramJudge judge(context.subject.open_target, context.pool, [](const TargetSetup& setup) {
    return cpu::open_target(best_isa(), setup.pool);
  });
  const std::optional<ProgramFault> found = judge.first_fault(scenario);
  if (!found) return false;
  const ProgramFault fault = judge.bisect(scenario, *found);
  if (!tapped) {
    failure.place += "; it first differs in " + fault.place();
    fault.locate(failure);
  }
  judge.attach_case(scenario, fault, context.options, failure);
  return true;
}

// Runs the script again with the launches of that layer recorded, to catch the wrong one whole.
void attach_launch(const Context& context, const Script& script, const Trace::Entry& wrong,
                   Failure& failure) {
  if (context.options.cases_dir.empty() || abi_kind(wrong.op) >= kTargetOps.size()) return;
  const Auditor* auditor = nullptr;
  const TargetOpener open = [&](const TargetSetup& setup) {
    auto target = std::make_unique<Auditor>(
        context.subject.open_target(setup),
        [&](const pg_op& op) { return op.layer == wrong.layer; }, Checking{}, context.pool);
    auditor = target.get();
    return target;
  };
  std::vector<Launch> found;
  {
    Session session(context, script.tokens.size(), context.subject.pack, open, context.pool);
    replay(session.engine, script);
    if (auditor->finding()) found.push_back(auditor->finding()->launch);
  }
  if (!found.empty()) attach_replay(context, std::move(found), failure);
}

void report(const Context& context, const Script& script, const Trace::Entry& wrong,
            Result& result) {
  const auto mismatch =
      compare_exactly(wrong.label.empty() ? "its result" : wrong.label, Element::kF32, wrong.cols,
                      bytes_of(wrong.expected), bytes_of(wrong.actual));
  const std::size_t token = wrong.first_position + mismatch.value().row;
  result.fail(fmt::format("{}, {}", script.name, wrong.place(mismatch->row)), *mismatch);
  Failure& failure = result.failures.back();
  failure.where["token"] = token;
  failure.where["layer"] = wrong.layer;
  failure.where["role"] = wrong.role;
  failure.where["op"] = wrong.op;
  if (!context.options.cases_dir.empty() && !attach_segment(context, script, true, failure))
    attach_launch(context, script, wrong, failure);
}

// The oracle reads the engine's greedy tokens, in one pass if the phases read the same weights. If
// it would have chosen each of them too, it would have written the same text.
double compare_with_oracle(const Context& context, Script& script, Trace& trace,
                           const Transcript& actual, Transcript& expected, Result& result) {
  const std::unique_ptr<Forward> reference = oracle::open(context.subject.pack, context.pool);
  if (!context.options.tolerance_bits)
    reference->observe([&](const OpTrace& op) { trace.check(op); });
  const std::span<const Token> all = script.tokens;
  const std::size_t first = context.plan().components_differ() ? script.prompt_length : all.size();
  expected.feed(*reference, all.first(first));
  expected.feed(*reference, all.subspan(first), {}, Phase::kGeneration);
  const double divergence = compare_transcripts(context, script.name, expected, actual, result);
  if (const Trace::Entry* wrong = trace.first_wrong()) {
    result.failures.clear();
    report(context, script, *wrong, result);
  } else if (const auto gap = trace.first_gap(); gap && !context.options.tolerance_bits) {
    result.fail(fmt::format("{}, {}", script.name, gap->place), gap->message);
  }
  script.ops_compared = trace.rows_compared();
  return divergence;
}

// Of all that the oracle's answers depend on, but the tokens. Nothing if none may be kept.
std::optional<std::string> pack_digest(const Context& context) {
  if (!context.options.memory.is_on() || context.options.tolerance_bits) return std::nullopt;
  return to_hex(hash_bytes(context.subject.pack.container->file().bytes())) +
         to_json(context.plan()).dump_compact();
}

std::uint64_t answer_digest(const Trace& trace, const Transcript& transcript, Script& script) {
  Hasher hasher;
  script.ops_compared = trace.add_to(hasher);
  hasher.add(bytes_of(transcript.logits));
  hasher.add(bytes_of(transcript.best));
  for (const StateArray& array : transcript.state) hasher.add(array.bytes);
  return hasher.finish();
}

double check_script(const Context& context, Engine& engine, Script& script, std::size_t generated,
                    const std::optional<std::string>& pack, Result& result) {
  Trace trace;
  Transcript actual;
  engine.reset();
  engine.observe([&](const OpTrace& op) { trace.record(op); });
  actual.add(engine.feed(script.tokens, Want::kAllLogits));
  for (std::size_t i = 0; i < generated && actual.best.back() < context.plan().model.vocabulary;
       ++i) {
    script.tokens.push_back(actual.best.back());
    actual.add(engine.feed({&script.tokens.back(), 1}, Want::kLastLogits, Phase::kGeneration));
  }
  engine.observe({});
  actual.state = engine.state();

  const Memory& memory = context.options.memory;
  const std::uint64_t question = hash_bytes(bytes_of(
      fmt::format("{}\n{}\n{}", pack.value_or(""), script.prompt_length, join(script.tokens))));
  const std::uint64_t answer = pack ? answer_digest(trace, actual, script) : 0;
  script.recalled = pack && memory.has_answer(question, answer);
  Transcript expected;
  double divergence = 0;
  if (script.recalled) {
    expected = std::move(actual);
  } else {
    divergence = compare_with_oracle(context, script, trace, actual, expected, result);
    if (pack && result.failures.empty()) memory.keep_answer(question, answer);
  }
  // Tapping every op changes the timing, which could hide a race.
  if (script.also_untapped && result.failures.empty()) {
    result.count("runs with no tap");
    compare_transcripts(context, script.name + ", with no tap", expected, replay(engine, script),
                        result);
    if (!result.failures.empty()) attach_segment(context, script, false, result.failures.back());
  }
  script.telling = is_telling(expected.logits);
  return divergence;
}

}  // namespace

void forward_gate(const Context& context, Result& result) {
  const ModelConfig& model = context.plan().model;
  const std::size_t longest =
      context.affordable_tokens(kOracleProducts, kMaxDecodeRows + 8, kLongPrompt);
  const std::size_t generated =
      std::min({context.affordable_tokens(4 * kOracleProducts, 4, kGreedyTokens), longest / 2,
                kGreedyTokens});
  std::vector<std::vector<Token>> prompts =
      fixtures::prompts_for(context.subject.pack, 0, context.options.seed);
  if (longest > 2 * kMaxDecodeRows || context.plan().components_differ())
    prompts.push_back(fixtures::random_tokens(longest, model.vocabulary, context.options.seed));
  result.coverage["greedy text"].planned = kGreedyPrompts;
  result.coverage["logits and state"].planned = prompts.size();

  Session session(context, longest);
  const std::optional<Tokenizer> tokenizer = load_tokenizer(context.subject.pack.folder);
  Json::Array texts;
  double worst = 0;
  std::size_t tokens = 0;
  std::size_t ops = 0;
  std::size_t recalled = 0;
  const std::optional<std::string> pack = pack_digest(context);
  for (std::size_t i = 0; i < prompts.size() && result.failures.empty(); ++i) {
    const std::size_t extra = i < kGreedyPrompts ? generated : 0;
    prompts[i].resize(std::min(prompts[i].size(), longest - extra));
    Script script{fmt::format("prompt {}", i), prompts[i], prompts[i].size(),
                  i == 0 || i + 1 == prompts.size()};
    result.count("logits and state");
    worst = std::max(worst, check_script(context, session.engine, script, extra, pack, result));
    recalled += script.recalled ? 1 : 0;
    tokens += script.tokens.size();
    ops += script.ops_compared;
    if (!script.telling)
      result.undecided =
          script.name +
          " gives logits that are all NaN or all alike, which a wrong target could match";
    if (i >= kGreedyPrompts) continue;
    result.count("greedy text");
    std::string text;
    for (const Token token : script.tokens)
      text += tokenizer ? tokenizer->decode(token) : fmt::format(" {}", token);
    texts.emplace_back(text);
  }
  if (recalled != 0)
    result.notes.push_back(fmt::format(
        "{} prompts were held to digests of the oracle's answers, from an earlier run", recalled));
  result.figures = Json::object(
      {{"tokens", tokens}, {"ops_compared", ops}, {"kld", worst}, {"greedy_texts", texts}});
  result.summary =
      context.options.tolerance_bits
          ? fmt::format("{} tokens, mean KLD at most {:.2g}; not bit-exact", tokens, worst)
          : fmt::format("{} tokens: every op, logit and state byte equals the oracle's (KLD 0)",
                        tokens);
}

}  // namespace plangate::gates
