// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <span>

#include "gates/release/standing.h"
#include "gates/report/diff.h"

namespace plangate::gates {

// One model on one target, in one report.
struct ReportedSubject {
  // "chat on board"
  [[nodiscard]] std::string name() const {
    return header.at("model").string() + " on " + header.at("target").string();
  }

  Field header;
  std::span<const Standing> jobs;
};

// Adds what differs in the model, the target, the budget and the bounds. A fact that an older
// report does not record is not compared.
void compare_setups(const ReportedSubject& before, const ReportedSubject& after, Diff& diff);

}  // namespace plangate::gates
