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
#include "engine/text/unicode.h"

namespace plangate {
namespace {

std::uint64_t pair_key(Token left, Token right) { return std::uint64_t{left} << 32 | right; }

[[noreturn]] void refuse_spec(const std::string& problem) {
  refuse(Reason::kTokenizerInvalid, "the tokenizer " + problem, "get the tokenizer's file again");
}

}  // namespace

Tokenizer::Tokenizer(TokenizerSpec spec)
    : spec_(std::move(spec)), in_raw_text_(spec_.overlaps), in_normalized_text_(spec_.overlaps) {
  const std::vector<std::string>& pieces = spec_.pieces;
  if (!spec_.scores.empty() && spec_.scores.size() != pieces.size())
    refuse_spec(fmt::format("has {} scores for {} pieces", spec_.scores.size(), pieces.size()));
  for (const AddedToken& token : spec_.added) {
    added_by_id_[token.id] = &token;
    const std::string& text = spec_.text_of(token);
    if (!token.normalized) {
      in_raw_text_.add(token, text);
    } else if (valid_utf8_prefix(text) == text.size()) {
      in_normalized_text_.add(token, normalized(text));
    }
  }
  ids_.reserve(pieces.size());
  for (Token id = 0; id < pieces.size(); ++id) {
    const auto added = added_by_id_.find(id);
    if (added == added_by_id_.end() || added->second->mergeable.value_or(!added->second->special))
      ids_.emplace(pieces[id], id);
  }
  merges_.reserve(spec_.merges.size());
  for (std::size_t rank = 0; rank < spec_.merges.size(); ++rank) {
    const auto [left, right] = spec_.merges[rank];
    const Token result = id_of(pieces[left] + pieces[right]);
    if (result != kNone) merges_[pair_key(left, right)] = {static_cast<double>(rank), result};
  }
  for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte)
    byte_tokens_[byte] = id_of(byte_piece(byte));
  splitters_.reserve(spec_.splits.size());
  for (const Split& split : spec_.splits) splitters_.emplace_back(split);
}

Token Tokenizer::id_of(std::string_view piece) const {
  const auto found = ids_.find(piece);
  return found == ids_.end() ? kNone : found->second;
}

std::string Tokenizer::normalized(std::string_view text) const {
  std::string result = spec_.nfc ? to_nfc(text) : std::string(text);
  if (spec_.space_marking == SpaceMarking::kInNormalizing)
    result = replace_all(result, " ", kSpaceMark);
  if (spec_.prefix_even_after_space && spec_.space_prefix == SpacePrefix::kEveryRun &&
      !text.empty())
    result.insert(0, spec_.alphabet == Alphabet::kCharacters ? kSpaceMark : " ");
  return result;
}

std::pair<std::string, std::string> Tokenizer::normalized(std::string_view text,
                                                          std::string_view whole,
                                                          const EncodeOptions& options) const {
  const auto is_looked_for = [&](const AddedToken& token) {
    return token.normalized &&
           (token.special || std::ranges::count(options.guarded, token.id) != 0);
  };
  if (text.empty() || options.typed.empty() || std::ranges::none_of(spec_.added, is_looked_for))
    return {normalized(text), ""};
  const std::string_view typed = options.typed.substr(text.data() - whole.data(), text.size());
  const std::size_t prefix = normalized("a").size() - 1;
  std::string normal;
  std::string marks;
  for (std::size_t at = 0, end = 0; at < text.size(); at = end) {
    end = std::min(typed.find_first_not_of(typed[at], at), text.size());
    normal.append(normalized(text.substr(at, end - at)), at == 0 ? 0 : prefix);
    marks.resize(normal.size(), typed[at]);
  }
  return {std::move(normal), std::move(marks)};
}

bool Tokenizer::is_special(Token token) const {
  const auto found = added_by_id_.find(token);
  return found != added_by_id_.end() && found->second->special;
}

// In some vocabularies, merging can make a special token out of plain text.
void Tokenizer::spell_out_special(std::vector<Token>& ids, std::size_t from,
                                  std::span<const Token> guarded) const {
  const std::vector<Token> merged(ids.begin() + static_cast<std::ptrdiff_t>(from), ids.end());
  ids.resize(from);
  for (const Token id : merged) {
    if ((!is_special(id) && std::ranges::count(guarded, id) == 0) || id == spec_.unknown) {
      ids.push_back(id);
      continue;
    }
    for (const char32_t character : decode_utf8(spec_.pieces[id]))
      encode_word(encode_utf8(character), ids);
  }
}

std::vector<Token> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  if (const std::size_t valid = valid_utf8_prefix(text); valid != text.size()) {
    refuse(Reason::kTextNotUtf8,
           fmt::format("the text is not UTF-8 from byte {} (0x{:02x})", valid,
                       static_cast<unsigned char>(text[valid])),
           "convert it, for example with `iconv -t UTF-8`");
  }
  std::vector<Token> ids = options.add_special ? spec_.before : std::vector<Token>();
  const bool find_special = options.find_special && spec_.find_special;
  bool first = true;
  for (const auto& [raw, raw_token] :
       in_raw_text_.cut(text, find_special, options.typed, options.guarded)) {
    const auto [normal, typed] = normalized(raw, text, options);
    for (const auto& [run, token] :
         in_normalized_text_.cut(normal, find_special, typed, options.guarded)) {
      const std::size_t before = ids.size();
      encode_run(run, std::exchange(first, false), ids);
      if (!options.typed.empty() && find_special) spell_out_special(ids, before, options.guarded);
      if (token != nullptr) ids.push_back(token->id);
    }
    if (raw_token != nullptr) ids.push_back(raw_token->id);
  }
  if (options.add_special) ids.insert(ids.end(), spec_.after.begin(), spec_.after.end());
  return ids;
}

void Tokenizer::encode_run(std::string_view run, bool first, std::vector<Token>& ids) const {
  if (run.empty()) return;
  const bool characters = spec_.alphabet == Alphabet::kCharacters;
  const std::string_view space = characters ? kSpaceMark : " ";
  std::string text = characters && spec_.space_marking == SpaceMarking::kBeforeSplitting
                         ? replace_all(run, " ", space)
                         : std::string(run);
  const bool prefixed = spec_.space_prefix == SpacePrefix::kEveryRun
                            ? !spec_.prefix_even_after_space
                            : first && spec_.space_prefix == SpacePrefix::kFirstRun;
  if (prefixed && (spec_.prefix_even_after_space || !text.starts_with(space)))
    text.insert(0, space);

  std::vector<std::string_view> words{text};
  for (const Splitter& splitter : splitters_) {
    for (const std::string_view word : std::exchange(words, {})) splitter.split(word, words);
  }
  for (const std::string_view word : words) {
    if (spec_.space_prefix == SpacePrefix::kEveryWord && !word.starts_with(space)) {
      encode_word(std::string(space).append(word), ids);
    } else {
      encode_word(word, ids);
    }
  }
}

std::vector<Token> Tokenizer::byte_tokens_of(std::string_view bytes) const {
  std::vector<Token> tokens;
  tokens.reserve(bytes.size());
  for (const unsigned char byte : bytes) tokens.push_back(byte_tokens_[byte]);
  if (std::ranges::count(tokens, kNone) != 0) tokens.clear();
  return tokens;
}

std::vector<Tokenizer::Symbol> Tokenizer::symbols_of(std::string_view word) const {
  const bool bytes = spec_.alphabet == Alphabet::kBytes;
  std::vector<Symbol> symbols;
  symbols.reserve(word.size());
  // `tokenizers` holds an unknown token back until the next known character, even past byte tokens.
  std::optional<Symbol> held;
  const auto release = [&] {
    if (held) symbols.push_back(*held);
    held.reset();
  };
  for (std::size_t at = 0; at < word.size();) {
    const std::string_view character = word.substr(at, bytes ? 1 : utf8_length(word[at]));
    const Symbol symbol{.id = id_of(character), .begin = at, .length = character.size()};
    at += character.size();
    if (symbol.id != kNone || (!spec_.strays && (!bytes || spec_.unknown))) {
      release();
      symbols.push_back(symbol);
    } else if (spec_.strays) {
      const std::vector<Token> spelled =
          byte_tokens_of(bytes ? to_printable(character) : std::string(character));
      if (spec_.strays->as_bytes && !spelled.empty()) {
        for (const Token id : spelled) symbols.push_back({id, symbol.begin, 1});
      } else if (spec_.unknown) {
        if (!spec_.strays->fused) release();
        held = {*spec_.unknown, symbol.begin, 1};
      }
    }
  }
  release();
  for (std::size_t i = 0; i < symbols.size(); ++i) {
    symbols[i].previous = i - 1;
    symbols[i].next = i + 1;
  }
  return symbols;
}

std::optional<Tokenizer::Merge> Tokenizer::merge_of(const Symbol& left, const Symbol& right,
                                                    std::string_view word) const {
  if (!is_scored()) {
    const auto found = merges_.find(pair_key(left.id, right.id));
    return found == merges_.end() ? std::nullopt : std::optional(found->second);
  }
  const Token result = id_of(word.substr(left.begin, left.length + right.length));
  return result == kNone ? std::nullopt : std::optional(Merge{-spec_.scores[result], result});
}

void Tokenizer::encode_word(std::string_view word, std::vector<Token>& ids) const {
  if (spec_.whole_words && id_of(word) != kNone) return ids.push_back(id_of(word));

  std::vector<Symbol> symbols = symbols_of(word);
  using Candidate =
      std::tuple<double, std::size_t, std::size_t, Token>;  // rank, left, length, result
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto consider = [&](std::size_t left) {
    if (symbols[left].next == symbols.size()) return;
    Symbol& right = symbols[symbols[left].next];
    right.previous = left;
    if (const auto merge = merge_of(symbols[left], right, word))
      queue.emplace(merge->rank, left, symbols[left].length + right.length, merge->result);
  };
  for (std::size_t i = 0; i < symbols.size(); ++i) consider(i);
  while (!queue.empty()) {
    const auto [rank, index, length, result] = queue.top();
    queue.pop();
    Symbol& left = symbols[index];
    if (left.length == 0 || left.next == symbols.size()) continue;
    Symbol& right = symbols[left.next];
    if (left.length + right.length != length) continue;
    left.id = result;
    left.length = length;
    left.next = right.next;
    right.length = 0;
    if (index != 0) consider(left.previous);
    consider(index);
  }
  for (std::size_t i = 0; i < symbols.size(); i = symbols[i].next) {
    const Symbol& symbol = symbols[i];
    if (symbol.id != kNone) {
      ids.push_back(symbol.id);
    } else if (const auto spelled = byte_tokens_of(word.substr(symbol.begin, symbol.length));
               !spelled.empty()) {
      ids.insert(ids.end(), spelled.begin(), spelled.end());
    } else if (spec_.unknown) {
      ids.push_back(*spec_.unknown);
    }
  }
}

std::string Tokenizer::decode(Token token) const {
  const auto found = added_by_id_.find(token);
  const AddedToken* added = found == added_by_id_.end() ? nullptr : found->second;
  if (token >= spec_.pieces.size() || (added != nullptr && added->special)) return "";
  const std::string& piece = spec_.pieces[token];
  if (spec_.alphabet == Alphabet::kBytes) return piece;
  const auto* const byte = std::ranges::find(byte_tokens_, token);
  if (byte != byte_tokens_.end()) return {static_cast<char>(byte - byte_tokens_.begin())};
  // A normalised token stands for the space that normalising puts before it, too.
  const bool normalize =
      added != nullptr && added->normalized && valid_utf8_prefix(piece) == piece.size();
  return replace_all(normalize ? normalized(piece) : piece, kSpaceMark, " ");
}

std::string Tokenizer::spelling(Token token) const {
  return is_special(token) ? spec_.text_of(*added_by_id_.at(token)) : decode(token);
}

std::optional<Token> Tokenizer::special_token(std::string_view text) const {
  for (const AddedToken& token : spec_.added) {
    if (token.special && spec_.text_of(token) == text) return token.id;
  }
  return std::nullopt;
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
