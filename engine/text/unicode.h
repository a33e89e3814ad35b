// SPDX-License-Identifier: Apache-2.0
// Unicode work that libraries do for the tokenizer. All text here must be valid UTF-8.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace plangate {

[[nodiscard]] std::string to_nfc(std::string_view text);
[[nodiscard]] std::string_view strip_left(std::string_view text);
[[nodiscard]] std::string_view strip_right(std::string_view text);
[[nodiscard]] std::string replace_all(std::string_view text, std::string_view from,
                                      std::string_view to);

// A regular expression, as the `tokenizers` library reads it.
class Splitter {
 public:
  // Refuses a pattern that does not compile.
  explicit Splitter(std::string_view pattern);

  // Appends each match, and each stretch between matches.
  void split(std::string_view text, std::vector<std::string_view>& words) const;

 private:
  std::shared_ptr<void> code_;
};

}  // namespace plangate
