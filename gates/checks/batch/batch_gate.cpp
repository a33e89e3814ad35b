// SPDX-License-Identifier: Apache-2.0
// Conversations that come and go on one model, each held to what it gives alone.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <memory>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/rng.h"
#include "gates/checks/batch/served.h"
#include "gates/runner/transcript.h"
#include "gates/runner/witness.h"

namespace plangate::gates {
namespace batch {
namespace {

constexpr std::size_t kSeats = 5;
constexpr std::size_t kMostConversations = 200;
constexpr std::size_t kLongest = 160;  // Past one prefill chunk.
constexpr double kProducts = 4e9;

// What a sequence has read, and what it gave there. Its bits may depend on nothing else.
struct Position {
  Token token;
  Phase phase;
  std::optional<Token> best;
  std::vector<float> logits;
};
using History = std::vector<Position>;

struct Saved {
  Snapshot snapshot;
  History history;
};

struct Seat {
  std::unique_ptr<Sequence> sequence;
  std::optional<std::size_t> conversation;  // Nothing while it is vacant.
  History history;
  std::size_t prompt_left = 0;
  std::size_t length = 0;  // At which it ends.

  // Its feed in the step in hand.
  std::vector<Token> tokens;
  std::vector<std::int32_t> parents;
};

Pack with_any_draft_head(Pack pack) {
  Policy& policy = pack.plan.policy;
  if (pack.plan.model.draft_head) policy.drafter = {.head = DraftSource::kMtp};
  policy.drafter.verify_rows = std::min(policy.drafter.verify_rows, policy.decode_rows);
  return pack;
}

class Crowd {
 public:
  Crowd(const Context& context, Result& result)
      : context_(context),
        result_(result),
        pack_(with_any_draft_head(context.subject.pack)),
        longest_(context.affordable_tokens(kProducts, kMaxDecodeRows + 8, kLongest)),
        rng_(context.options.seed),
        shared_(context, 1, pack_, context.subject.open_target, context.pool),
        alone_(context, longest_, pack_, context.subject.open_target, context.pool),
        seats_(kSeats) {}

  void run(std::size_t conversations) {
    const auto is_taken = [](const Seat& seat) { return seat.conversation.has_value(); };
    while (result_.failures.empty() &&
           (arrived_ < conversations || std::ranges::any_of(seats_, is_taken))) {
      std::vector<Seat*> moving;
      for (Seat& seat : seats_) {
        if (!is_taken(seat) && arrived_ < conversations && (arrived_ < 3 || rng_.one_in(2)))
          arrive(seat);
        if (is_taken(seat) && (steps_ == 0 || !rng_.one_in(5))) moving.push_back(&seat);
      }
      rng_.shuffle(moving);
      if (!moving.empty()) step(moving);
    }
    result_.figures =
        Json::object({{"conversations", arrived_}, {"steps", steps_}, {"tokens", tokens_}});
    result_.summary =
        fmt::format("{} conversations in {} steps, each {}", arrived_, steps_,
                    context_.options.tolerance_bits ? "within the tolerance of itself alone"
                                                    : "with the bits that it has alone");
    // Under a tolerance, one token that differs would make all that follows it differ.
    if (context_.options.tolerance_bits || !result_.failures.empty()) return;
    const std::size_t requests = conversations / 2;
    result_.figures["reused_tokens"] =
        check_scheduler(context_, model(), alone_.engine, longest_, requests, result_);
    result_.summary += fmt::format("; so too {} requests through the server's scheduler", requests);
  }

 private:
  [[nodiscard]] Model& model() { return shared_.engine.model; }
  [[nodiscard]] Token any_token() { return rng_.below(pack_.plan.model.vocabulary); }

  // A seat is mostly reused as its last conversation left it.
  void arrive(Seat& seat) {
    if (!seat.sequence || rng_.one_in(4))
      seat.sequence = std::make_unique<Sequence>(model(), longest_);
    seat.sequence->reset();
    seat.history.clear();
    seat.conversation = arrived_++;
    seat.length = rng_.one_in(3) ? longest_ : 1 + rng_.below(std::min<std::size_t>(longest_, 40));
    seat.prompt_left = seat.length - rng_.below(std::min<std::size_t>(seat.length, 24));
    if (saved_ && rng_.one_in(3)) restore(seat);
  }

  void restore(Seat& seat) {
    result_.count("restored snapshots");
    seat.sequence->restore(saved_->snapshot);
    seat.history = saved_->history;
    seat.length = std::min(longest_, seat.history.size() + 1 + rng_.below(12));
    seat.prompt_left = rng_.below(3);
  }

  Feed next_feed(Seat& seat) {
    const std::size_t left = seat.length - seat.history.size();
    const Policy& policy = pack_.plan.policy;
    const bool prompt = seat.prompt_left != 0;
    const bool look = !prompt && rng_.one_in(2);
    const std::size_t most =
        prompt ? std::min(seat.prompt_left, rng_.pick<std::size_t>({3, 20, longest_}))
        : look ? std::min<std::size_t>(policy.decode_rows, 6)
               : 1;
    seat.tokens.resize(std::min(left, prompt && rng_.one_in(2) ? most : 1 + rng_.below(most)));
    std::ranges::generate(seat.tokens, [&] { return any_token(); });
    seat.parents.clear();
    for (std::size_t row = 0; look && row < seat.tokens.size(); ++row)
      seat.parents.push_back(row == 0 ? -1 : static_cast<std::int32_t>(rng_.below(row)));
    if (look) static_cast<void>(draft_after(*seat.sequence, seat.tokens.front(), rng_.below(3)));
    seat.prompt_left -= prompt ? seat.tokens.size() : 0;
    return {seat.sequence.get(), seat.tokens,
            look ? rng_.pick({Want::kAllLogits, Want::kAllLogits, Want::kAllBest})
                 : rng_.pick({Want::kAllLogits, Want::kAllLogits, Want::kLastLogits,
                              Want::kLastBest, Want::kNothing}),
            prompt ? Phase::kPrompt : Phase::kGeneration, seat.parents};
  }

  // Brings a draft head up to the token in hand, and gives its logits. Later drafts leave rows that
  // must not matter.
  std::vector<float> draft_after(Sequence& sequence, Token in_hand, std::size_t later_drafts) {
    if (!pack_.plan.uses_draft_head()) return {};
    std::vector<float> hidden = sequence.take_hidden();
    const std::size_t rows = hidden.size() / pack_.plan.model.hidden;
    if (rows == 0) return {};
    std::vector<Token> tokens(sequence.tokens().begin(), sequence.tokens().end());
    tokens.push_back(in_hand);
    DraftHead::Output output =
        sequence.draft(hidden, std::span(tokens).last(rows), sequence.position() - rows);
    const std::vector<float> logits(output.logits.begin(), output.logits.end());
    for (std::size_t i = 0; i < std::min(later_drafts, sequence.room()); ++i) {
      hidden.assign(output.hidden.begin(), output.hidden.end());
      output = sequence.draft(hidden, std::array{any_token()}, sequence.position() + i);
    }
    return logits;
  }

  void step(std::span<Seat* const> moving) {
    std::vector<Feed> feeds;
    feeds.reserve(moving.size());
    for (Seat* seat : moving) feeds.push_back(next_feed(*seat));
    std::vector<Feed> given = feeds;
    if (context_.subject.spoil_step) context_.subject.spoil_step(given, pack_.plan);
    static_cast<void>(model().take_ledger());
    const std::span<const Prediction> predictions = model().step(given);
    ++steps_;
    check_sharing(feeds);
    std::vector<std::vector<std::size_t>> paths;
    paths.reserve(feeds.size());
    for (std::size_t i = 0; i < feeds.size(); ++i)
      paths.push_back(record(*moving[i], feeds[i], predictions[i]));
    for (std::size_t i = 0; i < feeds.size(); ++i) carry_on(*moving[i], paths[i]);
  }

  // Rows that fit one pass must take one, whoever they belong to.
  void check_sharing(std::span<const Feed> feeds) {
    const Phase phase = feeds.front().phase;
    std::size_t rows = 0;
    for (const Feed& feed : feeds) {
      if (feed.phase != phase && pack_.plan.components_differ()) return;
      rows += feed.tokens.size();
    }
    if (feeds.size() == 1 || pack_.plan.rows_of_next_pass(rows, phase) != rows) return;
    result_.count("passes that sequences share");
    const std::size_t planned = model().program(phase).submissions();
    if (const std::size_t counted = model().take_ledger().submissions; counted > planned)
      result_.fail(fmt::format("step {}", steps_),
                   fmt::format("one pass takes {} submissions, and {} rows took {}", planned, rows,
                               counted));
  }

  // Gives the rows that join the sequence: all of a chain, or some path down a look.
  std::vector<std::size_t> record(Seat& seat, const Feed& feed, const Prediction& prediction) {
    std::vector<std::size_t> path(feed.parents.empty() ? feed.tokens.size() : 0);
    std::iota(path.begin(), path.end(), 0);
    if (!feed.parents.empty()) {
      for (auto row = static_cast<std::int32_t>(rng_.below(feed.tokens.size())); row >= 0;
           row = feed.parents[row])
        path.insert(path.begin(), row);
    }
    const std::size_t words = pack_.plan.model.vocabulary;
    const std::size_t silent = feed.tokens.size() - prediction.best.size();
    for (const std::size_t row : path) {
      Position& position = seat.history.emplace_back(Position{feed.tokens[row], feed.phase});
      if (row < silent) continue;
      position.best = prediction.best[row - silent];
      if (prediction.logits.empty()) continue;
      const std::span<const float> logits =
          prediction.logits.subspan((row - silent) * words, words);
      position.logits.assign(logits.begin(), logits.end());
    }
    return path;
  }

  void carry_on(Seat& seat, std::span<const std::size_t> path) {
    const bool looked = !seat.parents.empty();
    // A client may leave at any time, even between a look and its commit.
    if (steps_ > 1 && rng_.one_in(30)) {
      result_.count("cancellations");
      if (looked) seat.history.resize(seat.history.size() - path.size());
      return leave(seat, !looked);
    }
    if (looked) {
      result_.count("drafts");
      seat.sequence->commit(path);
    }
    if (seat.history.size() == seat.length) return leave(seat, true);
    if (rng_.one_in(saved_ ? 10 : 2)) {
      saved_ = Saved{seat.sequence->snapshot(), seat.history};
    } else if (saved_ && rng_.one_in(40)) {
      compare_with_alone(seat, false);
      restore(seat);
    }
    // Another turn.
    if (seat.prompt_left == 0 && rng_.one_in(12)) seat.prompt_left = 1 + rng_.below(20);
  }

  void leave(Seat& seat, bool with_draft) {
    compare_with_alone(seat, with_draft);
    seat.conversation.reset();
  }

  // Alone, each stretch of one phase is one feed.
  void compare_with_alone(const Seat& seat, bool with_draft) {
    const History& history = seat.history;
    if (history.empty() || !result_.failures.empty()) return;
    result_.count("sequences against themselves alone");
    tokens_ += history.size();
    Transcript expected;
    alone_.engine.reset();
    for (auto at = history.begin(); at != history.end();) {
      const Phase phase = at->phase;
      std::vector<Token> tokens;
      for (; at != history.end() && at->phase == phase; ++at) tokens.push_back(at->token);
      expected.feed(alone_.engine, tokens, {}, phase);
    }
    if (!is_telling(expected.logits))
      result_.undecided = "the logits are all NaN or all alike, which a wrong target could match";
    Transcript actual{expected.logits, expected.best, seat.sequence->state()};
    for (std::size_t row = 0; row < history.size(); ++row) {
      std::ranges::copy(history[row].logits, &actual.logits[row * pack_.plan.model.vocabulary]);
      actual.best[row] = history[row].best.value_or(actual.best[row]);
    }
    const std::string place = fmt::format("conversation {} after step {}, against itself alone",
                                          *seat.conversation, steps_);
    compare_transcripts(context_, place, expected, actual, result_);
    if (!with_draft || !pack_.plan.uses_draft_head() || !result_.failures.empty()) return;
    result_.count("the draft head's state");
    const Token in_hand = any_token();
    compare_transcripts(context_, place + ", in the draft head",
                        {draft_after(alone_.engine, in_hand, 0), {0}},
                        {draft_after(*seat.sequence, in_hand, 0), {0}}, result_);
  }

  const Context& context_;
  Result& result_;
  Pack pack_;
  std::size_t longest_;
  Rng rng_;
  Session shared_;
  Session alone_;
  std::vector<Seat> seats_;
  std::optional<Saved> saved_;
  std::size_t arrived_ = 0;
  std::size_t steps_ = 0;
  std::size_t tokens_ = 0;
};

}  // namespace
}  // namespace batch

void batch_gate(const Context& context, Result& result) {
  batch::Crowd(context, result)
      .run(context.affordable_tokens(batch::kProducts, 2 * batch::kSeats,
                                     batch::kMostConversations));
}

}  // namespace plangate::gates
