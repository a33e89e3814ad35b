// SPDX-License-Identifier: Apache-2.0
// Provokes every refusal name with a real bad input, made in a scratch folder.
#include <fmt/core.h>

#include <set>
#include <string>

#include "engine/base/progress.h"
#include "gates/refusals/workshop.h"
#include "gates/runner/gate.h"

namespace plangate::gates {
namespace {

std::string outcome_of(const Provocation& provocation) {
  try {
    provocation.act();
    return "the bad input was accepted";
  } catch (const Refusal& refusal) {
    if (refusal.reason() != provocation.reason) return fmt::format("it was {}", refusal.what());
    return refusal.detail().empty() || refusal.remedy().empty()
               ? "the refusal lacks its facts or its way out"
               : "";
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

void refusals_gate(const Context& context, Result& result) {
  const QuietNotices quiet;
  Workshop workshop(context.pool);
  std::set<Reason> provoked;
  for (const auto& group :
       {file_provocations, model_provocations, use_provocations, target_provocations,
        device_provocations, experiment_provocations, release_provocations}) {
    for (const Provocation& provocation : group(workshop)) {
      result.count("refusal names");
      provoked.insert(provocation.reason);
      if (const std::string problem = outcome_of(provocation); !problem.empty())
        result.fail(std::string(name_of(provocation.reason)), problem);
    }
  }
  for (const ReasonInfo& info : all_reasons()) {
    if (!provoked.contains(info.reason))
      result.fail(std::string(info.name), "no case provokes this refusal");
  }
  result.summary = fmt::format("all {} names provoked by real bad input", all_reasons().size());
}

}  // namespace plangate::gates
