// SPDX-License-Identifier: Apache-2.0
// What a gate gives back.
#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/files.h"
#include "engine/base/json.h"
#include "gates/launch/mismatch.h"

namespace plangate::gates {

enum class Outcome { kPass, kFail, kSkipped, kInconclusive };
constexpr auto enum_names(Outcome /*unused*/) {
  return names("pass", "fail", "skipped", "inconclusive");
}

struct Failure {
  std::string place;    // Which case, op or tensor.
  std::string message;  // What was wrong there.
  Json where = Json::object();
  std::optional<Mismatch> mismatch;
  std::optional<Reason> refusal;
  std::string shrunk;
  Path replay;
};

// What a case can find fault with.
enum class Tested { kTarget, kPack, kPlangate };
constexpr auto enum_names(Tested /*unused*/) { return names("target", "pack", "plangate"); }

struct Coverage {
  std::size_t run = 0;
  std::size_t planned = 0;
  std::optional<Tested> tests;  // If it is not what the rest of the gate tests.
};

struct Result {
  // Counts a case that ran.
  void count(const std::string& family) {
    Coverage& row = coverage[family];
    row.planned = std::max(row.planned, ++row.run);
  }
  void count(const std::string& family, Tested instead) {
    count(family);
    coverage[family].tests = instead;
  }
  void fail(std::string place, std::string message) {
    failures.push_back({std::move(place), std::move(message)});
  }
  void fail(std::string place, const Refusal& refusal);
  void fail(std::string place, const Mismatch& mismatch);

  [[nodiscard]] std::size_t cases() const;
  // Those that ran on the target, and were checked.
  [[nodiscard]] std::size_t target_cases() const;
  // A gate that ran no case has not passed.
  [[nodiscard]] Outcome outcome() const {
    if (!failures.empty()) return Outcome::kFail;
    return cases() == 0        ? Outcome::kSkipped
           : undecided.empty() ? Outcome::kPass
                               : Outcome::kInconclusive;
  }

  std::string name;
  std::string summary;
  std::string undecided;  // If set, why the gate is inconclusive.
  Tested tests = Tested::kTarget;
  bool recorded_only = false;       // It took figures, and had nothing to hold them to.
  std::vector<std::string> claims;  // What it took on the target's word.
  std::map<std::string, Coverage> coverage;
  std::vector<std::string> notes;
  std::vector<Failure> failures;
  Json figures = Json::object();
  double seconds = 0;
};

}  // namespace plangate::gates
