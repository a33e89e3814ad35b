// SPDX-License-Identifier: Apache-2.0
#include "gates/release/signoff.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "engine/core/output.h"
#include "engine/plan/pack.h"
#include "engine/target/signed/kernel_set.h"
#include "gates/release/matrix.h"
#include "gates/release/report_folder.h"
#include "gates/release/standing.h"

namespace plangate::gates {
namespace {

constexpr std::string_view kStatementType = "https://in-toto.io/Statement/v1";
constexpr std::string_view kPredicateType = "urn:plangate:signoff:v1";

[[noreturn]] void refuse_altered(const Path& file, std::string_view how) {
  refuse(Reason::kSignoffAltered, fmt::format("{} {}", file.string(), how),
         "restore the file that was signed off, or run the gates and sign off again");
}

// By path within the folder. The sign-off's own two files are left out.
std::map<std::string, std::string> hashes_in(const Path& folder) {
  std::map<std::string, std::string> hashes;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    const std::string name = entry.path().lexically_relative(folder);
    if (entry.is_symlink() || !(entry.is_directory() || entry.is_regular_file()))
      refuse_altered(entry.path(), "is not a plain file");
    if (entry.is_regular_file() && name != kStatementFile && name != kStatementSignatureFile)
      hashes[name] = sha256_of(entry.path());
  }
  return hashes;
}

Json predicate_of(const Field& report) {
  Json::Array gates;
  Json::Array waived;
  std::vector<std::string> obstacles;
  for (const Standing& each : standings(report)) {
    if (!each.is_clear())
      obstacles.push_back(fmt::format("{} is {} ({})", each.job(), each.status, each.remark));
    Json& row = gates.emplace_back(Json::object({{"model", each.model},
                                                 {"target", each.target},
                                                 {"gate", each.gate},
                                                 {"status", each.status}}));
    if (!each.waiver) continue;
    row["waiver"] = each.waiver->json();
    waived.push_back(row);
  }
  if (!obstacles.empty())
    refuse(Reason::kGateNotPassed, join(obstacles, "; "),
           report.find("shard") ? "merge the shards first"
                                : "mend it and run the gates again, or add a waiver to the policy");
  Json::Array uncovered;
  for (const Field& subject : report.at("subjects").items()) {
    for (const Field& gate : subject.at("not_covered").items())
      uncovered.push_back(Json::object({{"model", subject.at("model").json()},
                                        {"target", subject.at("target").json()},
                                        {"gate", gate.json()}}));
  }
  return Json::object(
      {{"date", today()},
       {"contract", report.at("contract").json()},
       {"program", report.at("program").json()},
       {"policy", report.find("policy") ? report.at("policy").at("sha256").json() : Json()},
       {"subjects", report.at("subjects").json()},
       {"gates", gates},
       {"waived", waived},
       {"not_covered", uncovered}});
}

// minisign leaves its first line, its line endings and any blanks in base64 unsigned. Here no byte
// may change.
bool is_as_written(const std::string& signature) {
  const std::vector<std::string> lines = split_list(signature, '\n');
  return signature.ends_with("=\n") && std::ranges::count(signature, '\n') == 4 &&
         lines.size() >= 4 &&
         signature.starts_with("untrusted comment: signature from plangate\n") &&
         signature.find_first_of("\r\t") == std::string::npos &&
         std::ranges::count(signature, ' ') == std::ranges::count(lines[0] + lines[2], ' ');
}

void check_signature(const Path& folder, Bytes statement, std::span<const Path> trusted_keys) {
  std::vector<minisign::PublicKey> keys;
  std::ranges::transform(trusted_keys, std::back_inserter(keys), minisign::read_public_key);
  const Path file = folder / kStatementSignatureFile;
  const std::string signature = read_file(file);
  const minisign::Verdict verdict = minisign::verify(statement, signature, keys);
  if (verdict.outcome == minisign::Verdict::kMalformed || !is_as_written(signature))
    refuse_altered(file, "is not the signature that was written");
  if (verdict.outcome == minisign::Verdict::kUnknownKey)
    refuse(Reason::kSignoffUntrusted,
           fmt::format("{} is by key {}, which is not trusted", file.string(),
                       minisign::to_text(verdict.signer)),
           "give the signer's public key with --trust");
  if (verdict.outcome != minisign::Verdict::kGood)
    refuse_altered(folder / kStatementFile,
                   fmt::format("does not match {}: one of the two has changed", file.string()));
}

}  // namespace

Json sign_off(const Path& folder, const minisign::SecretKey& key) {
  const Json json = read_report(folder);
  const JsonOrigin origin = report_origin(folder / kReportFile);
  const Field report(json, origin);
  const Json predicate = predicate_of(report);
  const std::map<std::string, std::string> hashes = hashes_in(folder);
  if (const auto policy = report.find("policy");
      policy && sha256_of(folder / kPolicyFile) != policy->at("sha256").string())
    refuse_altered(folder / kPolicyFile, "is not the policy that was run");
  Json::Array files;
  for (const auto& [name, hash] : hashes)
    files.push_back(Json::object({{"name", name}, {"digest", Json::object({{"sha256", hash}})}}));
  Json statement = Json::object({{"_type", kStatementType},
                                 {"subject", files},
                                 {"predicateType", kPredicateType},
                                 {"predicate", predicate}});
  const std::string text = statement.dump();
  write_file(folder / kStatementSignatureFile,
             minisign::sign(bytes_of(text), key, "plangate sign-off of " + today()));
  write_file(folder / kStatementFile, text);
  return statement;
}

Json verify_signoff(const Path& folder, std::span<const Path> trusted_keys) {
  if (!is_folder(folder))
    refuse(Reason::kFileMissing, "there is no folder " + folder.string(),
           "give the folder that --report wrote");
  for (const std::string_view name : {kStatementFile, kStatementSignatureFile}) {
    if (!is_present(folder / name))
      refuse(Reason::kSignoffUntrusted, fmt::format("{} does not exist", (folder / name).string()),
             "sign the report off with `plangate signoff`");
  }
  const std::string text = read_file(folder / kStatementFile);
  check_signature(folder, bytes_of(text), trusted_keys);
  const JsonOrigin origin = report_origin(folder / kStatementFile);
  Json statement = Json::parse(text, origin.file);
  const Field root(statement, origin);
  if (root.string_or("_type", "") != kStatementType ||
      root.string_or("predicateType", "") != kPredicateType)
    refuse(Reason::kVersionUnsupported,
           fmt::format("{} is not a statement of {}", origin.file, kPredicateType),
           "use the plangate that wrote it");
  std::map<std::string, std::string> hashes = hashes_in(folder);
  for (const Field& file : root.at("subject").items()) {
    const auto found = hashes.extract(file.at("name").string());
    if (found.empty() || found.mapped() != file.at("digest").at("sha256").string())
      refuse_altered(folder / file.at("name").string(),
                     found.empty() ? "is missing" : "has changed since it was signed off");
  }
  if (!hashes.empty())
    refuse_altered(folder / hashes.begin()->first, "was added after the sign-off");
  return statement;
}

std::vector<Field> verify_model(std::span<const Field> subjects, const ModelOptions& given,
                                const Services& services) {
  constexpr std::array<std::pair<const char*, std::string_view>, 7> kParts{
      {{"container", kContainerFile},
       {"config", kConfigFile},
       {"tokenizer", kTokenizerFile},
       {"plan_file", kPlanFile},
       {"plan", kPlanFile},
       {"preamble_onnx", "preamble"},
       {"postamble_onnx", "postamble"}}};
  std::map<std::string, Json> hashed;  // By options.
  std::vector<Field> matches;
  std::optional<Refusal> unopened;
  std::size_t furthest = 0;  // The first part that differs, of the nearest subject.
  for (const Field& subject : subjects) {
    const std::string key = subject.at("options").json().dump_compact();
    ModelOptions options = given;
    take_model_options(subject.at("options"), options);
    try {
      if (!hashed.contains(key)) hashed.emplace(key, model_hashes(options, services));
    } catch (const Refusal& refusal) {
      unopened = refusal;  // Another model's options may not suit this one.
      continue;
    }
    const auto* differing = std::ranges::find_if(kParts, [&](const auto& part) {
      const Json* hash = hashed.at(key).find(part.first);
      return subject.at("hashes").string_or(part.first, "") !=
             (hash != nullptr ? *hash->template get<std::string>() : "");
    });
    if (differing == kParts.end()) matches.push_back(subject);
    furthest = std::max<std::size_t>(furthest, (differing - kParts.begin()) % kParts.size());
  }
  if (hashed.empty())
    refuse(unopened.value().reason(), unopened.value().detail(), unopened.value().remedy());
  if (matches.empty())
    refuse_altered(
        is_pack(given.model) ? Path(given.model) / kParts.at(furthest).second : Path(given.model),
        fmt::format("is not what was gated: the {} differs", kParts.at(furthest).first));
  for (const Field& subject : matches) {
    if (const auto opened = subject.find("opened"); opened && opened->find("in_pack"))
      static_cast<void>(
          verify_kernels({&subject, 1}, Path(given.model) / opened->at("in_pack").string()));
  }
  return matches;
}

std::vector<Field> verify_kernels(std::span<const Field> subjects, const Path& kernels) {
  const Path file = is_folder(kernels) ? kernels / kManifestFile : kernels;
  std::vector<Field> matches;
  for (const std::string hash = sha256_of(file); const Field& subject : subjects) {
    if (subject.find("opened") && subject.at("opened").string_or("kernel_set", "") == hash)
      matches.push_back(subject);
  }
  // A plug-in in a signed set is known by that set's manifest.
  if (const Path folder = std::filesystem::absolute(kernels).parent_path();
      matches.empty() && !is_folder(kernels) && is_present(folder / kManifestFile) &&
      read_file(folder / kManifestFile).find(sha256_of(file)) != std::string::npos)
    return verify_kernels(subjects, folder);
  if (matches.empty())
    refuse_altered(file, "is not of any kernel set that was gated, or not with that model");
  if (!is_folder(kernels)) return matches;
  const Json manifest = read_json(file);
  const JsonOrigin origin{file, Reason::kManifestInvalid, "restore it"};
  for (const Field& entry : Field(manifest, origin).at("files").items()) {
    if (sha256_of(kernels / entry.at("file").string()) != entry.at("sha256").string())
      refuse_altered(kernels / entry.at("file").string(), "is not the kernel that was gated");
  }
  return matches;
}

}  // namespace plangate::gates
