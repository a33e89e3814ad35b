// SPDX-License-Identifier: Apache-2.0
#include "engine/text/spec.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <unordered_set>
#include <utility>

#include "engine/base/utf8.h"

namespace plangate {
namespace {

constexpr std::string_view kTokenizerFormat = "plangate.tokenizer";
constexpr std::size_t kTokenizerVersion = 2;

struct PrintableAlphabet {
  constexpr PrintableAlphabet() {
    byte_of.fill(-1);
    int spare = 256;
    for (int byte = 0; byte < 256; ++byte) {
      const bool printable = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
      character_of[byte] = printable ? byte : spare++;
      byte_of[character_of[byte]] = byte;
    }
  }

  std::array<int, 256> character_of{};
  std::array<int, 0x800> byte_of{};
};
constexpr PrintableAlphabet kPrintable;

std::vector<Token> ids_from(const Field& field, std::size_t count) {
  const std::vector<std::size_t> ids = field.sizes();
  if (std::ranges::any_of(ids, [&](std::size_t id) { return id >= count; }))
    field.reject(fmt::format("ids under {}", count));
  return {ids.begin(), ids.end()};
}

using PieceSet = std::unordered_set<std::string_view>;

// These three may err towards true, which only costs the newer version.
bool could_overlap(const TokenizerSpec& spec) {
  std::array<bool, 256> inside{};
  std::vector<std::string_view> texts;
  texts.reserve(spec.added.size());
  bool strips = false;
  for (const AddedToken& token : spec.added) {
    const std::string_view text = texts.emplace_back(spec.text_of(token));
    if (text.empty()) return true;
    for (const unsigned char byte : text.substr(1)) inside[byte] = true;
    strips = strips || token.strip_left || token.strip_right;
  }
  std::ranges::sort(texts);
  const auto begins = [](std::string_view a, std::string_view b) { return b.starts_with(a); };
  return (strips && spec.overlaps == Overlaps::kLongestAnywhere) ||
         std::ranges::adjacent_find(texts, begins) != texts.end() ||
         std::ranges::any_of(texts, [&](std::string_view text) {
           const auto first = static_cast<unsigned char>(text.front());
           return inside[first] || (strips && (first <= ' ' || first >= 0x80));
         });
}

bool could_be_merged(std::string_view piece, const TokenizerSpec& spec, const PieceSet& pieces) {
  for (std::size_t cut = 1; cut < piece.size(); ++cut) {
    if (pieces.contains(piece.substr(0, cut)) && pieces.contains(piece.substr(cut))) return true;
  }
  return spec.whole_words || decode_utf8(piece).size() == 1;
}

bool could_meet_a_stray(const TokenizerSpec& spec, const Strays& strays, const PieceSet& pieces) {
  const bool bytes = spec.alphabet == Alphabet::kBytes;
  if (bytes && !spec.unknown && !strays.as_bytes) return false;
  for (int byte = 0; byte < 256; ++byte) {
    if (!pieces.contains(bytes ? std::string(1, static_cast<char>(byte)) : byte_piece(byte)))
      return true;
  }
  return !bytes && !strays.as_bytes;
}

bool needs_version_2(const TokenizerSpec& spec) {
  const PieceSet pieces(spec.pieces.begin(), spec.pieces.end());
  const auto is_new = [&](const AddedToken& token) {
    return token.single_word || token.normalized || !token.text.empty() ||
           (token.mergeable == token.special &&
            could_be_merged(spec.pieces[token.id], spec, pieces));
  };
  return !spec.find_special || spec.space_marking == SpaceMarking::kNever ||
         spec.space_prefix == SpacePrefix::kEveryWord ||
         (!spec.merges.empty() && !spec.scores.empty()) ||
         std::ranges::any_of(
             spec.splits, [](const Split& split) { return split.matches != Matches::kIsolated; }) ||
         std::ranges::any_of(spec.added, is_new) ||
         (spec.overlaps != Overlaps::kLeftmost && could_overlap(spec)) ||
         (spec.strays && could_meet_a_stray(spec, *spec.strays, pieces));
}

Json added_json(const AddedToken& token, bool version_2) {
  Json json = Json::object({{"id", token.id},
                            {"special", token.special},
                            {"strip_left", token.strip_left},
                            {"strip_right", token.strip_right}});
  if (!version_2) return json;
  json["single_word"] = token.single_word;
  json["normalized"] = token.normalized;
  json["mergeable"] = token.mergeable.value_or(!token.special);
  json["text"] = token.text;
  return json;
}

AddedToken added_from(const Field& field, std::size_t count, bool version_2) {
  AddedToken token{.id = static_cast<Token>(field.at("id").size(0, count - 1)),
                   .special = field.at("special").boolean(),
                   .strip_left = field.at("strip_left").boolean(),
                   .strip_right = field.at("strip_right").boolean()};
  if (!version_2) return token;
  token.single_word = field.at("single_word").boolean();
  token.normalized = field.at("normalized").boolean();
  token.mergeable = field.at("mergeable").boolean();
  token.text = field.at("text").string();
  return token;
}

Json split_json(const Split& split, bool version_2) {
  if (!version_2) return split.pattern;
  return Json::object(
      {{"pattern", split.pattern}, {"matches", split.matches}, {"invert", split.invert}});
}

Split split_from(const Field& field, bool version_2) {
  if (!version_2) return {field.string()};
  return {field.at("pattern").string(), field.at("matches").choice<Matches>(),
          field.at("invert").boolean()};
}

}  // namespace

std::string byte_piece(unsigned char byte) { return fmt::format("<0x{:02X}>", byte); }

std::string to_printable(std::string_view bytes) {
  std::string text;
  for (const unsigned char byte : bytes) text += encode_utf8(kPrintable.character_of[byte]);
  return text;
}

std::string from_printable(std::string_view text) {
  std::string bytes;
  for (const char32_t character : decode_utf8(text)) {
    if (character >= kPrintable.byte_of.size() || kPrintable.byte_of[character] < 0)
      return std::string(text);
    bytes += static_cast<char>(kPrintable.byte_of[character]);
  }
  return bytes;
}

Json to_json(const TokenizerSpec& spec) {
  Json::Array pieces;
  for (const std::string& piece : spec.pieces) pieces.emplace_back(to_printable(piece));
  Json::Array merges;
  for (const auto& merge : spec.merges) merges.insert(merges.end(), merge.begin(), merge.end());
  const bool version_2 = needs_version_2(spec);
  Json::Array added;
  added.reserve(spec.added.size());
  for (const AddedToken& token : spec.added) added.push_back(added_json(token, version_2));
  Json::Array splits;
  splits.reserve(spec.splits.size());
  for (const Split& split : spec.splits) splits.push_back(split_json(split, version_2));
  Json json = Json::object({{"format", kTokenizerFormat},
                            {"version", version_2 ? 2 : 1},
                            {"alphabet", spec.alphabet},
                            {"splits", splits},
                            {"nfc", spec.nfc},
                            {"whole_words", spec.whole_words},
                            {"space_prefix", spec.space_prefix},
                            {"prefix_even_after_space", spec.prefix_even_after_space},
                            {"unknown", spec.unknown ? Json(*spec.unknown) : Json()},
                            {"before", Json::array(spec.before)},
                            {"after", Json::array(spec.after)},
                            {"added", added}});
  if (version_2) {
    json["space_marking"] = spec.space_marking;
    json["overlaps"] = spec.overlaps;
    json["strays"] =
        spec.strays
            ? Json::object({{"as_bytes", spec.strays->as_bytes}, {"fused", spec.strays->fused}})
            : Json();
    json["find_special"] = spec.find_special;
  }
  json["pieces"] = std::move(pieces);
  json["merges"] = std::move(merges);
  json["scores"] = Json::array(spec.scores);
  return json;
}

TokenizerSpec tokenizer_spec_from(const Json& json, std::string_view origin) {
  const JsonOrigin blame{std::string(origin), Reason::kTokenizerInvalid, "pack the model again"};
  const Field root(json, blame);
  const bool version_2 = root.format_version(kTokenizerFormat, kTokenizerVersion) == 2;
  TokenizerSpec spec{.alphabet = root.at("alphabet").choice<Alphabet>(),
                     .nfc = root.at("nfc").boolean(),
                     .whole_words = root.at("whole_words").boolean(),
                     .space_prefix = root.at("space_prefix").choice<SpacePrefix>(),
                     .prefix_even_after_space = root.at("prefix_even_after_space").boolean()};
  const auto* pieces = root.at("pieces").json().get<Json::Array>();
  if (pieces == nullptr || pieces->empty()) root.at("pieces").reject("a list of pieces");
  for (const Json& piece : *pieces)
    spec.pieces.push_back(from_printable(Field(piece, blame, "a piece").string()));
  const std::size_t count = spec.pieces.size();
  const std::vector<Token> merges = ids_from(root.at("merges"), count);
  if (merges.size() % 2 != 0) root.at("merges").reject("pairs of ids, end to end");
  for (std::size_t i = 0; i < merges.size(); i += 2)
    spec.merges.push_back({merges[i], merges[i + 1]});
  for (const Field& score : root.at("scores").items())
    spec.scores.push_back(static_cast<float>(score.number()));
  for (const Field& split : root.at("splits").items())
    spec.splits.push_back(split_from(split, version_2));
  for (const Field& token : root.at("added").items())
    spec.added.push_back(added_from(token, count, version_2));
  if (const auto unknown = root.find("unknown")) spec.unknown = unknown->size(0, count - 1);
  spec.before = ids_from(root.at("before"), count);
  spec.after = ids_from(root.at("after"), count);
  if (!version_2) return spec;
  spec.space_marking = root.at("space_marking").choice<SpaceMarking>();
  spec.overlaps = root.at("overlaps").choice<Overlaps>();
  if (const auto strays = root.find("strays"))
    spec.strays = {strays->at("as_bytes").boolean(), strays->at("fused").boolean()};
  spec.find_special = root.at("find_special").boolean();
  return spec;
}

}  // namespace plangate
