// SPDX-License-Identifier: Apache-2.0
#include "engine/base/hash.h"

#include <fmt/core.h>

#if defined(__x86_64__) && __has_include(<xxh_x86dispatch.h>) && !defined(XXH_INLINE_ALL)
#include <xxh_x86dispatch.h>  // Redirects the calls below to AVX2 or AVX-512 at run time.
#else
#include <xxhash.h>
#endif

namespace plangate {

std::uint64_t hash_bytes(Bytes bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

std::string to_hex(std::uint64_t hash) { return fmt::format("{:016x}", hash); }

Hasher::Hasher() : state_(XXH3_createState(), XXH3_freeState) {
  XXH3_64bits_reset(static_cast<XXH3_state_t*>(state_.get()));
}

void Hasher::add(Bytes bytes) {
  XXH3_64bits_update(static_cast<XXH3_state_t*>(state_.get()), bytes.data(), bytes.size());
}

std::uint64_t Hasher::finish() const {
  return XXH3_64bits_digest(static_cast<XXH3_state_t*>(state_.get()));
}

}  // namespace plangate
