// SPDX-License-Identifier: Apache-2.0
// One test on one target: what is asked, and what was measured.
#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "bench/statistics.h"
#include "engine/container/container.h"
#include "engine/program/ledger.h"
#include "engine/target/target.h"

namespace plangate::bench {

struct Test {
  bool decode = false;
  std::size_t tokens = 0;
  std::size_t depth = 0;  // Positions already in the sequence.

  // "pp512", "tg128", "tg128@d4096"
  [[nodiscard]] std::string name() const {
    return fmt::format("{}{}{}", decode ? "tg" : "pp", tokens,
                       depth == 0 ? "" : fmt::format("@d{}", depth));
  }
  auto operator<=>(const Test&) const = default;
};

struct PeerResult {
  std::string settings;
  double tokens_per_second = 0;
  Interval ratio;
  std::string model;  // The name of the file that it ran.
};

struct Row {
  Test test;
  std::string model;
  std::string weights;
  KvType kv = KvType::kF16;
  std::string target;
  std::string target_spec;  // As --target gave it.
  std::size_t threads = 0;
  Basis basis = Basis::kMeasured;
  std::string verified_by;
  std::string problem;  // If set, the output was wrong, and the row has no figure.

  // One of each for every round.
  std::vector<double> tokens_per_second;
  std::vector<double> cpu_seconds_per_token;
  std::vector<double> read_limits;
  std::vector<double> compute_limits;

  double bytes_per_token = 0;
  double products_per_token = 0;
  Profile profile;
  std::optional<PeerResult> peer;
};

inline constexpr std::string_view kResultFormat = "plangate.bench";

// What --weights made the pack, such as "i4" or "i4/64". Where the packer or an experiment chose,
// the kinds that it holds, with the most bytes first: "t2+i8".
[[nodiscard]] std::string weights_label(const Container& container, std::string recipe);
// The result of rows that were timed just now, on this machine. Requires at least one.
[[nodiscard]] Json to_json(std::span<const Row> rows);

}  // namespace plangate::bench
