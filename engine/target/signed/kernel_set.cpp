// SPDX-License-Identifier: Apache-2.0
#include "engine/target/signed/kernel_set.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <utility>

#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/contract/contract.h"
#include "engine/target/op.h"

namespace plangate {
namespace {

constexpr std::string_view kManifestFormat = "plangate.kernels";
constexpr std::size_t kManifestVersion = 1;

struct Manifest {
  struct File {
    std::string name;
    std::string sha256;  // Empty until it is signed.
  };

  std::string target;
  std::vector<File> files;
  std::vector<KernelEntry> entries;
};

KernelEntry entry_from(const Field& field, const std::string& file) {
  field.allow_only({"op", "rows", "pads", "kind", "group", "scale", "inputs", "outputs", "name"});
  KernelEntry entry{.op = field.at("op").choice<OpKind>(),
                    .rows = field.at("rows").size(1, kMaxPrefillRows),
                    .pads = field.boolean_or("pads", false),
                    .file = file,
                    .name = field.string_or("name", "")};
  if (abi_kind(entry.op) >= kTargetOps.size())
    field.at("op").reject("gemv, lm_head, attn_step or gdn_step");
  if (entry.op == OpKind::kAttnStep || entry.op == OpKind::kGdnStep)
    field.allow_only({"op", "rows", "pads", "name"});
  if (const auto kind = field.find("kind")) entry.kind = kind->choice<Kind>();
  if (entry.kind && !is_quantised(*entry.kind)) field.at("kind").reject("a quantised kind");
  if (const auto scale = field.find("scale")) entry.scale = scale->choice<ScaleType>();
  for (const auto& [key, size] :
       {std::pair{"group", &entry.group}, {"inputs", &entry.inputs}, {"outputs", &entry.outputs}}) {
    if (const auto given = field.find(key)) *size = given->size(1);
  }
  return entry;
}

Manifest manifest_from(const Json& json, const Path& path) {
  const JsonOrigin origin{path.string(), Reason::kManifestInvalid,
                          "mend it as docs/kernel-sets.md describes, and sign it again"};
  const Field root(json, origin);
  root.format_version(kManifestFormat, kManifestVersion);
  root.allow_only({"format", "version", "contract", "target", "files"});
  root.require_contract(contract::kVersion, "use the plangate that those kernels were built for");
  Manifest manifest{root.string_or("target", "")};
  for (const Field& file : root.at("files").items()) {
    file.allow_only({"file", "sha256", "serves"});
    const std::string& name = file.at("file").string();
    if (name.empty() || name.find_first_of(std::string_view("/\0", 2)) != std::string::npos ||
        name.starts_with(kManifestFile) ||
        std::ranges::count(manifest.files, name, &Manifest::File::name) != 0)
      file.at("file").reject("the name of a file in this folder, listed once");
    manifest.files.push_back({name, file.string_or("sha256", "")});
    for (const Field& entry : file.items_in("serves"))
      manifest.entries.push_back(entry_from(entry, name));
  }
  if (manifest.files.empty()) root.at("files").reject("a list of at least one file");
  return manifest;
}

// Gives the signer.
std::string check_signature(const Path& folder, std::string_view manifest,
                            std::span<const Path> trusted_keys) {
  std::vector<minisign::PublicKey> keys;
  std::vector<std::string> ids;
  for (const Path& path : trusted_keys)
    ids.push_back(minisign::to_text(keys.emplace_back(minisign::read_public_key(path)).id));
  const auto [outcome, signer] =
      minisign::verify(bytes_of(manifest), read_file(folder / kSignatureFile), keys);
  if (outcome == minisign::Verdict::kUnknownKey)
    refuse(Reason::kKernelsUntrusted,
           fmt::format("{} is signed by the key {}, and {}", folder.string(),
                       minisign::to_text(signer),
                       ids.empty() ? "no key is trusted" : "those trusted are " + join(ids)),
           "if you trust that signer, give their public key with --trust NAME.pub");
  if (outcome != minisign::Verdict::kGood)
    refuse(Reason::kKernelsAltered,
           fmt::format("{} {}", (folder / kManifestFile).string(),
                       outcome == minisign::Verdict::kBad
                           ? "does not match its signature"
                           : "has a signature that is not in minisign's format"),
           "get the set again, or sign it again if the change was yours");
  return minisign::to_text(signer);
}

Descriptor seal(Bytes bytes) {
  Descriptor file(memfd_create("kernel", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (file.get() < 0) throw std::bad_alloc();
  if (ftruncate(file.get(), static_cast<off_t>(bytes.size())) != 0)
    refuse_write("a kernel's copy in memory", std::strerror(errno));
  std::ranges::copy(bytes, Pages(file, bytes.size(), true).data());
  if (fcntl(file.get(), F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0)
    throw std::runtime_error("a kernel's copy could not be sealed");
  return file;
}

Descriptor read_checked(const Path& path, const std::string& sha256) {
  if (!is_present(path))
    refuse(Reason::kKernelsAltered,
           fmt::format("{} is in the manifest, and is gone", path.string()), "get the set again");
  const MappedFile file(path);
  if (file.bytes().empty())
    refuse(Reason::kKernelEmpty, fmt::format("{} has no bytes", path.string()),
           "its build probably failed: build it, and sign the set again");
  Descriptor copy = seal(file.bytes());
  if (const std::string found =
          minisign::sha256_hex(Pages(copy, file.bytes().size(), false).bytes());
      found != sha256)
    refuse(Reason::kKernelsAltered,
           fmt::format("{} has the SHA-256 {}, and was signed with \"{}\"", path.string(), found,
                       sha256),
           "get the set again, or sign it again if the change was yours");
  return copy;
}

Json manifest_of_all_files(const Path& folder) {
  Json::Array files;
  for (const Path& path : list_folder(folder)) {
    std::error_code ignored;
    const std::string name = path.filename();
    if (std::filesystem::is_regular_file(path, ignored) && !name.starts_with(kManifestFile) &&
        !name.starts_with('.') && path.extension() != ".key")
      files.push_back(Json::object({{"file", name}}));
  }
  if (files.empty())
    refuse(Reason::kFileMissing, folder.string() + " has no file to sign",
           "give the folder of the kernels");
  return Json::object({{"format", kManifestFormat},
                       {"version", kManifestVersion},
                       {"contract", contract::kVersion},
                       {"files", files}});
}

}  // namespace

KernelSet::KernelSet(const Path& folder, std::string_view target,
                     std::span<const Path> trusted_keys) {
  if (!is_folder(folder))
    refuse(Reason::kFileMissing, fmt::format("there is no folder {}", folder.string()),
           "give --kernels the folder of a kernel set");
  for (const std::string_view needed : {kManifestFile, kSignatureFile}) {
    if (!is_present(folder / needed))
      refuse(Reason::kKernelsUnsigned, fmt::format("{} has no {}", folder.string(), needed),
             fmt::format("sign it: plangate sign {} --key NAME.key", folder.string()));
  }
  const Path path = folder / kManifestFile;
  const std::string text = read_file(path);
  code_ = {Signing::kSigned, folder.string(), minisign::sha256_hex(bytes_of(text)),
           check_signature(folder, text, trusted_keys)};
  Manifest manifest = manifest_from(Json::parse(text, path.string()), path);
  if (!target.empty() && (manifest.target != target || manifest.entries.empty()))
    refuse(manifest.target == target ? Reason::kKernelMissing : Reason::kManifestInvalid,
           fmt::format("{} lists {} kernels, for the target \"{}\"; {}'s are needed", path.string(),
                       manifest.entries.size(), manifest.target, target),
           "give a set whose manifest names this target, and says what each file serves");
  for (const Manifest::File& file : manifest.files)
    files_.emplace(file.name, read_checked(folder / file.name, file.sha256));
  if (!manifest.entries.empty())
    code_.table = {std::move(manifest.entries), "the kernel set " + folder.string()};
}

Path KernelSet::sealed(const std::string& file) const {
  if (!files_.contains(file))
    refuse(Reason::kKernelsUnsigned,
           fmt::format("the manifest of {} does not list {}", code_.folder, file),
           "list it, and sign the set again");
  return fmt::format("/proc/{}/fd/{}", getpid(), files_.at(file).get());
}

std::vector<SignedFile> sign_kernel_set(const Path& folder, const minisign::SecretKey& key) {
  if (!is_folder(folder))
    refuse(Reason::kFileMissing, fmt::format("there is no folder {}", folder.string()),
           "give the folder of the kernels");
  check_output(folder / kSignatureFile, formats::kSignature);
  const Path path = folder / kManifestFile;
  Json json = is_present(path) ? read_json(path) : manifest_of_all_files(folder);
  std::vector<SignedFile> files;
  for (const Manifest::File& listed : manifest_from(json, path).files) {
    const MappedFile file(folder / listed.name);
    if (file.bytes().empty())
      notice(fmt::format("warning: {} is empty, so the set will be refused", listed.name));
    const std::string sha256 = minisign::sha256_hex(file.bytes());
    json["files"].items()[files.size()]["sha256"] = sha256;
    files.push_back({listed.name, sha256,
                     listed.sha256.empty()     ? "new"
                     : listed.sha256 == sha256 ? "unchanged"
                                               : "changed"});
  }
  const std::string text = json.dump();
  write_file(path, text);
  write_file(folder / kSignatureFile, minisign::sign(bytes_of(text), key, "plangate kernel set"));
  return files;
}

}  // namespace plangate
