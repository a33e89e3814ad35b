// SPDX-License-Identifier: Apache-2.0
// The part of Jinja that chat templates use, as transformers sets it up. docs/chat.md lists it.
#pragma once

#include <ctime>
#include <memory>
#include <string>
#include <string_view>

#include "engine/base/json.h"

namespace plangate::jinja {

struct Node;

// Templates build control tokens such as <|user|> out of these.
inline constexpr auto kRoles =
    names("system", "developer", "user", "assistant", "tool", "function", "ipython", "model");

struct Input {
  Json::Object trusted;  // Variables that may spell control tokens.
  // Variables from a caller. In `messages`, a role that is one of kRoles is trusted.
  Json::Object typed;
  std::time_t now = 0;
};

struct Rendered {
  std::string text;
  std::string typed;  // A byte for each of the text's: 1 if it came from a typed variable, else 0.
};

// Any number of threads may render one template.
class Template {
 public:
  // `origin` names it in refusals.
  Template(std::string_view source, std::string origin);

  [[nodiscard]] Rendered render(const Input& input) const;

 private:
  std::string origin_;
  std::shared_ptr<const Node> root_;
};

}  // namespace plangate::jinja
