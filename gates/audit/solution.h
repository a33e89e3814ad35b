// SPDX-License-Identifier: Apache-2.0
// What a correct kernel gives for a case. It follows from the inputs and the declared types alone,
// so it also holds for a case that has been shrunk or stored.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "gates/audit/question.h"

namespace plangate::gates::audit {

struct Solution {
  std::size_t cols = 1;
  std::vector<double> expected;
  std::vector<double> bounds;  // 0 where every order of summation has one answer.
  // The most root-mean-square error, on the ordinary values of the statistical family.
  std::vector<double> spreads;
  std::vector<double> scales;   // The magnitude at which each is rounded.
  std::vector<int> sum_bits;    // Of a matmul: what its largest partial sum takes.
  std::size_t independent = 1;  // How many groups of outputs share no rounding.
  double drift = 0;             // The bias, in spreads, that a correct approximation may have.
};

// These require a well-formed question.
[[nodiscard]] Solution solve(const Spec& spec, const Question& question);
[[nodiscard]] Solution solve_matmul(const Spec& spec, const Question& question);

// The keys that a row of the output may see.
[[nodiscard]] KeyRows keys_of_row(const Question& attention, std::size_t row);

// A term, key or tile whose loss or repetition gives just these results. Empty unless one does.
[[nodiscard]] std::string explain(const Spec& spec, const Question& question,
                                  const Solution& solution, std::span<const double> actual);

}  // namespace plangate::gates::audit
