// SPDX-License-Identifier: Apache-2.0
#include "engine/cli/sampling_flags.h"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>

#include "engine/base/progress.h"
#include "engine/text/sampling_defaults.h"

namespace plangate {

void SamplingFlags::declare(const Command& command) {
  command.real("--temperature,--temp",
               fmt::format("0 is greedy (default {})", sampling.temperature), sampling.temperature,
               0, 100);
  command.size("--top-k", "Sample among the k likeliest tokens (default: all)", sampling.top_k);
  command.real("--top-p", "Sample among the likeliest tokens that add up to p (default 1)",
               sampling.top_p, 0, 1);
  command.real("--min-p",
               "Sample among the tokens at least p times as likely as the best (default 0)",
               sampling.min_p, 0, 1);
  command.real("--repetition-penalty,--repeat-penalty",
               "Lower the logits of tokens already seen by this factor (default 1)",
               repetition_penalty, 0.01, 100);
  command.flag("--model-sampling",
               "Apply the model's own sampling defaults, where no flag is given", model_sampling);
}

GenerateOptions SamplingFlags::settings(const Command& command, const ModelOptions& options,
                                        const Json::Object& defaults) const {
  GenerateOptions result{.sampling = sampling, .repetition_penalty = repetition_penalty};
  result.sampling.seed = options.seed;
  if (!model_sampling) {
    if (!defaults.empty() && !options.json)
      notice(fmt::format("the model suggests {}, which --model-sampling applies",
                         Json(defaults).dump_compact()));
    return result;
  }
  Json merged(defaults);
  const std::vector<std::string> given = command.given();
  const auto override = [&](std::string_view flag, std::string_view key, const Json& value) {
    if (std::ranges::count(given, flag) != 0) merged[key] = value;
  };
  override("--temperature", "do_sample", true);
  override("--temperature", "temperature", sampling.temperature);
  override("--top-k", "top_k", sampling.top_k);
  override("--top-p", "top_p", sampling.top_p);
  override("--min-p", "min_p", sampling.min_p);
  override("--repetition-penalty", "repetition_penalty", repetition_penalty);
  result.sampling.temperature = 0;
  apply_sampling_defaults(merged.members(), options.model, result);
  return result;
}

void declare_token_count(const Command& command, const std::string& usual,
                         std::optional<std::size_t>& count) {
  command.option(
      "-n,--tokens", "N",
      fmt::format(
          "New tokens, at most; -1 is until the model stops or the context is full (default {})",
          usual),
      [&count](const std::string& given) {
        count = given == "-1" ? kUntilTheEnd : parse_size("-n", given, 0, std::size_t{1} << 40);
      });
}

}  // namespace plangate
