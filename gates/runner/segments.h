// SPDX-License-Identifier: Apache-2.0
// Finds the first wrong instruction of a program, and saves a small case of it.
#pragma once

#include <functional>
#include <optional>

#include "gates/launch/shadow.h"
#include "gates/runner/gate.h"

namespace plangate::gates {

// Some work on a target that it opens once, which does the same each time.
using Scenario = std::function<void(const TargetOpener&)>;

struct ProgramFault {
  RunOfSegment where;
  std::size_t instruction;
  std::optional<Mismatch> mismatch;
  std::optional<Refusal> refusal;  // In place of a mismatch.

  // "run 3 of segment 0, instruction 12 of 40: rope in attn, layer 1"
  [[nodiscard]] std::string place() const;
  // Says where, in the failure's facts.
  void locate(Failure& failure) const;
};

// The subject's programs, against a reference's.
class ProgramJudge {
 public:
  // With no `reference`, it is the oracle.
  ProgramJudge(TargetOpener subject, ThreadPool& pool, TargetOpener reference = {},
               bool whole_buffers = false);

  [[nodiscard]] std::optional<ProgramFault> first_fault(const Scenario& scenario,
                                                        ShadowOptions options = {}) const;
  [[nodiscard]] std::optional<ProgramFault> first_fault(const SegmentCase& played) const;
  // The first instruction of that run after which anything is wrong, when nothing before it is
  // tapped.
  [[nodiscard]] ProgramFault bisect(const Scenario& scenario, ProgramFault fault) const;
  // Does nothing unless the options have a folder for cases.
  void attach_case(const Scenario& scenario, const ProgramFault& fault, const Options& options,
                   Failure& failure) const;

 private:
  TargetOpener subject_;
  ThreadPool& pool_;
  TargetOpener reference_;
  bool whole_buffers_;
};

}  // namespace plangate::gates
