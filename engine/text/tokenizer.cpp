// SPDX-License-Identifier: Apache-2.0
#include "engine/text/tokenizer.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <queue>
#include <tuple>
#include <utility>

#include "engine/base/utf8.h"
#include "engine/plan/pack.h"

namespace plangate {
namespace {

std::uint64_t pair_key(Token left, Token right) { return std::uint64_t{left} << 32 | right; }

[[noreturn]] void refuse_spec(const std::string& problem) {
  refuse(Reason::kTokenizerInvalid, "the tokenizer " + problem, "get the tokenizer's file again");
}

}  // namespace

Tokenizer::Tokenizer(TokenizerSpec spec) : spec_(std::move(spec)) {
  const std::vector<std::string>& pieces = spec_.pieces;
  if (!spec_.scores.empty() && spec_.scores.size() != pieces.size())
    refuse_spec(fmt::format("has {} scores for {} pieces", spec_.scores.size(), pieces.size()));
  for (const AddedToken& token : spec_.added) {
    added_by_id_[token.id] = &token;
    const std::string& piece = pieces[token.id];
    if (!piece.empty() && valid_utf8_prefix(piece) == piece.size())
      added_by_first_byte_[static_cast<unsigned char>(piece[0])].push_back(&token);
  }
  for (auto& tokens : added_by_first_byte_) {
    std::stable_sort(tokens.begin(), tokens.end(), [&](const AddedToken* a, const AddedToken* b) {
      return pieces[a->id].size() > pieces[b->id].size();
    });
  }
  ids_.reserve(pieces.size());
  for (Token id = 0; id < pieces.size(); ++id) {
    const auto added = added_by_id_.find(id);
    if (added == added_by_id_.end() || !added->second->special) ids_.emplace(pieces[id], id);
  }
  merges_.reserve(spec_.merges.size());
  for (std::size_t rank = 0; rank < spec_.merges.size(); ++rank) {
    const auto [left, right] = spec_.merges[rank];
    const Token result = id_of(pieces[left] + pieces[right]);
    if (result != kNone) merges_[pair_key(left, right)] = {static_cast<double>(rank), result};
  }
  for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte)
    byte_tokens_[byte] = id_of(fmt::format("<0x{:02X}>", byte));
  for (const std::string& pattern : spec_.splits) splitters_.emplace_back(pattern);
}

Token Tokenizer::id_of(std::string_view piece) const {
  const auto found = ids_.find(piece);
  return found == ids_.end() ? kNone : found->second;
}

const AddedToken* Tokenizer::added_at(std::string_view text, bool find_special) const {
  for (const AddedToken* token : added_by_first_byte_[static_cast<unsigned char>(text[0])]) {
    if ((find_special || !token->special) && text.starts_with(spec_.pieces[token->id]))
      return token;
  }
  return nullptr;
}

std::vector<Token> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  if (const std::size_t valid = valid_utf8_prefix(text); valid != text.size()) {
    refuse(Reason::kTextNotUtf8,
           fmt::format("the text is not UTF-8 from byte {} (0x{:02x})", valid,
                       static_cast<unsigned char>(text[valid])),
           "convert it, for example with `iconv -t UTF-8`");
  }
  std::vector<Token> ids = options.add_special ? spec_.before : std::vector<Token>();
  std::size_t start = 0;
  for (std::size_t at = 0; at < text.size();) {
    const AddedToken* token = added_at(text.substr(at), options.find_special);
    if (token == nullptr) {
      ++at;
      continue;
    }
    const std::string_view run = text.substr(start, at - start);
    encode_run(token->strip_left ? strip_right(run) : run, start == 0, ids);
    ids.push_back(token->id);
    at += spec_.pieces[token->id].size();
    if (token->strip_right) at = text.size() - strip_left(text.substr(at)).size();
    start = at;
  }
  encode_run(text.substr(start), start == 0, ids);
  if (options.add_special) ids.insert(ids.end(), spec_.after.begin(), spec_.after.end());
  return ids;
}

void Tokenizer::encode_run(std::string_view run, bool first, std::vector<Token>& ids) const {
  if (run.empty()) return;
  std::string text = spec_.nfc ? to_nfc(run) : std::string(run);
  const std::string_view space = spec_.alphabet == Alphabet::kCharacters ? kSpaceMark : " ";
  if (spec_.alphabet == Alphabet::kCharacters) text = replace_all(text, " ", space);
  const bool prefixed = spec_.space_prefix == SpacePrefix::kEveryRun ||
                        (first && spec_.space_prefix == SpacePrefix::kFirstRun);
  if (prefixed && (spec_.prefix_even_after_space || !text.starts_with(space)))
    text.insert(0, space);

  std::vector<std::string_view> words{text};
  for (const Splitter& splitter : splitters_) {
    for (const std::string_view word : std::exchange(words, {})) splitter.split(word, words);
  }
  for (const std::string_view word : words) encode_word(word, ids);
}

std::optional<Tokenizer::Merge> Tokenizer::merge_of(Token left, Token right,
                                                    std::string_view joined) const {
  if (spec_.scores.empty()) {
    const auto found = merges_.find(pair_key(left, right));
    return found == merges_.end() ? std::nullopt : std::optional(found->second);
  }
  const Token result = id_of(joined);
  return result == kNone ? std::nullopt : std::optional(Merge{-spec_.scores[result], result});
}

void Tokenizer::encode_word(std::string_view word, std::vector<Token>& ids) const {
  if (spec_.whole_words && id_of(word) != kNone) return ids.push_back(id_of(word));

  // A byte that has no token at all is dropped before merging, as `tokenizers` drops it.
  std::string known(word);
  if (spec_.alphabet == Alphabet::kBytes && !spec_.unknown)
    std::erase_if(known, [this](char byte) { return id_of({&byte, 1}) == kNone; });
  word = known;

  // A linked list, indexed by first byte. Merging leaves the right symbol with length 0.
  struct Symbol {
    std::size_t previous = 0;
    std::size_t length = 0;
    Token id = kNone;
  };
  std::vector<Symbol> symbols(word.size());
  using Candidate =
      std::tuple<double, std::size_t, std::size_t, Token>;  // rank, left, length, result
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto consider = [&](std::size_t left) {
    const std::size_t right = left + symbols[left].length;
    if (right == word.size()) return;
    const std::size_t length = symbols[left].length + symbols[right].length;
    symbols[right].previous = left;
    if (const auto merge = merge_of(symbols[left].id, symbols[right].id, word.substr(left, length)))
      queue.emplace(merge->rank, left, length, merge->result);
  };
  for (std::size_t at = 0; at < word.size(); at += symbols[at].length) {
    symbols[at].length = spec_.alphabet == Alphabet::kBytes ? 1 : utf8_length(word[at]);
    symbols[at].id = id_of(word.substr(at, symbols[at].length));
  }
  for (std::size_t at = 0; at < word.size(); at += symbols[at].length) consider(at);
  while (!queue.empty()) {
    const auto [rank, left, length, result] = queue.top();
    queue.pop();
    const std::size_t right = left + symbols[left].length;
    if (right == left || right == word.size() ||
        symbols[left].length + symbols[right].length != length)
      continue;
    symbols[right].length = 0;
    symbols[left].length = length;
    symbols[left].id = result;
    if (left != 0) consider(symbols[left].previous);
    consider(left);
  }
  for (std::size_t at = 0; at < word.size(); at += symbols[at].length) {
    symbols[at].id != kNone ? ids.push_back(symbols[at].id)
                            : encode_stray(word.substr(at, symbols[at].length), ids);
  }
}

void Tokenizer::encode_stray(std::string_view character, std::vector<Token>& ids) const {
  const auto byte_token = [this](char byte) {
    return byte_tokens_[static_cast<unsigned char>(byte)];
  };
  if (std::ranges::all_of(character, [&](char byte) { return byte_token(byte) != kNone; })) {
    std::ranges::transform(character, std::back_inserter(ids), byte_token);
  } else if (spec_.unknown) {
    ids.push_back(*spec_.unknown);
  }
}

std::string Tokenizer::decode(Token token) const {
  const auto added = added_by_id_.find(token);
  if (token >= spec_.pieces.size() || (added != added_by_id_.end() && added->second->special))
    return "";
  if (spec_.alphabet == Alphabet::kBytes) return spec_.pieces[token];
  const auto* const byte = std::ranges::find(byte_tokens_, token);
  if (byte != byte_tokens_.end()) return {static_cast<char>(byte - byte_tokens_.begin())};
  return replace_all(spec_.pieces[token], kSpaceMark, " ");
}

std::optional<Tokenizer> load_tokenizer(const Path& pack_folder) {
  const Path path = pack_folder / kTokenizerFile;
  if (!is_present(path)) return std::nullopt;
  return Tokenizer(tokenizer_spec_from(read_json(path), path.string()));
}

const Tokenizer& require_tokenizer(const std::optional<Tokenizer>& tokenizer,
                                   std::string_view model) {
  if (tokenizer) return *tokenizer;
  refuse(Reason::kTokenizerMissing, fmt::format("{} has no tokenizer that can be used", model),
         "give token ids with --ids, or put tokenizer.json in the source's folder");
}

}  // namespace plangate
