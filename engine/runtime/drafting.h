// SPDX-License-Identifier: Apache-2.0
// What speculative decoding needs of a model.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/contract/forward.h"

namespace plangate {

class Verifier : public Forward {
 public:
  // What the sequence has read.
  [[nodiscard]] virtual std::span<const Token> tokens() const = 0;
  // Positions that are still free.
  [[nodiscard]] virtual std::size_t room() const = 0;
  // Predicts after each row of a tree that follows the sequence, and leaves the sequence as it is.
  // A parent is an earlier row, or -1. Requires rows that fit a decode pass.
  virtual Prediction look(std::span<const Token> tokens, std::span<const std::int32_t> parents,
                          bool keep_logits) = 0;
  // Appends those rows of the last look. Requires a path down from a root, and that the sequence
  // has not changed since.
  virtual void commit(std::span<const std::size_t> path) = 0;
};

// A layer that predicts the token after next, with a cache of its own.
class DraftHead {
 public:
  // Of the last row, and valid until the model's next pass.
  struct Output {
    std::span<const float> logits;
    std::span<const float> hidden;
  };

  virtual ~DraftHead() = default;
  // The model's normed outputs [rows][hidden], for the positions appended since the last call.
  [[nodiscard]] virtual std::vector<float> take_hidden() = 0;
  // Row i joins hidden state i and the token that follows it, at `position` + i. The head forgets
  // any rows from `position` on, and must have had all before it.
  virtual Output draft(std::span<const float> hidden, std::span<const Token> tokens,
                       std::size_t position) = 0;
};

struct Draft {
  Token token;
  double confidence;  // From 0 to 1.
  std::optional<Token> runner_up;
};

// Its drafts depend only on what it is handed and on the Sequence, so a snapshot has all that it
// knows.
class Drafter {
 public:
  virtual ~Drafter() = default;
  // A chance to prepare, before a turn's first token.
  virtual void read(std::span<const Token> /*prompt*/) {}
  // Guesses what follows `sequence`. That is the model's tokens, one more that it has yet to read,
  // and then `depth` drafts. Within a pass, depths count up from 0.
  virtual std::optional<Draft> next(std::span<const Token> sequence, std::size_t depth) = 0;
};

}  // namespace plangate
