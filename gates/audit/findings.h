// SPDX-License-Identifier: Apache-2.0
// What the probe and the stability part learn of a kernel, beyond whether each case is right.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gates/audit/solution.h"
#include "gates/report/result.h"

namespace plangate::gates::audit {

class Probe {
 public:
  explicit Probe(const Spec& spec) : spec_(spec) {}

  void take(const Question& question, const Solution& solution, std::span<const double> actual);
  // Sets the summary and the figures, and says beside each failure what was found and declared.
  void conclude(Result& result) const;

 private:
  // Of rungs that each need a number of bits.
  struct Ladder {
    void add(int bits, bool held);
    [[nodiscard]] int bits() const { return first_lost ? *first_lost - 1 : highest; }
    [[nodiscard]] std::string words() const;

    int highest = 0;
    std::optional<int> first_lost;
  };

  void take_quantising(const Question& question, const Solution& solution,
                       std::span<const double> actual);

  const Spec& spec_;
  std::map<std::string, Ladder> ladders_;  // By family.
  std::map<std::string, bool> flushes_;    // By family.
  std::optional<std::size_t> shared_by_;   // How many neighbours share a scale, or 0.
  std::optional<double> worst_error_;
};

class Stability {
 public:
  explicit Stability(Op op) : op_(op) {}

  // Gives the change, if this case's bits differ from the first run's for the first time under it.
  [[nodiscard]] std::optional<std::pair<Change, Mismatch>> take(const Question& question,
                                                                std::span<const double> actual);
  void conclude(std::span<const Change> required, Result& result) const;

 private:
  Op op_;
  Array first_;
  std::map<Change, bool> steady_;
};

// The axis of the first input, and of the output, that counts rows.
[[nodiscard]] inline std::size_t batch_axis(Op op) { return op == Op::kAttention ? 1 : 0; }

}  // namespace plangate::gates::audit
