// SPDX-License-Identifier: Apache-2.0
#include "gates/release/signatures.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "engine/base/arguments.h"
#include "gates/release/report_folder.h"
#include "gates/release/standing.h"

namespace plangate::gates {
namespace {

constexpr std::string_view kCommentStart = "plangate sign-off of ";
constexpr std::string_view kTrustedLine = "trusted comment: ";
constexpr std::string_view kSomeDay = "2027-01-31";

// What follows the date in a signature's comment.
std::string key_words(const minisign::PublicKey& key) {
  std::string words = fmt::format(" by {} ", minisign::to_text(key.id));
  for (const std::uint8_t byte : key.bytes) words += fmt::format("{:02x}", byte);
  return words;
}

std::optional<minisign::PublicKey> key_in(std::string_view words, const minisign::KeyId& id) {
  minisign::PublicKey key{id};
  if (words.size() != key_words(key).size()) return std::nullopt;
  std::string_view digits = words.substr(words.size() - 2 * key.bytes.size());
  for (std::uint8_t& byte : key.bytes) {
    const std::string_view pair = digits.substr(0, 2);
    std::from_chars(pair.data(), pair.data() + pair.size(), byte, 16);
    digits.remove_prefix(2);
  }
  return key_words(key) == words ? std::optional(key) : std::nullopt;
}

// minisign leaves its first line, its line endings and any blanks in base64 unsigned. Here no byte
// may change.
bool is_as_written(const std::string& signature, std::span<const std::string> lines) {
  return signature.ends_with("=\n") && std::ranges::count(signature, '\n') == 4 &&
         lines.size() >= 4 &&
         signature.starts_with("untrusted comment: signature from plangate\n") &&
         signature.find_first_of("\r\t") == std::string::npos &&
         std::ranges::count(signature, ' ') == std::ranges::count(lines[0] + lines[2], ' ') &&
         lines[2].starts_with(fmt::format("{}{}", kTrustedLine, kCommentStart));
}

Signer check_signature(const Path& file, std::string_view statement,
                       std::span<const minisign::PublicKey> trusted) {
  const std::string signature(text_of(MappedFile(file).bytes()));
  const std::vector<std::string> lines = split_list(signature, '\n');
  minisign::Verdict verdict = minisign::verify(bytes_of(statement), signature, trusted);
  const bool is_first = file.filename() == kStatementSignatureFile;
  if (verdict.outcome == minisign::Verdict::kMalformed || !is_as_written(signature, lines) ||
      (!is_first && file.filename() != later_signature_name(verdict.signer)))
    refuse_altered(file, "is not the signature that was written");
  Signer signer{verdict.signer, file, verdict.outcome == minisign::Verdict::kGood};
  if (verdict.outcome == minisign::Verdict::kUnknownKey) {
    const std::size_t dated = kTrustedLine.size() + kCommentStart.size() + kSomeDay.size();
    if (is_first && lines[2].size() == dated) return {signer.id, file, false, false};
    const auto own = key_in(lines[2].substr(std::min(dated, lines[2].size())), signer.id);
    if (!own) refuse_altered(file, "is not the signature that was written");
    verdict = minisign::verify(bytes_of(statement), signature, {&*own, 1});
  }
  if (verdict.outcome != minisign::Verdict::kGood)
    refuse_altered(file.parent_path() / kStatementFile,
                   fmt::format("does not match {}: one of the two has changed", file.string()));
  return signer;
}

}  // namespace

void refuse_altered(const Path& file, std::string_view how) {
  refuse(Reason::kSignoffAltered, fmt::format("{} {}", file.string(), how),
         "restore the file that was signed off, or run the gates into a new folder and sign that");
}

bool is_signature_name(std::string_view name) {
  return name.starts_with(fmt::format("{}.", kStatementFile)) && name.ends_with(".minisig") &&
         name.find('/') == std::string_view::npos;
}

std::string later_signature_name(const minisign::KeyId& id) {
  return fmt::format("{}.{}.minisig", kStatementFile, minisign::to_text(id));
}

// An Ed25519 secret key ends with its public one.
minisign::PublicKey public_half(const minisign::SecretKey& key) {
  minisign::PublicKey half{key.id};
  std::ranges::copy(std::span(key.bytes).last(half.bytes.size()), half.bytes.begin());
  return half;
}

std::string signature_for(std::string_view statement, const minisign::SecretKey& key) {
  return minisign::sign(bytes_of(statement), key,
                        fmt::format("{}{}{}", kCommentStart, today(), key_words(public_half(key))));
}

std::vector<Signer> check_signatures(const Path& folder, std::string_view statement,
                                     std::span<const minisign::PublicKey> trusted) {
  std::vector<Signer> signers{
      check_signature(folder / kStatementSignatureFile, statement, trusted)};
  for (const Path& file : list_folder(folder)) {
    if (is_signature_name(file.filename().string()) && file.filename() != kStatementSignatureFile)
      signers.push_back(check_signature(file, statement, trusted));
  }
  return signers;
}

}  // namespace plangate::gates
