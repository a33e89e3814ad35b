// SPDX-License-Identifier: Apache-2.0
#include "gates/report.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstddef>

#include "engine/text/unicode.h"

namespace plangate::gates {
namespace {

std::string shell_word(const std::string& word) {
  const bool plain = std::ranges::all_of(word, [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 ||
           std::string_view("/._-:").find(c) != std::string_view::npos;
  });
  return plain ? word : "'" + replace_all(word, "'", "'\\''") + "'";
}

}  // namespace

Json to_json(const Result& result) {
  Json::Array coverage;
  for (const auto& [family, row] : result.coverage)
    coverage.push_back(Json::object({{"family", family},
                                     {"run", row.run},
                                     {"planned", row.planned},
                                     {"tests", row.tests.value_or(result.tests)}}));
  Json::Array failures;
  for (const Failure& failure : result.failures) failures.push_back(to_json(failure));
  return Json::object({{"name", result.name},
                       {"outcome", result.outcome()},
                       {"cases", result.cases()},
                       {"tests", result.tests},
                       {"target_cases", result.target_cases()},
                       {"recorded_only", result.recorded_only},
                       {"claims", Json::array(result.claims)},
                       {"seconds", std::round(result.seconds * 1000) / 1000},
                       {"summary", result.summary},
                       {"coverage", coverage},
                       {"notes", Json::array(result.notes)},
                       {"figures", result.figures},
                       {"failures", failures}});
}

Json to_json(const Failure& failure) {
  Json json = Json::object(
      {{"place", failure.place}, {"message", failure.message}, {"where", failure.where}});
  if (failure.refusal) json["refusal"] = name_of(*failure.refusal);
  if (failure.mismatch) {
    json["pattern"] = failure.mismatch->pattern;
    json["map"] = Json::array(failure.mismatch->map);
  }
  if (!failure.replay.empty()) {
    json["shrunk"] = failure.shrunk;
    json["replay"] = failure.replay.string();
  }
  return json;
}

std::string target_words(const std::string& spec, const TargetOptions& options) {
  std::string words = shell_word(spec);
  if (const auto kernels = options.kernels_for(spec.starts_with("xdna") ? "xdna" : spec))
    words += " --kernels " + shell_word(*kernels);
  for (const Path& key : options.trust) words += " --trust " + shell_word(key);
  if (!options.device.empty()) words += " --device " + shell_word(options.device);
  return options.lease.empty() ? words : words + " --lease " + options.lease;
}

std::string format_failure(const Failure& failure, const std::string& target) {
  std::string text = fmt::format("  at       {}\n  found    {}\n", failure.place, failure.message);
  if (failure.mismatch) {
    if (!failure.mismatch->pattern.empty())
      text += fmt::format("  pattern  {}\n", failure.mismatch->pattern);
    text += fmt::format("  map      {}\n", join(failure.mismatch->map, "\n           "));
  }
  if (!failure.replay.empty())
    text += fmt::format("  shrunk   {}\n  replay   plangate replay {} --target {}\n",
                        failure.shrunk, shell_word(failure.replay), target);
  return text;
}

std::string format_result(const Result& result, const std::string& target, bool coverage) {
  const bool failed = result.outcome() == Outcome::kFail;
  std::string text = fmt::format("{:<11} {:<5} {:>5} cases {:>6.1f} s{}\n", result.name,
                                 failed ? "FAIL" : name_of(result.outcome()), result.cases(),
                                 result.seconds, failed ? "" : "  " + result.summary);
  for (const auto& [family, row] : coverage ? result.coverage : decltype(result.coverage)())
    text += fmt::format("  {:>5} of {:<5} {}\n", row.run, row.planned, family);
  for (const std::string& note :
       coverage || result.name != "kernels" ? result.notes : std::vector<std::string>())
    text += fmt::format("  note     {}\n", note);
  for (const Failure& failure : result.failures) text += format_failure(failure, target) + "\n";
  return text;
}

}  // namespace plangate::gates
