// SPDX-License-Identifier: Apache-2.0
// What one run of the gates leaves in the cache, to make the next one quicker.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "engine/base/files.h"

namespace plangate::gates {

// Entries belong to this build of plangate. One that is absent, or cannot be written, only costs
// time.
class Memory {
 public:
  Memory() = default;  // Keeps nothing.
  Memory(const Path& folder, std::string subject);

  [[nodiscard]] bool is_on() const { return !folder_.empty(); }

  // The digest of what the oracle gave, by the digest of all that it was given.
  [[nodiscard]] bool has_answer(std::uint64_t question, std::uint64_t answer) const;
  void keep_answer(std::uint64_t question, std::uint64_t answer) const;

  // What last failed for this model and target, among the `kind`: a gate, or a gate's case.
  [[nodiscard]] std::optional<std::string> last_failed(std::string_view kind) const;
  void keep_failed(std::string_view kind, std::string_view what) const;

 private:
  [[nodiscard]] Path file_for(std::string_view key) const;
  [[nodiscard]] std::optional<std::string> recall(std::string_view key) const;
  void keep(std::string_view key, std::string_view value) const;

  Path folder_;
  std::string subject_;
};

}  // namespace plangate::gates
