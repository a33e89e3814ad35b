// SPDX-License-Identifier: Apache-2.0
// Ed25519 keys and signatures, in minisign's file formats.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "engine/base/files.h"

namespace plangate::minisign {

using KeyId = std::array<std::uint8_t, 8>;

// As minisign prints it.
[[nodiscard]] std::string to_text(const KeyId& id);

struct PublicKey {
  KeyId id;
  std::array<std::uint8_t, 32> bytes;
};

struct SecretKey {
  KeyId id;
  std::array<std::uint8_t, 64> bytes;
};

// Writes STEM.key, unencrypted and for its owner alone, and STEM.pub. Refuses to replace either.
KeyId generate_keys(const Path& stem);
[[nodiscard]] PublicKey read_public_key(const Path& path);
// `password` opens a key that minisign encrypted.
[[nodiscard]] SecretKey read_secret_key(const Path& path,
                                        const std::optional<std::string>& password);

// The text of a .minisig file. `comment` is one line, and is signed too.
[[nodiscard]] std::string sign(Bytes message, const SecretKey& key, std::string_view comment);

struct Verdict {
  enum { kGood, kMalformed, kUnknownKey, kBad } outcome;
  KeyId signer;  // As the signature claims.
};

[[nodiscard]] Verdict verify(Bytes message, std::string_view signature,
                             std::span<const PublicKey> trusted);

[[nodiscard]] std::string sha256_hex(Bytes bytes, Bytes more = {});

}  // namespace plangate::minisign
