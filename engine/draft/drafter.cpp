// SPDX-License-Identifier: Apache-2.0
#include "engine/draft/drafter.h"

#include <algorithm>
#include <cmath>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/portable_math.h"

namespace plangate {
namespace {

class NgramDrafter final : public Drafter {
 public:
  std::optional<Draft> next(std::span<const Token> sequence, std::size_t /*depth*/) override {
    Match best;
    Match second;  // With another token than the best's.
    for (std::size_t end = sequence.size() - 1; end > 0; --end) {
      Match match{0, sequence[end]};
      while (match.length < std::min(end, kLongestMatch) &&
             sequence[end - 1 - match.length] == sequence[sequence.size() - 1 - match.length])
        ++match.length;
      if (match.length > best.length) {
        if (match.token != best.token) second = best;
        best = match;
      } else if (match.length > second.length && match.token != best.token) {
        second = match;
      }
    }
    if (best.length == 0) return std::nullopt;
    const auto length = static_cast<double>(best.length);
    return Draft{best.token, length / (length + 2),
                 second.length == 0 ? std::nullopt : std::optional(second.token)};
  }

 private:
  static constexpr std::size_t kLongestMatch = 32;

  struct Match {
    std::size_t length = 0;
    Token token = 0;
  };
};

class MtpDrafter final : public Drafter {
 public:
  MtpDrafter(DraftHead& head, std::size_t width) : head_(head), width_(width) {}

  // Rows that were built on the head's own output are provisional: the next pass writes over them.
  std::optional<Draft> next(std::span<const Token> sequence, std::size_t depth) override {
    if (depth == 0) hidden_ = head_.take_hidden();
    const std::size_t rows = hidden_.size() / width_;
    if (rows == 0) return std::nullopt;
    const DraftHead::Output output =
        head_.draft(hidden_, sequence.last(rows), sequence.size() - 1 - rows);
    hidden_.assign(output.hidden.begin(), output.hidden.end());
    return likeliest(output.logits);
  }

 private:
  DraftHead& head_;
  std::size_t width_;
  std::vector<float> hidden_;
};

class ScriptedDrafter final : public Drafter {
 public:
  ScriptedDrafter(std::vector<Token> answers, std::size_t vocabulary, DraftScript script)
      : answers_(std::move(answers)), vocabulary_(vocabulary), script_(std::move(script)) {}

  std::optional<Draft> next(std::span<const Token> sequence, std::size_t depth) override {
    const char letter = script_(sequence.size(), depth);
    if (std::string_view("RWLU").find(letter) == std::string_view::npos ||
        sequence.size() >= answers_.size())
      return std::nullopt;
    const Token right = answers_[sequence.size()];
    const auto wrong = [&](std::size_t by) {
      return static_cast<Token>((right + by) % vocabulary_);
    };
    return Draft{letter == 'R' || letter == 'U' ? right : wrong(1), letter == 'U' ? 0.1 : 1,
                 letter == 'L' ? right : wrong(2)};
  }

 private:
  std::vector<Token> answers_;
  std::size_t vocabulary_;
  DraftScript script_;
};

}  // namespace

std::optional<Draft> likeliest(std::span<const float> logits) {
  // A million tokens this far below the best would change the confidence by 0.2%.
  constexpr float kNegligible = -20;
  Token best = 0;
  std::optional<Token> second;
  for (Token id = 1; id < logits.size(); ++id) {
    if (logits[id] > logits[best]) {
      second = std::exchange(best, id);
    } else if (!second || logits[id] > logits[*second]) {
      second = id;
    }
  }
  if (!std::isfinite(logits[best])) return std::nullopt;
  double total = 0;
  for (const float logit : logits) {
    if (logit - logits[best] > kNegligible) total += portable_exp(logit - logits[best]);
  }
  return Draft{best, 1 / total, second};
}

std::unique_ptr<Drafter> scripted_drafter(std::vector<Token> answers, std::size_t vocabulary,
                                          DraftScript script) {
  return std::make_unique<ScriptedDrafter>(std::move(answers), vocabulary, std::move(script));
}

std::unique_ptr<Drafter> ngram_drafter() { return std::make_unique<NgramDrafter>(); }

std::unique_ptr<Drafter> mtp_drafter(DraftHead& head, const ModelConfig& config) {
  return std::make_unique<MtpDrafter>(head, config.hidden);
}

std::unique_ptr<Drafter> drafter_for(const Plan& plan, DraftHead& head) {
  return plan.uses_draft_head() ? mtp_drafter(head, plan.model) : ngram_drafter();
}

}  // namespace plangate
