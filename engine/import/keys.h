// SPDX-License-Identifier: Apache-2.0
// The reviewed keys of config.json and of GGUF's metadata. A key that is not among them may be a
// setting that changes the result, so it is refused until the user accepts it.
#pragma once

#include <initializer_list>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/json.h"

namespace plangate {

// Keys with a space between them. One that starts or ends with a star stands for any that ends or
// starts with the rest.
using KeyList = std::string_view;

[[nodiscard]] bool is_listed(std::string_view key, KeyList list);

// Gathers the unknown keys of one file.
class KeyReview {
 public:
  // Adds each key of `object` that is in none of the lists, unless its value is null, empty or
  // infinite, which asks for nothing. `path` comes before its name.
  void check(const Field& object, std::string_view path, std::initializer_list<KeyList> known);
  // Adds a key, unless its name is plainly that of a description.
  void add(std::string_view path, std::string_view key);

  // Gives the unknown keys, or refuses those that `accepted` has neither whole nor by their end.
  [[nodiscard]] std::vector<std::string> settle(std::string_view origin,
                                                const std::set<std::string>& accepted) const;

 private:
  std::set<std::string> unknown_;
};

// The config, and the part of it that holds the text model's settings, which may be the whole.
void review_hf_keys(const Field& root, const Field& text, KeyReview& review);

class Gguf;
// Only the keys under the architecture's name can change what llama.cpp computes from the tensors.
void review_gguf_keys(const Gguf& file, KeyReview& review);

}  // namespace plangate
