// SPDX-License-Identifier: Apache-2.0
// What the engine and the exact oracle both are: tokens in, logits out.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "engine/base/numbers.h"
#include "engine/contract/ops.h"

namespace plangate {

enum class Want {
  kNothing,
  kLastBest,    // Only the last token's best successor, which spares a device sending logits.
  kLastLogits,  // That, and its row of logits.
  kAllLogits,   // Both, for every token.
  kAllBest,     // Every token's best successor, and no logits.
};

constexpr bool wants_every_row(Want want) {
  return want == Want::kAllLogits || want == Want::kAllBest;
}
constexpr bool wants_logits(Want want) {
  return want == Want::kLastLogits || want == Want::kAllLogits;
}

// Valid until the next call on the Forward that gave it, or on any that shares its model.
struct Prediction {
  std::span<const float> logits;  // [rows][vocabulary]
  std::span<const Token> best;    // [rows]; of equal logits, the lowest id
};

// One array of the sequence's state, in the target-independent order of docs/numerics.md.
struct StateArray {
  int layer = 0;
  std::string_view name;  // "keys", "values", "matrix" or "history"
  std::size_t element_bytes = 0;
  std::size_t row_elements = 0;
  std::vector<std::uint8_t> bytes;
};

// The result of one op for consecutive positions.
struct OpTrace {
  int layer;
  Role role;
  OpKind op;
  std::string_view label;  // Tells apart ops of one kind in one role.
  std::size_t first_position;
  std::size_t cols;
  std::span<const float> values;  // [rows][cols]
};

class Forward {
 public:
  using Observer = std::function<void(const OpTrace&)>;

  virtual ~Forward() = default;

  // Appends tokens to the sequence. Refused input changes nothing.
  virtual Prediction feed(std::span<const Token> tokens, Want want,
                          Phase phase = Phase::kPrompt) = 0;
  [[nodiscard]] virtual std::size_t position() const = 0;
  // Starts a new sequence.
  virtual void reset() = 0;
  // Empty at position 0.
  [[nodiscard]] virtual std::vector<StateArray> state() = 0;
  // An empty observer turns tracing off.
  virtual void observe(Observer observer) = 0;
};

// Refuses a sequence of `needed` positions that `context` cannot hold.
void check_context(std::size_t needed, std::size_t context);
// Refuses an empty list, an id outside the vocabulary, and tokens that would overrun the context.
void check_tokens(std::span<const Token> tokens, std::size_t vocabulary, std::size_t position,
                  std::size_t context);

}  // namespace plangate
