// SPDX-License-Identifier: Apache-2.0
#include "engine/draft/row_chooser.h"

#include <algorithm>

#include "engine/base/numbers.h"

namespace plangate {
namespace {

// A stop token may end a turn early, so only this many tokens lend their share of the loss ahead.
constexpr std::size_t kTokensOnCredit = 64;
constexpr double kCostWeight = 0.125;
constexpr double kAcceptanceKept = 0.97;

}  // namespace

double RowChooser::hoped_cost(std::size_t rows) const {
  while (costs_[rows].samples == 0) --rows;
  return costs_[rows].seconds;
}

double RowChooser::feared_cost(std::size_t rows) const {
  if (costs_[rows].samples != 0) return costs_[rows].seconds;
  double most = plain() * static_cast<double>(rows);
  for (std::size_t known = 2; known < costs_.size(); ++known) {
    if (costs_[known].samples != 0)
      most = std::min(most, costs_[known].seconds * static_cast<double>(ceil_div(rows, known)));
  }
  return most;
}

bool RowChooser::can_afford(const Choice& choice) const {
  const double drafting = draft_.samples == 0
                              ? plain() / 2
                              : draft_.seconds * static_cast<double>(choice.drafts + unread_);
  const auto lent = static_cast<double>(std::max(tokens_, std::min(promised_, kTokensOnCredit)));
  return feared_cost(choice.rows) - plain() + drafting <= saved_ + kMostLoss * lent * plain();
}

RowChooser::Choice RowChooser::choose(std::size_t most_rows) const {
  constexpr Choice kOnlyCompare{1, 1};
  if (costs_[1].samples < 2 || most_rows == 1) return {};
  Choice best = can_afford(kOnlyCompare) ? kOnlyCompare : Choice{};
  if (draft_.samples == 0) return best;
  double best_rate = 1 / plain();
  double tokens = 1;
  double reach = 1;
  for (std::size_t rows = 2; rows <= most_rows; ++rows) {
    tokens += reach *= right_ / judged_;
    const double rate =
        tokens / (hoped_cost(rows) + draft_.seconds * static_cast<double>(rows - 1));
    if (rate > best_rate && can_afford({rows, rows - 1})) {
      best_rate = rate;
      best = {rows, rows - 1};
    }
    // The next untried size is tried before any beyond it.
    if (costs_[rows].samples == 0) break;
  }
  return best;
}

// A first pass is often slow, so a size's cost starts as the lesser of two. After that, most of a
// change is put down to the context or the machine, which moves every size alike.
void RowChooser::record_cost(std::size_t rows, double seconds) {
  Cost& own = costs_[rows];
  if (++own.samples <= 2) {
    own.seconds = own.samples == 1 ? seconds : std::min(own.seconds, seconds);
    return;
  }
  if (own.seconds <= 0) return;
  const double change = kCostWeight * (std::min(seconds / own.seconds, 2.0) - 1);
  own.seconds *= 1 + change / 4;
  for (Cost& each : costs_) each.seconds *= 1 + change;
}

void RowChooser::record(const Pass& pass) {
  record_cost(pass.rows, pass.seconds);
  tokens_ += pass.tokens;
  saved_ -= pass.drafter_seconds;
  if (pass.rows > 1) saved_ += static_cast<double>(pass.tokens) * plain() - pass.seconds;
  if (pass.asked == 0) {
    unread_ += pass.tokens;
    return;
  }
  const double each = pass.drafter_seconds / static_cast<double>(pass.asked);
  // Catching up is not what a draft costs.
  if (draft_.samples++ == 0 || unread_ == 0)
    draft_.seconds += (each - draft_.seconds) / std::min<double>(draft_.samples, 1 / kCostWeight);
  unread_ = 0;
  for (std::size_t i = 0; i < pass.judged; ++i) {
    judged_ = judged_ * kAcceptanceKept + 1;
    right_ = right_ * kAcceptanceKept + (i < pass.right ? 1 : 0);
  }
}

}  // namespace plangate
