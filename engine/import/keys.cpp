// SPDX-License-Identifier: Apache-2.0
#include "engine/import/keys.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>

namespace plangate {
namespace {

// A name is descriptive if it has one of the first words, and none of the second.
constexpr KeyList kDescriptiveWords =
    "author authors citation comment comments commit contact copyright created creator dataset "
    "datasets date description doi homepage language languages licence license metadata name note "
    "notes organization readme repo revision source tag tags timestamp trained training url uuid "
    "version";
constexpr KeyList kMathWords =
    "act activation attention attn bias embed* expert* head* layer* logit* mlp norm* position* "
    "quant* rope rotary scal* window";

template <class Test>
bool any_part(std::string_view text, std::string_view separators, const Test& test) {
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (test(text.substr(start, end - start))) return true;
    start = end + 1;
  }
  return false;
}

bool has_word(std::string_view key, KeyList words) {
  return any_part(key, "_.-", [&](std::string_view word) { return is_listed(word, words); });
}

// The parser gives Python's Infinity and NaN as text.
bool asks_for_nothing(const Json& value) {
  if (const auto* list = value.get<Json::Array>()) return list->empty();
  if (const auto* object = value.get<Json::Object>()) return object->empty();
  const auto* text = value.get<std::string>();
  return value.is_null() || (text != nullptr && is_listed(*text, "Infinity -Infinity NaN"));
}

}  // namespace

bool is_listed(std::string_view key, KeyList list) {
  return any_part(list, " ", [&](std::string_view entry) {
    return entry.starts_with('*') ? key.ends_with(entry.substr(1))
           : entry.ends_with('*') ? key.starts_with(entry.substr(0, entry.size() - 1))
                                  : key == entry;
  });
}

void KeyReview::check(const Field& object, std::string_view path,
                      std::initializer_list<KeyList> known) {
  for (const auto& member : object.members()) {
    const auto has_it = [&](KeyList list) { return is_listed(member.first, list); };
    if (std::ranges::none_of(known, has_it) && !asks_for_nothing(member.second.json()))
      add(path, member.first);
  }
}

void KeyReview::add(std::string_view path, std::string_view key) {
  if (!has_word(key, kDescriptiveWords) || has_word(key, kMathWords))
    unknown_.insert(fmt::format("{}{}", path, key));
}

std::vector<std::string> KeyReview::settle(std::string_view origin,
                                           const std::set<std::string>& accepted) const {
  constexpr std::size_t kShown = 20;
  std::vector<std::string> refused;
  for (const std::string& key : unknown_) {
    const auto names_it = [&](const std::string& given) {
      return key == given || key.ends_with("." + given);
    };
    if (refused.size() < kShown && std::ranges::none_of(accepted, names_it))
      refused.push_back(key.substr(0, 200));
  }
  if (refused.empty()) return {unknown_.begin(), unknown_.end()};
  refuse(Reason::kFeatureUnsupported,
         fmt::format("{}: plangate does not apply {}, which could change the result", origin,
                     join(refused)),
         "to run the model regardless, add --accept-key " + join(refused, " --accept-key "));
}

}  // namespace plangate
