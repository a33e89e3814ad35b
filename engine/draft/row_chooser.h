// SPDX-License-Identifier: Apache-2.0
// `--verify-rows auto`: how much to draft in each pass. docs/drafting.md gives the rule.
#pragma once

#include <array>
#include <cstddef>

#include "engine/plan/plan.h"

namespace plangate {

class RowChooser {
 public:
  static constexpr double kMostLoss = 0.03;

  // Drafts that get no row are only compared with the model's token, which keeps the acceptance
  // fresh without a wider pass.
  struct Choice {
    std::size_t rows = 1;
    std::size_t drafts = 0;
  };

  struct Pass {
    std::size_t rows = 1;
    std::size_t tokens = 1;
    std::size_t asked = 0;   // Calls to the drafter.
    std::size_t judged = 0;  // Drafts that were compared with the model's token.
    std::size_t right = 0;
    double drafter_seconds = 0;
    double seconds = 0;
  };

  // For a turn of at most that many more tokens.
  explicit RowChooser(std::size_t tokens) : promised_(tokens) {}

  [[nodiscard]] Choice choose(std::size_t most_rows) const;
  void record(const Pass& pass);

 private:
  struct Cost {
    double seconds = 0;
    std::size_t samples = 0;
  };

  [[nodiscard]] double plain() const { return costs_[1].seconds; }
  // For rows that have not been timed: the least and the most that they can cost.
  [[nodiscard]] double hoped_cost(std::size_t rows) const;
  [[nodiscard]] double feared_cost(std::size_t rows) const;
  [[nodiscard]] bool can_afford(const Choice& choice) const;
  void record_cost(std::size_t rows, double seconds);

  std::size_t promised_;
  std::array<Cost, kMaxDecodeRows + 1> costs_{};  // By rows.
  Cost draft_;                                    // Of one token that the drafter reads.
  double judged_ = 1;                             // Both fade.
  double right_ = 0.6;
  std::size_t tokens_ = 0;
  std::size_t unread_ = 0;  // Tokens since the drafter was last asked.
  double saved_ = 0;        // Seconds, against plain decoding.
};

}  // namespace plangate
