// SPDX-License-Identifier: Apache-2.0
#include "gates/release/gated_files.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "engine/plan/pack.h"
#include "engine/target/signed/kernel_set.h"
#include "engine/text/sampling_defaults.h"
#include "gates/release/matrix.h"
#include "gates/release/signatures.h"

namespace plangate::gates {

void verify_policy(const Field& predicate, const Path& policy) {
  const std::string hash = minisign::sha256_hex(bytes_of(read_file(policy)));
  const std::string signed_under = predicate.string_or("policy", "");
  if (hash == signed_under) return;
  refuse(Reason::kSignoffAltered,
         fmt::format("{} has the SHA-256 {}, and the sign-off is under {}", policy.string(), hash,
                     signed_under.empty() ? "no policy" : "the policy " + signed_under),
         "run the gates under this policy and sign them off, or give the one that was signed");
}

std::vector<Field> verify_model(std::span<const Field> subjects, const ModelOptions& given,
                                const Services& services) {
  constexpr std::array<std::pair<const char*, std::string_view>, 9> kParts{
      {{"container", kContainerFile},
       {"config", kConfigFile},
       {"tokenizer", kTokenizerFile},
       {"sampling", kSamplingFile},
       {"chat", kChatFile},
       {"plan_file", kPlanFile},
       {"plan", kPlanFile},
       {"preamble_onnx", "preamble"},
       {"postamble_onnx", "postamble"}}};
  std::map<std::string, Json> hashed;  // By options.
  std::vector<Field> matches;
  std::optional<Refusal> unopened;
  std::size_t furthest = 0;  // The first part that differs, of the nearest subject.
  // A source that an older plangate gated had a plan of version 1, so each is also tried as that.
  const std::size_t tries = is_pack(given.model) ? 1 : 2;
  for (std::size_t i = 0; i < tries * subjects.size() && (i != subjects.size() || matches.empty());
       ++i) {
    const Field& subject = subjects[i % subjects.size()];
    const bool as_version_1 = i >= subjects.size();
    if (subject.find("audit")) continue;
    const std::string key =
        subject.at("options").json().dump_compact() + (as_version_1 ? " 1" : "");
    ModelOptions options = given;
    take_model_options(subject.at("options"), options);
    options.single_steps |= as_version_1;
    try {
      if (!hashed.contains(key)) hashed.emplace(key, model_hashes(options, services));
    } catch (const Refusal& refusal) {
      unopened = refusal;  // Another model's options may not suit this one.
      continue;
    }
    const auto* differing = std::ranges::find_if(kParts, [&](const auto& part) {
      // A source's pack may have gained these files since an older plangate gated it.
      if ((part.second == kSamplingFile || part.second == kChatFile) && !is_pack(given.model) &&
          !subject.at("hashes").find(part.first))
        return false;
      if (as_version_1 && part.first == std::string_view("plan_file")) return false;
      const Json* hash = hashed.at(key).find(part.first);
      return subject.at("hashes").string_or(part.first, "") !=
             (hash != nullptr ? *hash->template get<std::string>() : "");
    });
    if (differing == kParts.end()) matches.push_back(subject);
    furthest = std::max<std::size_t>(furthest, (differing - kParts.begin()) % kParts.size());
  }
  if (unopened && hashed.empty())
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
