// SPDX-License-Identifier: Apache-2.0
#include "gates/checks/draft/scripts.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/draft/draft_loop.h"
#include "fixtures/prompts.h"
#include "gates/checks/draft/turns.h"
#include "oracle/exact/oracle.h"

namespace plangate::gates {
namespace {

constexpr std::size_t kPromptTokens = 5;
constexpr std::size_t kChain = 3;

// A pass is a word, with a letter for each draft. Past the word's end there is none.
DraftScript in_turn(std::vector<std::string> words) {
  return [passes = std::move(words), begun = std::size_t{0}](std::size_t /*position*/,
                                                             std::size_t depth) mutable {
    begun += depth == 0 ? 1 : 0;
    const std::string& word = passes[(begun - 1) % passes.size()];
    return depth < word.size() ? word[depth] : ' ';
  };
}

std::vector<std::string> all_passes() {
  std::vector<std::string> words{""};
  for (std::size_t i = 0; i < words.size(); ++i) {
    if (words[i].size() == kChain || words[i].ends_with('U')) continue;
    for (const char letter : {'R', 'W', 'L', 'U'}) words.push_back(words[i] + letter);
  }
  return words;
}

// The tokens that a pass gives at most.
std::size_t reach_of(const std::string& word) {
  return std::min(word.find_first_not_of('R'), word.size()) + 2;
}

class Checker {
 public:
  Checker(const Context& context, Result& result)
      : context_(context),
        result_(result),
        prompt_(fixtures::random_tokens(kPromptTokens, context.plan().model.vocabulary,
                                        context.options.seed)),
        session_(context, std::min<std::size_t>(context.plan().model.context, 64)) {}

  // Sampling keeps a model with random weights from repeating one token.
  [[nodiscard]] GenerateOptions turn(std::size_t tokens, bool greedy) const {
    return {.max_tokens = tokens,
            .sampling = {.temperature = greedy ? 0.0 : 2.0, .seed = context_.options.seed}};
  }

  [[nodiscard]] std::vector<Token> plain_tokens(const GenerateOptions& options) {
    session_.engine.reset();
    return generate(session_.engine, prompt_, options);
  }

  void check(const std::string& family, const std::string& detail,
             const std::vector<std::string>& passes, std::size_t rows, DraftTree tree,
             const GenerateOptions& first) {
    if (result_.failures.size() >= 2) return;
    result_.count(family);
    Engine& engine = session_.engine;
    // The second turn starts with the first's last token, which the model has yet to read.
    const auto two_turns = [&](const Generate& way) {
      Transcript out;
      engine.reset();
      record_turn(way, engine, prompt_, first, out);
      record_turn(way, engine, std::array{out.best.back()}, turn(3, false), out);
      return out;
    };
    const Transcript plain = two_turns(plain_decoding(engine));
    // A drafter does not know of stops and limits, so it guesses past them.
    GenerateOptions endless = first;
    endless.stop_tokens = {};
    endless.max_tokens += kChain;
    std::vector<Token> answers = prompt_;
    for (const Token token : plain_tokens(endless)) answers.push_back(token);
    const auto drafter =
        scripted_drafter(answers, context_.plan().model.vocabulary, in_turn(passes));
    DraftLoop loop(engine, *drafter,
                   {.k = kChain,
                    .tau = 0.5,
                    .verify_rows = std::min(rows, context_.plan().policy.decode_rows),
                    .tree = tree});
    const Transcript drafted =
        two_turns([&](std::span<const Token> prompt, const GenerateOptions& options) {
          return loop.generate(prompt, options);
        });
    compare_turns(
        context_,
        fmt::format("{}: {}, passes [{}], {} rows", family, detail, join(passes, "|"), rows), plain,
        drafted, result_);
    accepted += loop.counts().accepted;
    accepted_leaves += loop.counts().accepted_leaves;
  }

  std::size_t accepted = 0;
  std::size_t accepted_leaves = 0;

 private:
  const Context& context_;
  Result& result_;
  std::vector<Token> prompt_;
  Session session_;
};

// Keeps the logits of each draft.
class RecordedHead final : public DraftHead {
 public:
  explicit RecordedHead(DraftHead& inner) : inner_(inner) {}

  std::vector<float> take_hidden() override { return inner_.take_hidden(); }
  Output draft(std::span<const float> hidden, std::span<const Token> tokens,
               std::size_t position) override {
    const Output output = inner_.draft(hidden, tokens, position);
    logits.insert(logits.end(), output.logits.begin(), output.logits.end());
    return output;
  }

  std::vector<float> logits;

 private:
  DraftHead& inner_;
};

// Runs the head as usual, and hands the loop the script's tokens in place of its own.
class SteeredDrafter final : public Drafter {
 public:
  struct Pass {
    std::vector<Token> sequence;  // With the drafts that the head has read.
    std::size_t drafts = 0;
    std::vector<float> logits;
  };

  SteeredDrafter(DraftHead& head, const ModelConfig& config, Drafter& script)
      : head_(head), own_(mtp_drafter(head_, config)), script_(script) {}

  std::optional<Draft> next(std::span<const Token> sequence, std::size_t depth) override {
    if (depth == 0) {
      passes.emplace_back();
      head_.logits.clear();
    }
    own_->next(sequence, depth);
    passes.back() = {{sequence.begin(), sequence.end()}, depth, head_.logits};
    return script_.next(sequence, depth);
  }

  std::vector<Pass> passes;

 private:
  RecordedHead head_;
  std::unique_ptr<Drafter> own_;
  Drafter& script_;
};

}  // namespace

void check_scripted_drafts(const Context& context, Result& result) {
  Checker checker(context, result);
  constexpr std::size_t kPassesInCase = 4;
  const std::vector<std::string> words = all_passes();
  // A large model or a small budget gets every stride-th case.
  const std::size_t stride = ceil_div(2400, context.affordable_tokens(3e11, 200, 2400));
  std::size_t serial = 0;
  const auto due = [&](const std::string& family) {
    ++result.coverage[family].planned;
    return serial++ % stride == 0;
  };
  for (const auto& [rows, tree] :
       {std::pair{8, DraftTree::kLeaf}, {4, DraftTree::kLeaf}, {4, DraftTree::kNone}}) {
    const std::string family = tree == DraftTree::kLeaf ? "patterns with leaves" : "patterns";
    for (std::size_t first = 0; first < words.size(); first += kPassesInCase) {
      const auto part =
          std::span(words).subspan(first, std::min(kPassesInCase, words.size() - first));
      std::size_t tokens = 1 + kChain;
      for (const std::string& word : part) tokens += reach_of(word);
      const bool greedy = rows == 4 && first % (2 * kPassesInCase) == 0;
      if (due(family))
        checker.check(family, greedy ? "greedy" : "sampled", {part.begin(), part.end()}, rows, tree,
                      checker.turn(tokens, greedy));
    }
  }
  const std::vector<Token> tokens = checker.plain_tokens(checker.turn(kChain + 3, false));
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    if (due("limits"))
      checker.check("limits", fmt::format("{} tokens", i + 1), {"RRR"}, 4, DraftTree::kLeaf,
                    checker.turn(i + 1, false));
  }
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    for (const std::string word : {"RRR", "RL"}) {
      GenerateOptions options = checker.turn(2 * tokens.size(), false);
      options.stop_tokens = std::span(tokens).subspan(i, 1);
      if (due("stops"))
        checker.check("stops", fmt::format("at token {}", i), {word}, 8, DraftTree::kLeaf, options);
    }
  }
  const std::size_t rows = context.plan().policy.decode_rows;
  if (result.failures.empty() &&
      ((rows > 1 && checker.accepted == 0) || (rows > 4 && checker.accepted_leaves == 0)))
    result.fail("scripted drafts", "right drafts or leaves were never accepted");
}

void check_draft_head(const Context& context, Result& result) {
  Pack pack = context.subject.pack;
  pack.plan.policy.drafter = {.head = DraftSource::kMtp,
                              .k = kChain,
                              .tau = 0.5,
                              .verify_rows = std::min<std::size_t>(8, pack.plan.policy.decode_rows),
                              .tree = DraftTree::kLeaf};
  const ModelConfig& config = pack.plan.model;
  // The prompt needs more than a decode pass, where that is affordable.
  std::vector<Token> answers =
      fixtures::random_tokens(context.affordable_tokens(2e10, 3, kMaxDecodeRows + 3),
                              config.vocabulary, context.options.seed);
  const std::vector<Token> prompt = answers;
  const GenerateOptions options{.max_tokens = 14,
                                .sampling = {.temperature = 2, .seed = context.options.seed}};
  Session session(context, prompt.size() + options.max_tokens, pack, context.subject.open_target,
                  context.pool);
  for (const Token token : generate(session.engine, prompt, options)) answers.push_back(token);
  session.engine.reset();

  const std::unique_ptr<DraftHead> spoilt =
      context.subject.wrap_draft_head ? context.subject.wrap_draft_head(session.engine, pack)
                                      : nullptr;
  const auto script =
      scripted_drafter(answers, config.vocabulary, in_turn({"RRR", "WRR", "RLW", "", "RRW"}));
  SteeredDrafter drafter(spoilt ? *spoilt : session.engine, config, *script);
  DraftLoop(session.engine, drafter, pack.plan.policy.drafter).generate(prompt, options);
  for (const SteeredDrafter::Pass& pass : drafter.passes) {
    result.count("the head's logits");
    const std::vector<Token> rows(pass.drafts + 1);
    compare_transcripts(
        context, fmt::format("the draft head after {} tokens", pass.sequence.size() - pass.drafts),
        {oracle::draft_logits(pack, context.pool, pass.sequence, pass.drafts), rows},
        {pass.logits, rows}, result);
    if (!result.failures.empty()) return;
  }
}

}  // namespace plangate::gates
