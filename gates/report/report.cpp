// SPDX-License-Identifier: Apache-2.0
#include "gates/report/report.h"

#include <fmt/core.h>

#include <cmath>
#include <cstddef>

#include "engine/base/escape.h"
#include "targets/registry/registry.h"

namespace plangate::gates {
namespace {

// A value that starts with a dash would be read as an option.
std::string option_words(std::string_view name, const std::string& value) {
  return fmt::format("{}{}{}", name, value.starts_with('-') ? "=" : " ", shell_word(value));
}

std::string path_word(const Path& path) {
  return shell_word((path.string().starts_with('-') ? "." / path : path).string());
}

std::string labelled(std::string_view label, std::string_view text) {
  return fmt::format("  {:<8} {}\n", label, one_line(text));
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
  // Of all targets, only a plug-in's path can start with a dash.
  std::vector<std::string> words{spec.starts_with('-') ? path_word(spec) : shell_word(spec)};
  const auto add = [&](std::string_view name, const std::string& value) {
    if (!value.empty()) words.push_back(option_words(name, value));
  };
  const BuiltInTarget* own = built_in_target(spec);
  add("--kernels",
      options.kernels_for(own != nullptr && !own->kernels.empty() ? own->kernels : spec)
          .value_or(""));
  for (const Path& key : options.trust) add("--trust", key);
  add("--device", options.device);
  if (options.timeout != TargetOptions().timeout)
    add("--timeout", fmt::format("{}", options.timeout));
  add("--lease", options.lease);
  return join(words, " ");
}

std::string format_failure(const Failure& failure, const std::string& target) {
  std::string text = labelled("at", failure.place) + labelled("found", failure.message);
  if (failure.mismatch) {
    if (!failure.mismatch->pattern.empty()) text += labelled("pattern", failure.mismatch->pattern);
    for (const std::string& line : failure.mismatch->map)
      text += labelled(&line == &failure.mismatch->map.front() ? "map" : "", line);
  }
  if (!failure.replay.empty())
    text += labelled("shrunk", failure.shrunk) +
            labelled("replay", fmt::format("plangate replay {} --target {}",
                                           path_word(failure.replay), target));
  return text;
}

std::string format_result(const Result& result, const std::string& target, bool coverage) {
  const bool failed = result.outcome() == Outcome::kFail;
  const bool recorded = result.outcome() == Outcome::kPass && result.recorded_only;
  std::string text =
      fmt::format("{:<11} {:<5} {:>5} cases {:>6.1f} s{}\n", result.name,
                  failed     ? "FAIL"
                  : recorded ? "recorded"
                             : name_of(result.outcome()),
                  result.cases(), result.seconds, failed ? "" : "  " + one_line(result.summary));
  for (const auto& [family, row] : coverage ? result.coverage : decltype(result.coverage)())
    text += fmt::format("  {:>5} of {:<5} {}{}\n", row.run, row.planned, one_line(family),
                        row.tests.value_or(result.tests) == result.tests
                            ? ""
                            : fmt::format(" (tests {})", name_of(*row.tests)));
  for (const std::string& note :
       coverage || result.name != "kernels" ? result.notes : std::vector<std::string>())
    text += labelled("note", note);
  for (const Failure& failure : result.failures) text += format_failure(failure, target) + "\n";
  return text;
}

}  // namespace plangate::gates
