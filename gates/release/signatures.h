// SPDX-License-Identifier: Apache-2.0
// The signatures of a sign-off's statement: the first signer's, and a file for each later one.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/target/signed/minisign.h"

namespace plangate::gates {

struct Signer {
  minisign::KeyId id;
  Path file;
  bool trusted = false;
  bool checked = true;  // False for an older signature by a key that is not at hand.
};

[[nodiscard]] bool is_signature_name(std::string_view name);
[[nodiscard]] std::string later_signature_name(const minisign::KeyId& id);
[[nodiscard]] minisign::PublicKey public_half(const minisign::SecretKey& key);

// It carries the signer's public key, so that anybody can tell if it has been damaged.
[[nodiscard]] std::string signature_for(std::string_view statement, const minisign::SecretKey& key);
// The first signer comes first. Refuses any signature that is damaged or is of other bytes, whether
// or not its key is trusted.
[[nodiscard]] std::vector<Signer> check_signatures(const Path& folder, std::string_view statement,
                                                   std::span<const minisign::PublicKey> trusted);

[[noreturn]] void refuse_altered(const Path& file, std::string_view how);

}  // namespace plangate::gates
