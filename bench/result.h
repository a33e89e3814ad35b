// SPDX-License-Identifier: Apache-2.0
// A result of `bench`, read from its JSON. Every table, page and diff is made from this, so a saved
// result looks just as it did when it was taken.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "bench/row.h"

namespace plangate::bench {

// Stands for a label that an older result lacks.
inline constexpr std::string_view kUnrecorded = "not recorded";

// One of the machine's two limits, as a row met it.
struct Limit {
  double per_second = 0;  // Bytes, or multiply-adds.
  double share = 0;
};

struct OpTime {
  std::string role;
  std::string op;
  double seconds_per_token = 0;
};

// The text is not escaped.
struct Reading {
  [[nodiscard]] bool has_figure() const { return problem.empty(); }
  // "tg128 of MODEL (i4, f16 cache) on cpu:avx2, 2 threads"
  [[nodiscard]] std::string title() const;

  std::string model;
  std::string weights;
  std::string kv;
  std::string target;  // With what --target said, if another of the result has the same name.
  std::size_t threads = 0;
  Test test;
  std::string processor;
  std::string version;
  Basis basis = Basis::kMeasured;
  std::string verified_by;
  std::string problem;

  // These are set only if it has a figure. There is then at least one sample, and all are positive.
  std::vector<double> samples;
  double tokens_per_second = 0;
  double spread = 0;
  std::size_t bytes_per_token = 0;
  double cpu_seconds_per_token = 0;
  std::optional<Limit> read;
  std::optional<Limit> compute;
  std::optional<PeerResult> peer;
  std::vector<OpTime> profile;
};

struct Result {
  // Refuses what is not a result, or has no row.
  Result(Json json, const std::string& file);

  Json document;
  std::string date;  // Empty if it was not recorded.
  std::vector<Reading> rows;
};

}  // namespace plangate::bench
