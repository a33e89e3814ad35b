// SPDX-License-Identifier: Apache-2.0
#include "engine/target/signed/minisign.h"

#include <fmt/core.h>
#include <sodium.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "engine/base/output.h"
#include "engine/base/text_file.h"

namespace plangate::minisign {
namespace {

constexpr std::string_view kUntrusted = "untrusted comment: ";
constexpr std::string_view kTrusted = "trusted comment: ";
constexpr std::string_view kPlain = "Ed";      // Signs the message itself.
constexpr std::string_view kPrehashed = "ED";  // Signs its BLAKE2b-512.

// A secret key: algorithms, scrypt's salt and limits, and then the part that is encrypted.
constexpr std::size_t kSaltAt = 6;
constexpr std::size_t kLimitsAt = kSaltAt + crypto_pwhash_scryptsalsa208sha256_SALTBYTES;
constexpr std::size_t kSecretAt = kLimitsAt + 16;
constexpr std::size_t kSecretBytes = sizeof(SecretKey) + crypto_generichash_BYTES;
constexpr std::uint64_t kMostScryptWork = std::uint64_t{1} << 31;

void start_sodium() {
  if (sodium_init() < 0) throw std::runtime_error("libsodium did not start");
}

std::uint8_t* raw(std::string& text) { return reinterpret_cast<std::uint8_t*>(text.data()); }

template <class Plain>
std::string bytes_in(const Plain& value) {
  return std::string(text_of(bytes_of(std::span(&value, 1))));
}

std::string to_base64(std::string_view bytes) {
  std::string text(sodium_base64_ENCODED_LEN(bytes.size(), sodium_base64_VARIANT_ORIGINAL), '\0');
  sodium_bin2base64(text.data(), text.size(), bytes_of(bytes).data(), bytes.size(),
                    sodium_base64_VARIANT_ORIGINAL);
  text.pop_back();
  return text;
}

// Empty unless it is exactly `size` bytes.
std::string from_base64(std::string_view text, std::size_t size) {
  std::string bytes(size, '\0');
  std::size_t found = 0;
  const bool good = sodium_base642bin(raw(bytes), size, text.data(), text.size(), " \t", &found,
                                      nullptr, sodium_base64_VARIANT_ORIGINAL) == 0;
  return good && found == size ? bytes : "";
}

// The first four, of which any may be empty.
std::array<std::string_view, 4> lines_of(std::string_view text) {
  std::array<std::string_view, 4> lines;
  for (std::string_view& line : lines) {
    line = text.substr(0, text.find('\n'));
    text.remove_prefix(std::min(text.size(), line.size() + 1));
    if (line.ends_with('\r')) line.remove_suffix(1);
  }
  return lines;
}

std::string blake2b(Bytes message, std::size_t size) {
  std::string digest(size, '\0');
  crypto_generichash(raw(digest), size, message.data(), message.size(), nullptr, 0);
  return digest;
}

std::string checksum_of(const SecretKey& key) {
  return blake2b(bytes_of(std::string(kPlain) + bytes_in(key)), crypto_generichash_BYTES);
}

std::string signature_of(Bytes message, const SecretKey& key) {
  std::string signature(crypto_sign_BYTES, '\0');
  crypto_sign_detached(raw(signature), nullptr, message.data(), message.size(), key.bytes.data());
  return signature;
}

[[noreturn]] void refuse_key(const Path& path, std::string_view problem, std::string remedy) {
  refuse(Reason::kKeyInvalid, fmt::format("{} {}", path.string(), problem), std::move(remedy));
}

std::string key_bytes(const Path& path, std::size_t size, std::string_view kind,
                      std::string_view extension) {
  const std::string text = without_byte_order_mark(read_file(path));
  const auto lines = lines_of(text);
  std::string bytes = from_base64(lines[1].empty() ? lines[0] : lines[1], size);
  if (!bytes.starts_with(kPlain))
    refuse_key(
        path, fmt::format("is not a minisign {} key", kind),
        fmt::format("give the {} file that `plangate keygen` or `minisign -G` wrote", extension));
  return bytes;
}

void decrypt(std::string& bytes, const Path& path, const std::optional<std::string>& password) {
  if (!password) refuse_key(path, "is encrypted", "give --password-file FILE");
  const auto operations = load<std::uint64_t>(&bytes[kLimitsAt]);
  const auto memory = load<std::uint64_t>(&bytes[kLimitsAt + 8]);
  std::string stream(kSecretBytes, '\0');
  if (operations > kMostScryptWork || memory > kMostScryptWork ||
      crypto_pwhash_scryptsalsa208sha256(raw(stream), stream.size(), password->data(),
                                         password->size(), raw(bytes) + kSaltAt, operations,
                                         memory) != 0)
    refuse_key(path, "needs more work or memory to decrypt than is allowed here", "make a new key");
  for (std::size_t i = 0; i < kSecretBytes; ++i) raw(bytes)[kSecretAt + i] ^= raw(stream)[i];
}

}  // namespace

std::string to_text(const KeyId& id) {
  return fmt::format("{:016X}", load<std::uint64_t>(id.data()));
}

KeyId generate_keys(const Path& stem) {
  start_sodium();
  const Path secret_path = stem.string() + ".key";
  const Path public_path = stem.string() + ".pub";
  for (const Path& path : {secret_path, public_path}) {
    if (is_present(path))
      refuse(Reason::kOutputExists, path.string() + " exists",
             "choose another name; a key is never replaced");
  }
  PublicKey open{};
  SecretKey secret{};
  randombytes_buf(open.id.data(), open.id.size());
  secret.id = open.id;
  crypto_sign_keypair(open.bytes.data(), secret.bytes.data());
  std::string bytes("Ed\0\0B2", kSaltAt);
  bytes.resize(kSecretAt);
  const std::string text = fmt::format("{}minisign secret key, not encrypted\n{}\n", kUntrusted,
                                       to_base64(bytes + bytes_in(secret) + checksum_of(secret)));

  if (stem.has_parent_path()) make_folders(stem.parent_path());
  OutputFile secret_file(secret_path, 0600);
  OutputFile public_file(public_path);
  secret_file.append(bytes_of(text));
  public_file.append(
      bytes_of(fmt::format("{}minisign public key {}\n{}\n", kUntrusted, to_text(open.id),
                           to_base64(std::string(kPlain) + bytes_in(open)))));
  secret_file.commit_new();
  try {
    public_file.commit_new();
  } catch (const Refusal&) {
    unlink(secret_path.c_str());
    throw;
  }
  return open.id;
}

PublicKey read_public_key(const Path& path) {
  return load<PublicKey>(
      &key_bytes(path, kPlain.size() + sizeof(PublicKey), "public", ".pub")[kPlain.size()]);
}

SecretKey read_secret_key(const Path& path, const std::optional<std::string>& password) {
  start_sodium();
  std::string bytes = key_bytes(path, kSecretAt + kSecretBytes, "secret", ".key");
  const bool encrypted = bytes.substr(2, 2) == "Sc";
  if (encrypted) decrypt(bytes, path, password);
  // The public half follows from the seed. minisign leaves an unencrypted key's checksum empty.
  const auto key = load<SecretKey>(&bytes[kSecretAt]);
  SecretKey derived{key.id};
  PublicKey open{};
  crypto_sign_seed_keypair(open.bytes.data(), derived.bytes.data(), key.bytes.data());
  if (derived.bytes != key.bytes || (encrypted && !bytes.ends_with(checksum_of(key))))
    refuse_key(path, encrypted ? "does not open with that password" : "is damaged",
               "check the key and any password");
  return key;
}

std::string sign(Bytes message, const SecretKey& key, std::string_view comment) {
  start_sodium();
  const std::string signature =
      signature_of(bytes_of(blake2b(message, crypto_generichash_BYTES_MAX)), key);
  return fmt::format("{}signature from plangate\n{}\n{}{}\n{}\n", kUntrusted,
                     to_base64(std::string(kPrehashed) + bytes_in(key.id) + signature), kTrusted,
                     comment,
                     to_base64(signature_of(bytes_of(signature + std::string(comment)), key)));
}

Verdict verify(Bytes message, std::string_view signature, std::span<const PublicKey> trusted) {
  start_sodium();
  const auto lines = lines_of(signature);
  const std::string first =
      from_base64(lines[1], kPlain.size() + sizeof(KeyId) + crypto_sign_BYTES);
  const std::string second = from_base64(lines[3], crypto_sign_BYTES);
  if (!lines[0].starts_with(kUntrusted) || !lines[2].starts_with(kTrusted) || second.empty() ||
      !(first.starts_with(kPlain) || first.starts_with(kPrehashed)))
    return {Verdict::kMalformed};
  Verdict verdict{Verdict::kUnknownKey, load<KeyId>(&first[kPlain.size()])};
  const std::string own = first.substr(first.size() - crypto_sign_BYTES);
  const std::string digest = blake2b(message, crypto_generichash_BYTES_MAX);
  for (const PublicKey& key : trusted) {
    const auto holds = [&](std::string_view claimed, Bytes of) {
      return crypto_sign_verify_detached(bytes_of(claimed).data(), of.data(), of.size(),
                                         key.bytes.data()) == 0;
    };
    if (key.id != verdict.signer) continue;
    if (holds(own, first.starts_with(kPrehashed) ? bytes_of(digest) : message) &&
        holds(second, bytes_of(own + std::string(lines[2].substr(kTrusted.size())))))
      return {Verdict::kGood, key.id};
    verdict.outcome = Verdict::kBad;
  }
  return verdict;
}

std::string sha256_hex(Bytes bytes, Bytes more) {
  std::array<std::uint8_t, crypto_hash_sha256_BYTES> digest{};
  crypto_hash_sha256_state state;
  crypto_hash_sha256_init(&state);
  for (const Bytes part : {bytes, more})
    crypto_hash_sha256_update(&state, part.data(), part.size());
  crypto_hash_sha256_final(&state, digest.data());
  std::string text;
  for (const std::uint8_t byte : digest) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace plangate::minisign
