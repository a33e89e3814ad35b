// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/spec.h"

namespace plangate {

// Cuts a text at its added tokens.
class AddedTokenFinder {
 public:
  // A run of text, which may be empty, and the token after it. Only the last has no token.
  struct Part {
    std::string_view run;
    const AddedToken* token;
  };

  explicit AddedTokenFinder(Overlaps overlaps) : overlaps_(overlaps) {}

  // The token must outlive the finder. A text that is empty or is not UTF-8 is never found.
  void add(const AddedToken& token, std::string text);
  // `typed` and `guarded` are as in EncodeOptions.
  [[nodiscard]] std::vector<Part> cut(std::string_view text, bool find_special,
                                      std::string_view typed = {},
                                      std::span<const Token> guarded = {}) const;

 private:
  struct Entry {
    std::string text;
    const AddedToken* token;
  };
  struct Found {
    std::size_t begin;
    std::size_t end;
    const AddedToken* token;
  };

  struct Search {
    std::string_view text;
    bool find_special;
    std::string_view typed;
    std::span<const Token> guarded;

    [[nodiscard]] bool wants(const Entry& entry, std::size_t at) const;
  };

  [[nodiscard]] std::vector<Found> leftmost(const Search& search) const;
  [[nodiscard]] std::vector<Found> longest(const Search& search) const;

  Overlaps overlaps_;
  std::array<std::vector<Entry>, 256> by_first_byte_;  // Longest first.
};

}  // namespace plangate
