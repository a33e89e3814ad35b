// SPDX-License-Identifier: Apache-2.0
// Self-contained pages: no script, and nothing fetched.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace plangate::html {

// Markup. Plain strings become it only by being escaped, so text from a model or a user stays text.
class Markup {
 public:
  Markup() = default;
  Markup(std::string_view text);
  Markup(const std::string& text) : Markup(std::string_view(text)) {}
  Markup(const char* text) : Markup(std::string_view(text)) {}

  Markup& operator+=(const Markup& more);
  [[nodiscard]] const std::string& source() const { return source_; }

 private:
  friend Markup tag(std::string_view name, const Markup& content,
                    const std::vector<std::pair<std::string_view, std::string>>& attributes);
  std::string source_;
};

[[nodiscard]] Markup operator+(Markup a, const Markup& b);
[[nodiscard]] Markup tag(
    std::string_view name, const Markup& content,
    const std::vector<std::pair<std::string_view, std::string>>& attributes = {});
// The first row is the heading.
[[nodiscard]] Markup table(const std::vector<std::vector<Markup>>& rows);
[[nodiscard]] Markup table(const std::vector<std::vector<std::string>>& rows);
// A bar that fills `share` of its cell, and then the label.
[[nodiscard]] Markup bar(double share, const Markup& label);

[[nodiscard]] std::string page(std::string_view title, const Markup& body);

}  // namespace plangate::html
