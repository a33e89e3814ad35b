// SPDX-License-Identifier: Apache-2.0
#include "gates/checks/batch/served.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

#include "engine/base/rng.h"
#include "engine/draft/drafter.h"
#include "engine/serve/scheduler.h"
#include "gates/runner/transcript.h"

namespace plangate::gates::batch {
namespace {

struct Asked {
  std::vector<Token> whole;  // The prompt, and then what it gives alone.
  std::size_t prompt = 0;
  Transcript alone;
  Transcript served;
};

class Requests {
 public:
  Requests(const Context& context, Model& shared, Forward& alone, std::size_t longest,
           Result& result)
      : context_(context),
        plan_(shared.plan()),
        alone_(alone),
        longest_(longest),
        result_(result),
        rng_(context.options.seed, 1),
        scheduler_(shared, {.slots = 4, .prompt_rows = 7},
                   [this](Sequence& own) { return drafter(own); }) {}

  std::size_t run(std::size_t requests) {
    while (result_.failures.empty() && (asked_.size() < requests || scheduler_.running() != 0)) {
      while (asked_.size() < requests && scheduler_.has_room() && rng_.one_in(2))
        scheduler_.start(next_job());
      scheduler_.step();
    }
    return reused_;
  }

 private:
  // Most prompts go on from an earlier request: from its end, from its prompt's, or from anywhere.
  std::vector<Token> next_prompt() {
    std::vector<Token> prompt;
    if (!asked_.empty() && !rng_.one_in(4)) {
      const Asked& earlier = asked_[rng_.below(asked_.size())];
      prompt = earlier.whole;
      prompt.resize(
          rng_.pick<std::size_t>({prompt.size(), earlier.prompt, rng_.below(prompt.size())}));
    }
    for (std::size_t i = rng_.below(rng_.one_in(4) ? longest_ : 8); i > 0 || prompt.empty();
         i -= i > 0 ? 1 : 0)
      prompt.push_back(rng_.below(plan_.model.vocabulary));
    prompt.resize(std::min(prompt.size(), longest_ - 4));
    return prompt;
  }

  // A greedy job with no logits takes the path on which a device sends back only tokens.
  static void record(GenerateOptions& options, Transcript& to, bool logits, bool prompt_logits) {
    const auto keep = [&to](std::span<const float> rows) {
      to.logits.insert(to.logits.end(), rows.begin(), rows.end());
    };
    options.on_token = [&to](Token token) { to.best.push_back(token); };
    if (logits) options.on_logits = keep;
    if (prompt_logits) options.on_prompt_logits = keep;
  }

  serve::Job next_job() {
    serve::Job job{.prompt = next_prompt()};
    const std::size_t number = asked_.size();
    Asked& asked = asked_.emplace_back(Asked{job.prompt, job.prompt.size()});
    GenerateOptions& options = job.options;
    options.max_tokens = 1 + rng_.below(std::min<std::size_t>(longest_ - asked.prompt, 12));
    options.sampling = {.temperature = rng_.one_in(2) ? 0 : 0.8, .seed = rng_.next()};
    options.repetition_penalty = rng_.one_in(4) ? 1.3 : 1;
    job.settled = rng_.below(asked.prompt);
    const bool logits = !rng_.one_in(4);
    const bool prompt_logits = logits && rng_.one_in(6);
    record(options, asked.alone, logits, prompt_logits);
    job.bind_options();
    alone_.reset();
    for (const Token token : generate(alone_, job.prompt, options)) asked.whole.push_back(token);

    record(options, asked.served, logits, prompt_logits);
    const bool leaves = rng_.one_in(6);
    if (leaves) {
      options.is_cancelled = [&asked, after = rng_.below(options.max_tokens)] {
        return asked.served.best.size() >= after;
      };
    }
    job.on_end = [=, this](const serve::Outcome& outcome) { judge(number, outcome, leaves); };
    return job;
  }

  std::unique_ptr<Drafter> drafter(Sequence& sequence) {
    if (rng_.one_in(3)) return drafter_for(plan_, sequence);
    return scripted_drafter(
        asked_.back().whole, plan_.model.vocabulary,
        [](std::size_t position, std::size_t depth) { return "RRRWL-"[(position + depth) % 6]; });
  }

  void judge(std::size_t number, const serve::Outcome& outcome, bool left) {
    if (outcome.failure) throw Refusal(*outcome.failure);
    Transcript expected = std::move(asked_[number].alone);
    const Transcript actual = std::move(asked_[number].served);
    reused_ += outcome.reused;
    if (left) {
      expected.best.resize(std::min(expected.best.size(), actual.best.size()));
      expected.logits.resize(std::min(expected.logits.size(), actual.logits.size()));
    }
    if (expected.best.empty()) return;
    result_.count(outcome.reused != 0 ? "scheduled requests that reuse a prefix"
                                      : "scheduled requests");
    const std::string place = fmt::format(
        "request {} of the scheduler, which reused {} of {} tokens, against itself alone", number,
        outcome.reused, asked_[number].prompt);
    if (expected.best != actual.best || expected.logits.size() != actual.logits.size())
      return result_.fail(place, fmt::format("expected the tokens [{}], got [{}]",
                                             join(expected.best), join(actual.best)));
    const std::vector<Token> rows(expected.logits.size() / plan_.model.vocabulary);
    if (!rows.empty())
      compare_transcripts(context_, place, {expected.logits, rows}, {actual.logits, rows}, result_);
  }

  const Context& context_;
  const Plan& plan_;
  Forward& alone_;
  std::size_t longest_;
  Result& result_;
  Rng rng_;
  std::deque<Asked> asked_;
  std::size_t reused_ = 0;
  serve::Scheduler scheduler_;
};

}  // namespace

std::size_t check_scheduler(const Context& context, Model& shared, Forward& alone,
                            std::size_t longest, std::size_t requests, Result& result) {
  return Requests(context, shared, alone, longest, result).run(requests);
}

}  // namespace plangate::gates::batch
