// SPDX-License-Identifier: Apache-2.0
// What every call of the public library passes through.
#pragma once

#include <fmt/core.h>

#include <filesystem>
#include <string>
#include <vector>

#include "engine/include/plangate/plangate.h"
#include "gates/release/subject.h"

namespace plangate::api {

// Runs the body, and throws any refusal in its public form.
template <class Body>
auto translated(const Body& body) {
  try {
    return body();
  } catch (const plangate::Refusal& refusal) {
    throw Refusal(std::string(name_of(refusal.reason())), refusal.detail(), refusal.remedy());
  } catch (const std::filesystem::filesystem_error& error) {
    throw Refusal(std::string(name_of(Reason::kFileUnreadable)), error.what(),
                  "check the path and its permissions");
  }
}

inline GateOptions options_for(const std::string& model, const Options& given,
                               const std::vector<std::string>& accepted_keys = {}) {
  if (given.threads > ThreadPool::kMaxThreads)
    refuse(Reason::kUsage, fmt::format("threads cannot be {}", given.threads),
           fmt::format("give at most {}", ThreadPool::kMaxThreads));
  GateOptions options;
  options.model = model;
  options.target = given.target;
  if (given.threads != 0) options.threads = given.threads;
  options.given_target_options.trust.assign(given.trust.begin(), given.trust.end());
  options.source_options.accepted_keys.insert(accepted_keys.begin(), accepted_keys.end());
  return options;
}

}  // namespace plangate::api
