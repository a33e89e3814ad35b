// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "engine/text/spec.h"

namespace plangate {

// Cuts valid UTF-8 as the `tokenizers` library does: with Oniguruma, by the classes of Unicode 16.
class Splitter {
 public:
  // Refuses a pattern that does not compile.
  explicit Splitter(const Split& split);

  // Appends the words, none of which is empty.
  void split(std::string_view text, std::vector<std::string_view>& words) const;
  [[nodiscard]] bool is_found_in(std::string_view text) const;

 private:
  struct Stretch {
    std::size_t begin;
    std::size_t end;
    bool matched;
  };

  // Each match, even an empty one, and each stretch between matches.
  [[nodiscard]] std::vector<Stretch> stretches_of(std::string_view text) const;

  std::shared_ptr<void> regex_;
  Matches matches_;
  bool invert_;
};

}  // namespace plangate
