// SPDX-License-Identifier: Apache-2.0
#include "engine/import/vocabulary.h"

#include <fmt/core.h>

#include <utility>

#include "engine/base/progress.h"
#include "engine/plan/config.h"

namespace plangate {

WrittenToken written_token(const Field& field) {
  if (field.json().get<std::string>() != nullptr)
    return {.content = field.string(), .special = true};
  WrittenToken token{.content = field.at("content").string(),
                     .special = field.boolean_or("special", false),
                     .lstrip = field.boolean_or("lstrip", false),
                     .rstrip = field.boolean_or("rstrip", false),
                     .single_word = field.boolean_or("single_word", false)};
  if (const auto normalized = field.find("normalized")) token.normalized = normalized->boolean();
  return token;
}

Vocabulary::Vocabulary(TokenizerSpec& spec, std::string origin)
    : spec_(spec), origin_(std::move(origin)) {}

void Vocabulary::add_piece(std::string_view text, std::size_t id) {
  pieces_.emplace(text, id);
  if (id >= spec_.pieces.size()) spec_.pieces.resize(id + 1);
  spec_.pieces[id] = spec_.alphabet == Alphabet::kBytes ? from_printable(text) : std::string(text);
}

void Vocabulary::add_pieces(const Field& ids) {
  for (const auto& [text, field] : ids.members()) {
    const std::size_t id = field.size(0, kMaxVocabulary - 1);
    if (id < spec_.pieces.size() && !spec_.pieces[id].empty()) field.reject("an id of its own");
    add_piece(text, id);
  }
  if (pieces_.empty()) ids.reject("a vocabulary");
}

void Vocabulary::add_merge(std::string_view left, std::string_view right) {
  const auto first = pieces_.find(std::string(left));
  const auto second = pieces_.find(std::string(right));
  if (first == pieces_.end() || second == pieces_.end()) {
    refuse(Reason::kTokenizerInvalid,
           fmt::format("{}: merge {} joins \"{}\" and \"{}\", which are not both in the vocabulary",
                       origin_, spec_.merges.size(), left, right),
           "get the file again");
  }
  spec_.merges.push_back({first->second, second->second});
}

void Vocabulary::add_merge(std::string_view both) {
  const std::size_t space = both.find(' ', 1);
  add_merge(both.substr(0, space), space == std::string_view::npos ? "" : both.substr(space + 1));
}

void Vocabulary::add_every_merge() {
  for (const std::string& piece : spec_.pieces) {
    for (std::size_t cut = 1; cut < piece.size(); ++cut) {
      const auto left = pieces_.find(piece.substr(0, cut));
      if (left == pieces_.end()) continue;
      if (const auto right = pieces_.find(piece.substr(cut)); right != pieces_.end())
        spec_.merges.push_back({left->second, right->second});
    }
  }
}

void Vocabulary::add_token(const WrittenToken& token, std::optional<std::size_t> stated) {
  if (token.content.empty()) return;
  const std::optional<Token> known = id_of(token.content);
  const std::size_t id = known ? *known : pieces_.size() + new_ids_++;
  if (id >= spec_.pieces.size()) spec_.pieces.resize(id + 1);
  if (!known && (id >= kMaxVocabulary || !spec_.pieces[id].empty())) {
    refuse(Reason::kTokenizerInvalid,
           fmt::format("{}: the added token \"{}\" would get the id {}, which is not free", origin_,
                       token.content, id),
           "number the vocabulary without gaps, or put that token in it");
  }
  if (!known) spec_.pieces[id] = token.content;
  if (stated && *stated != id && !std::exchange(warned_, true))
    notice(fmt::format("warning: {} lists \"{}\" as token {}; as in transformers, it is token {}",
                       origin_, token.content, *stated, id));
  const auto [place, is_new] = added_.emplace(token.content, spec_.added.size());
  AddedToken& added = is_new ? spec_.added.emplace_back() : spec_.added[place->second];
  added = {.id = static_cast<Token>(id),
           .special = token.special || added.special,
           .strip_left = token.lstrip,
           .strip_right = token.rstrip,
           .single_word = token.single_word,
           .normalized = token.normalized.value_or(!token.special),
           .mergeable =
               pieces_.contains(token.content) && (spec_.alphabet == Alphabet::kCharacters ||
                                                   to_printable(spec_.pieces[id]) == token.content),
           .text = spec_.pieces[id] == token.content ? "" : token.content};
}

std::optional<Token> Vocabulary::id_of(const std::string& text) const {
  if (const auto piece = pieces_.find(text); piece != pieces_.end()) return piece->second;
  const auto added = added_.find(text);
  return added == added_.end() ? std::nullopt : std::optional(spec_.added[added->second].id);
}

}  // namespace plangate
