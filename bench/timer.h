// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "bench/row.h"
#include "engine/open/model_options.h"

namespace plangate::bench {

// A target whose chosen launches are checked against the oracle as they run.
struct AuditedTarget {
  std::unique_ptr<Target> target;
  std::function<std::string()> first_problem;  // Empty for none.
};

using Audit = std::function<AuditedTarget(std::unique_ptr<Target>,
                                          std::function<bool(const pg_op&)> choose, ThreadPool&)>;

// Times one target at one thread count. The first run of a test is untimed, and is checked against
// the oracle; every timed run must then give that run's bits.
class Timer {
 public:
  Timer(const Pack& pack, const ModelOptions& options, const Services& services, const Audit& audit,
        std::size_t context);

  [[nodiscard]] Row verify(const Test& test);
  // Adds one round's samples. `memory` is what the read limit is measured on.
  void time(Row& row, Bytes memory);
  void profile(Row& row);

 private:
  struct Run {
    double seconds = 0;
    double cpu_seconds = 0;
    std::uint64_t digest = 0;  // Of the last logits and every best token.
  };

  // Single steps can be checked and timed one by one. A new engine starts at position 0.
  void use_engine(bool single_steps);
  void go_to(std::size_t depth);
  [[nodiscard]] Run run(const Test& test, Forward& forward) const;
  [[nodiscard]] std::string check(const Test& test, Row& row);

  const Pack& pack_;
  Row labels_;  // What all its rows share.
  const Services& services_;
  ThreadPool pool_;
  std::vector<Token> tokens_;
  std::function<bool(const pg_op&)> choose_;
  AuditedTarget audited_;
  Target* whole_ = nullptr;  // The same target with its programs, if it has any.
  Target* in_use_ = nullptr;
  Pack stepped_;
  std::unique_ptr<Forward> forward_;
  Engine* engine_ = nullptr;  // Null for the oracle.
  std::map<std::size_t, Snapshot> snapshots_;
  std::map<Test, std::uint64_t> digests_;
};

}  // namespace plangate::bench
