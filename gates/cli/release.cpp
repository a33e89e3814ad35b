// SPDX-License-Identifier: Apache-2.0
// merge, signoff and verify.
#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "engine/cli/commands.h"
#include "gates/cli/commands.h"
#include "gates/release/report_folder.h"
#include "gates/release/signoff.h"
#include "gates/release/standing.h"

namespace plangate {
namespace {

struct ReleaseOptions : ModelOptions {
  Path folder;
  std::vector<Path> shards;
  KeyOptions key;
  std::vector<Path> trust;
  std::vector<Path> kernels;
};

int merge(const ReleaseOptions& options) {
  const Json json = gates::merge_reports(options.shards, options.folder);
  const JsonOrigin origin = gates::report_origin(options.folder);
  const Field report(json, origin);
  print(options.json ? json.dump() : gates::verdict_line(report));
  return report.at("verdict").string().starts_with("pass") ? kDone : kNotPassed;
}

std::string describe_statement(const Field& predicate) {
  const std::vector<Field> waived = predicate.at("waived").items();
  std::string text = fmt::format(
      "{} required gates passed, and {} were waived, under {}\n",
      predicate.at("gates").items().size() - waived.size(), waived.size(),
      predicate.find("policy") ? "the policy " + predicate.at("policy").string() : "no policy");
  for (const Field& each : waived) {
    text += fmt::format(
        "  waived       {} of {} on {} ({}), until {}: {}\n", each.at("gate").string(),
        each.at("model").string(), each.at("target").string(), each.at("status").string(),
        each.at("waiver").at("expires").string(), each.at("waiver").at("reason").string());
  }
  for (const Field& subject : predicate.at("subjects").items()) {
    const std::string pairing =
        subject.at("model").string() + " on " + subject.at("target").string();
    std::vector<std::string> gates;
    for (const Field& gate : subject.at("not_covered").items()) gates.push_back(gate.string());
    if (!gates.empty()) text += fmt::format("  not covered  {} of {}\n", join(gates), pairing);
    const auto show = [&](const char* label, const std::optional<Field>& settings) {
      if (settings && !settings->members().empty())
        text +=
            fmt::format("  {:<12} {} for {}\n", label, settings->json().dump_compact(), pairing);
    };
    show("options", subject.find("options"));
    show("math bounds", subject.at("thresholds").find("math"));
    const std::vector<Field> required = subject.at("required").items();
    if (!subject.at("hashes").find("baseline") &&
        std::ranges::count(required, "cost", &Field::string) != 0)
      text += fmt::format("  no baseline  cost of {}\n", pairing);
    if (subject.at("budget").number() < 1)
      text += fmt::format("  budget       {} for {}\n", subject.at("budget").number(), pairing);
  }
  return text;
}

int sign_off(const ReleaseOptions& options) {
  const minisign::SecretKey key = options.key.read();
  const Json statement = gates::sign_off(options.folder, key);
  const JsonOrigin origin = gates::report_origin(options.folder);
  print(options.json ? statement.dump()
                     : fmt::format("signed off {} with key {}: {}", options.folder.string(),
                                   minisign::to_text(key.id),
                                   describe_statement(Field(statement, origin).at("predicate"))));
  return kDone;
}

int verify(const ReleaseOptions& options, const Services& services) {
  if (options.trust.empty())
    refuse(Reason::kUsage, "no key is trusted",
           "give the signer's public key with --trust NAME.pub");
  if (options.plan_file && options.model.empty())
    refuse(Reason::kUsage, "--plan is checked only with its model", "add --model");
  const Json statement = gates::verify_signoff(options.folder, options.trust);
  const JsonOrigin origin = gates::report_origin(options.folder / gates::kStatementFile);
  const Field predicate = Field(statement, origin).at("predicate");
  Json::Array checked;
  std::string text =
      fmt::format("VERIFIED: {} is as it was signed off on {}; {}", options.folder.string(),
                  predicate.at("date").string(), describe_statement(predicate));
  const auto add = [&](const std::string& file, const char* key,
                       const std::vector<Field>& matches) {
    std::vector<std::string> gated_as;
    for (const Field& subject : matches) {
      if (std::ranges::count(gated_as, subject.at(key).string()) == 0)
        gated_as.push_back(subject.at(key).string());
    }
    checked.push_back(Json::object({{"path", file}, {"gated_as", Json::array(gated_as)}}));
    text += fmt::format("{} is what was gated as {}\n", file, join(gated_as));
  };
  std::vector<Field> subjects = predicate.at("subjects").items();
  if (!options.model.empty()) {
    subjects = gates::verify_model(subjects, options, services);
    add(options.model, "model", subjects);
  }
  for (const Path& kernels : options.kernels)
    add(kernels, "target", gates::verify_kernels(subjects, kernels));
  print(options.json
            ? Json::object(
                  {{"verified", true}, {"checked", checked}, {"predicate", predicate.json()}})
                  .dump()
            : text);
  return kDone;
}

}  // namespace

void add_release_commands(const Command& program, const Services& services) {
  const auto options = std::make_shared<ReleaseOptions>();
  const Command merging = program.subcommand("merge", "Join the reports of a run's shards",
                                             "merge shard1 shard2 -o report");
  merging.repeated("DIR", "", "Each shard's --report folder",
                   [options](const std::string& given) { options->shards.emplace_back(given); });
  merging.text("-o,--output,--report", "DIR", "A new folder", options->folder, true);
  merging.on_run([options] { return merge(*options); });

  const Command signing =
      program.subcommand("signoff", "Sign a report, if every required gate passed or is waived",
                         "signoff report --key release.key");
  signing.text("DIR", "", "The --report folder", options->folder);
  options->key.declare(signing);
  signing.on_run([options] { return sign_off(*options); });

  const Command verifying = program.subcommand("verify", "Check a sign-off, offline",
                                               "verify report --trust release.pub --model pack");
  verifying.text("DIR", "", "The folder that was signed off", options->folder);
  verifying.repeated("--trust", "NAME.pub", "Trust this key; may be repeated",
                     [options](const std::string& given) { options->trust.emplace_back(given); });
  verifying.text("--model", "MODEL", "Also check that this model is one that was gated",
                 options->model);
  verifying.text("--plan", "FILE", "The plan that it was gated with, if not its own",
                 options->plan_file);
  verifying.repeated("--kernels", "DIR|PLUGIN",
                     "Also check that this kernel set was; may be repeated",
                     [options](const std::string& given) { options->kernels.emplace_back(given); });
  verifying.text("--cache-dir", "DIR", "Where a source is packed", options->cache_dir);
  declare_source_options(verifying, options->source_options);
  verifying.on_run([options, &services] { return verify(*options, services); });
  for (const Command& command : {merging, signing, verifying})
    command.flag("--json", "Print one JSON document", options->json);
}

}  // namespace plangate
