// SPDX-License-Identifier: Apache-2.0
#include "engine/draft/row_chooser.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <functional>

#include "engine/base/rng.h"

namespace plangate {
namespace {

// In plain passes.
struct SimulatedMachine {
  std::function<double(double rows)> pass;
  double draft = 0;
};

// Over plain decoding. `acceptance` is by position.
double simulated_speed(const SimulatedMachine& machine, std::size_t tokens, std::uint64_t seed,
                       const std::function<double(std::size_t)>& acceptance) {
  RowChooser chooser(tokens);
  Rng rng(seed);
  double seconds = 0;
  for (std::size_t done = 0, unread = 0; done < tokens;) {
    const RowChooser::Choice choice = chooser.choose(std::min(kMaxDecodeRows, tokens - done));
    RowChooser::Pass pass{.rows = choice.rows, .asked = choice.drafts};
    while (pass.right == pass.judged && pass.judged < choice.drafts) {
      ++pass.judged;
      pass.right += rng.unit() < acceptance(done) ? 1 : 0;
    }
    pass.tokens = std::min(pass.right + 1, choice.rows);
    pass.seconds = machine.pass(static_cast<double>(choice.rows));
    // A drafter catches up in one pass, at a quarter of the cost for each token.
    if (choice.drafts != 0)
      pass.drafter_seconds =
          machine.draft * (static_cast<double>(choice.drafts) + static_cast<double>(unread) / 4);
    unread = choice.drafts != 0 ? 0 : unread + 1;
    chooser.record(pass);
    seconds += pass.seconds + pass.drafter_seconds;
    done += pass.tokens;
  }
  return static_cast<double>(tokens) / seconds;
}

TEST(RowChooser, NeverLosesMoreThanItsShare) {
  for (std::uint64_t seed = 0; seed < 3000; ++seed) {
    Rng rng(seed);
    const double slope = rng.pick({0.0, 0.1, 0.3, 0.6, 1.0});
    const double free_rows = rng.pick({1.0, 2.0, 4.0});
    const SimulatedMachine machine{
        [=](double rows) { return 1 + slope * std::max(rows - free_rows, 0.0); },
        rng.pick({0.0, 0.01, 0.1, 0.3})};
    const double early = rng.unit();
    const double late = rng.pick({0.0, early, 1.0});
    const std::size_t tokens = rng.pick({3, 20, 64, 500});
    const auto acceptance = [=](std::size_t at) { return at < tokens / 3 ? early : late; };
    ASSERT_GE(simulated_speed(machine, tokens, seed, acceptance), 0.97) << seed;
  }
}

TEST(RowChooser, ComesNearTheBestFixedRows) {
  for (const double slope : {0.0, 0.1, 0.3}) {
    const SimulatedMachine machine{[=](double rows) { return 1 + slope * (rows - 1); }};
    double best = 1;
    double tokens = 0;
    for (std::size_t rows = 1; rows <= kMaxDecodeRows; ++rows) {
      tokens = 1 + 0.8 * tokens;
      best = std::max(best, tokens / machine.pass(static_cast<double>(rows)));
    }
    EXPECT_GT(simulated_speed(machine, 3000, 1, [](std::size_t) { return 0.8; }), 0.92 * best);
  }
}

}  // namespace
}  // namespace plangate
