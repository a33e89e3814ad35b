// SPDX-License-Identifier: Apache-2.0
// merge, waive, signoff and verify.
#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "engine/base/escape.h"
#include "engine/cli/commands.h"
#include "gates/cli/commands.h"
#include "gates/release/facts.h"
#include "gates/release/gated_files.h"
#include "gates/release/merge.h"
#include "gates/release/report_diff.h"
#include "gates/release/report_folder.h"
#include "gates/release/signoff.h"
#include "gates/release/waive.h"

namespace plangate {
namespace {

struct ReleaseOptions : ModelOptions {
  Path folder;
  Path policy;
  Path since;
  std::vector<Path> shards;
  KeyOptions key;
  std::vector<Path> trust;
  std::vector<Path> kernels;
};

int print_report(const Json& json, const ReleaseOptions& options) {
  const JsonOrigin origin = gates::report_origin(options.folder);
  const Field report(json, origin);
  print(options.json ? json.dump() : gates::to_terminal(report));
  return report.at("verdict").string().starts_with("pass") ? kDone : kNotPassed;
}

// The rest of a first line, the signers, and what the report said on the day of its sign-off.
std::string describe_signoff(const gates::SignOff& signoff, const Path& folder) {
  const JsonOrigin origin = gates::report_origin(folder);
  const Field predicate = Field(signoff.statement, origin).at("predicate");
  const Field report(signoff.report, origin);
  const std::string& day = predicate.at("date").string();
  const gates::Tally tally(gates::standings(report, day));
  std::string text = fmt::format(
      "{} required gates passed, {}and {} were waived, under {}\n", tally.passed,
      tally.recorded == 0 ? "" : fmt::format("{} only recorded figures, ", tally.recorded),
      tally.waived,
      predicate.find("policy") ? "the policy " + one_line(predicate.at("policy").string())
                               : "no policy");
  for (const gates::Signer& signer : signoff.signers)
    text +=
        fmt::format("  signed by    {}{}\n", minisign::to_text(signer.id),
                    signer.trusted   ? ""
                    : signer.checked ? ", a key that was not given with --trust"
                                     : ", unchecked, since that key was not given with --trust");
  return text + gates::to_terminal(report, day);
}

int sign_off(const ReleaseOptions& options) {
  const minisign::SecretKey key = options.key.read();
  if (!options.policy.empty() && !is_present(options.folder / gates::kStatementFile))
    gates::apply_waivers(options.folder, options.policy);
  const gates::SignOff signoff =
      gates::sign_off(options.folder, key, {options.trust, options.policy});
  print(options.json
            ? signoff.statement.dump()
            : fmt::format("signed off {} with key {}: {}", one_line(options.folder.string()),
                          minisign::to_text(key.id), describe_signoff(signoff, options.folder)));
  return kDone;
}

int verify(const ReleaseOptions& options, const Services& services) {
  if (options.trust.empty())
    refuse(Reason::kUsage, "no key is trusted",
           "give the signer's public key with --trust NAME.pub");
  if (options.plan_file && options.model.empty())
    refuse(Reason::kUsage, "--plan is checked only with its model", "add --model");
  const gates::SignOff signoff =
      gates::verify_signoff(options.folder, {options.trust, options.policy});
  const JsonOrigin origin = gates::report_origin(options.folder / gates::kStatementFile);
  const Field predicate = Field(signoff.statement, origin).at("predicate");
  Json::Array checked;
  std::string text = fmt::format(
      "VERIFIED: {} is as it was signed off on {}; {}", one_line(options.folder.string()),
      one_line(predicate.at("date").string()), describe_signoff(signoff, options.folder));
  if (!options.policy.empty()) {
    checked.push_back(
        Json::object({{"path", options.policy.string()}, {"gated_as", Json::Array{"the policy"}}}));
    text += one_line(options.policy.string()) + " is the policy that was signed off\n";
  }
  const auto add = [&](const std::string& file, const char* key,
                       const std::vector<Field>& matches) {
    std::vector<std::string> gated_as;
    for (const Field& subject : matches) {
      if (std::ranges::count(gated_as, subject.at(key).string()) == 0)
        gated_as.push_back(subject.at(key).string());
    }
    checked.push_back(Json::object({{"path", file}, {"gated_as", Json::array(gated_as)}}));
    text += one_line(fmt::format("{} is what was gated as {}", file, join(gated_as))) + "\n";
  };
  std::vector<Field> subjects = predicate.at("subjects").items();
  if (!options.model.empty()) {
    subjects = gates::verify_model(subjects, options, services);
    add(options.model, "model", subjects);
  }
  for (const Path& kernels : options.kernels)
    add(kernels, "target", gates::verify_kernels(subjects, kernels));
  Json::Array signers;
  for (const gates::Signer& signer : signoff.signers)
    signers.push_back(Json::object({{"key", minisign::to_text(signer.id)},
                                    {"file", signer.file.filename().string()},
                                    {"trusted", signer.trusted}}));
  print(options.json ? Json::object({{"verified", true},
                                     {"checked", checked},
                                     {"signers", signers},
                                     {"predicate", predicate.json()}})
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
  merging.text("--since", "DIR", "Show in the report what has changed since this earlier one",
               options->since);
  merging.on_run([options] {
    const Json since = options->since.empty() ? Json() : gates::since_record(options->since);
    return print_report(gates::merge_reports(options->shards, options->folder, since), *options);
  });

  const Command waiving =
      program.subcommand("waive", "Apply a policy's new waivers to its report, and run nothing",
                         "waive report --policy release.yaml");
  waiving.text("DIR", "", "The --report folder", options->folder);
  waiving.text("--policy", "FILE", "The policy that was run, with other waivers", options->policy,
               true);
  waiving.on_run([options] {
    return print_report(gates::apply_waivers(options->folder, options->policy), *options);
  });

  const Command signing =
      program.subcommand("signoff", "Sign a report, if every required gate passed or is waived",
                         "signoff report --key release.key");
  signing.text("DIR", "", "The --report folder", options->folder);
  options->key.declare(signing);
  signing.text("--policy", "FILE",
               "Sign under this policy, first applying any new waivers as `waive` does",
               options->policy);
  signing.repeated("--trust", "NAME.pub",
                   "Add this signature only to one by this key; may be repeated",
                   [options](const std::string& given) { options->trust.emplace_back(given); });
  signing.on_run([options] { return sign_off(*options); });

  const Command verifying = program.subcommand("verify", "Check a sign-off, offline",
                                               "verify report --trust release.pub --model pack");
  verifying.text("DIR", "", "The folder that was signed off", options->folder);
  verifying.repeated("--trust", "NAME.pub", "Trust this key; may be repeated",
                     [options](const std::string& given) { options->trust.emplace_back(given); });
  verifying.text("--policy", "FILE", "Also require that the sign-off is under this policy",
                 options->policy);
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
  for (const Command& command : {merging, waiving, signing, verifying})
    command.flag("--json", "Print one JSON document", options->json);
}

}  // namespace plangate
