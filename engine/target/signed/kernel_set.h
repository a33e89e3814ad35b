// SPDX-License-Identifier: Apache-2.0
// A folder of kernel files under a signed manifest. docs/kernel-sets.md has the format.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/target/kernel_table.h"
#include "engine/target/signed/minisign.h"

namespace plangate {

inline constexpr std::string_view kManifestFile = "manifest.json";
inline constexpr std::string_view kSignatureFile = "manifest.json.minisig";

// Each file is read once, into sealed memory: the bytes that were checked are the bytes that run.
class KernelSet {
 public:
  // Refuses a set that is unsigned, untrusted or altered, and an empty file. An empty `target`
  // takes a set for any.
  KernelSet(const Path& folder, std::string_view target, std::span<const Path> trusted_keys);

  [[nodiscard]] const TargetCode& code() const { return code_; }
  // A path to the sealed copy, which this process and its children can open while the set lives.
  // Refuses a file that the manifest does not list.
  [[nodiscard]] Path sealed(const std::string& file) const;

 private:
  TargetCode code_;
  std::map<std::string, Descriptor> files_;
};

struct SignedFile {
  std::string name;
  std::string sha256;
  std::string change;  // "new", "changed" or "unchanged", against the manifest as it was.
};

// Brings the manifest's hashes up to date, and signs it. With no manifest, writes one that lists
// every file of the folder.
std::vector<SignedFile> sign_kernel_set(const Path& folder, const minisign::SecretKey& key);

}  // namespace plangate
