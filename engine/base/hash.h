// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "engine/base/numbers.h"

namespace plangate {

// XXH3, 64 bits: it finds accidents, not tampering.
[[nodiscard]] std::uint64_t hash_bytes(Bytes bytes);
[[nodiscard]] std::string to_hex(std::uint64_t hash);

// Gives hash_bytes of all that was added.
class Hasher {
 public:
  Hasher();
  void add(Bytes bytes);
  [[nodiscard]] std::uint64_t finish() const;

 private:
  std::shared_ptr<void> state_;
};

}  // namespace plangate
