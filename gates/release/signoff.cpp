// SPDX-License-Identifier: Apache-2.0
#include "gates/release/signoff.h"

#include <fmt/core.h>
#include <sys/file.h>

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <optional>
#include <string>
#include <string_view>

#include "engine/base/output.h"
#include "gates/release/gated_files.h"
#include "gates/release/report_folder.h"
#include "gates/release/standing.h"
#include "gates/release/statement.h"

namespace plangate::gates {
namespace {

void require_signoff_files(const Path& folder) {
  if (!is_folder(folder))
    refuse(Reason::kFileMissing, "there is no folder " + folder.string(),
           "give the folder that --report wrote");
  for (const std::string_view name : {kStatementFile, kStatementSignatureFile}) {
    if (!is_present(folder / name))
      refuse(Reason::kSignoffUntrusted, fmt::format("{} does not exist", (folder / name).string()),
             "sign the report off with `plangate signoff`");
  }
}

// `own` is a signer's key, which is trusted beside those that are required.
SignOff check_signoff(const Path& folder, const Required& required,
                      const std::optional<minisign::PublicKey>& own) {
  std::vector<minisign::PublicKey> keys;
  std::ranges::transform(required.trust, std::back_inserter(keys), minisign::read_public_key);
  if (own) keys.push_back(*own);
  const JsonOrigin origin = report_origin(folder / kStatementFile);
  const std::string text = read_file(origin.file);
  SignOff signoff{.signers = check_signatures(folder, text, keys)};
  if (!required.trust.empty() && std::ranges::none_of(signoff.signers, &Signer::trusted)) {
    std::vector<std::string> all;
    all.reserve(signoff.signers.size());
    for (const Signer& signer : signoff.signers)
      all.push_back(fmt::format("{} is by key {}, which is not trusted", signer.file.string(),
                                minisign::to_text(signer.id)));
    refuse(Reason::kSignoffUntrusted, join(all, "; "), "give the signer's public key with --trust");
  }
  signoff.statement = Json::parse(text, origin.file);
  const Field statement(signoff.statement, origin);
  check_files(folder, statement);
  if (!required.policy.empty()) verify_policy(statement.at("predicate"), required.policy);
  signoff.report = read_report(folder);
  return signoff;
}

// Older versions signed the partial files of killed commands, which any writer now removes.
bool lists_partial_file(const JsonOrigin& origin) {
  const Json statement = read_json(origin.file);
  return std::ranges::any_of(Field(statement, origin).items_in("subject"), [](const Field& file) {
    const std::string name = Path(file.string_or("name", "")).filename();
    return name.starts_with('.') && name.find(".partial-") != std::string::npos;
  });
}

SignOff add_signer(const Path& folder, const minisign::SecretKey& key, const Required& earlier) {
  if (!is_present(folder / kStatementSignatureFile))
    refuse_altered(folder / kStatementSignatureFile, "is missing");
  const JsonOrigin of_statement = report_origin(folder / kStatementFile);
  static_cast<void>(check_signatures(folder, read_file(of_statement.file), {}));
  const bool signs_litter = lists_partial_file(of_statement);
  if (!signs_litter) remove_leftovers(folder);
  SignOff signoff = check_signoff(folder, earlier, public_half(key));
  if (std::ranges::count(signoff.signers, key.id, &Signer::id) != 0) return signoff;
  if (signs_litter)
    refuse_altered(folder / kStatementFile, "signs a killed command's partial file");
  const JsonOrigin of_report = report_origin(folder / kReportFile);
  check_predicate(Field(signoff.statement, of_statement), Field(signoff.report, of_report));
  const Path file = folder / later_signature_name(key.id);
  write_file(file, signature_for(read_file(folder / kStatementFile), key));
  signoff.signers.push_back({key.id, file, true});
  return signoff;
}

SignOff sign_first(const Path& folder, const minisign::SecretKey& key, const Required& earlier) {
  require_finished(folder);
  SignOff signoff{.report = read_report(folder)};
  tidy_for_signing(folder);
  for (const Path& entry : list_folder(folder)) {
    if (is_signature_name(entry.filename().string()))
      refuse_altered(folder / kStatementFile, "is missing, and " + entry.string() + " signs it");
  }
  if (!earlier.trust.empty()) require_signoff_files(folder);
  const JsonOrigin origin = report_origin(folder / kReportFile);
  signoff.statement = statement_of(folder, Field(signoff.report, origin));
  // The statement takes its name last. Until then a kill leaves what a rerun discards.
  const std::string text = signoff.statement.dump();
  write_file(folder / kPendingStatementFile, text);
  write_file(folder / kStatementSignatureFile, signature_for(text, key));
  std::filesystem::rename(folder / kPendingStatementFile, folder / kStatementFile);
  signoff.signers.push_back({key.id, folder / kStatementSignatureFile, true});
  return signoff;
}

}  // namespace

SignOff sign_off(const Path& folder, const minisign::SecretKey& key, const Required& earlier) {
  // Signers take turns. The lock is on the report, since a file for it would have to be signed.
  std::optional<MappedFile> turn;
  if (is_present(folder / kReportFile))
    flock(turn.emplace(folder / kReportFile).descriptor(), LOCK_EX);
  return is_present(folder / kStatementFile) ? add_signer(folder, key, earlier)
                                             : sign_first(folder, key, earlier);
}

SignOff verify_signoff(const Path& folder, const Required& required) {
  require_signoff_files(folder);
  return check_signoff(folder, required, std::nullopt);
}

}  // namespace plangate::gates
