// SPDX-License-Identifier: Apache-2.0
#include "engine/text/spec.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <utility>

#include "engine/base/utf8.h"

namespace plangate {
namespace {

constexpr std::string_view kTokenizerFormat = "plangate.tokenizer";
constexpr std::size_t kTokenizerVersion = 1;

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

}  // namespace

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
  Json::Array added;
  for (const AddedToken& token : spec.added) {
    added.push_back(Json::object({{"id", token.id},
                                  {"special", token.special},
                                  {"strip_left", token.strip_left},
                                  {"strip_right", token.strip_right}}));
  }
  Json json = Json::object({{"format", kTokenizerFormat},
                            {"version", kTokenizerVersion},
                            {"alphabet", spec.alphabet},
                            {"splits", Json::array(spec.splits)},
                            {"nfc", spec.nfc},
                            {"whole_words", spec.whole_words},
                            {"space_prefix", spec.space_prefix},
                            {"prefix_even_after_space", spec.prefix_even_after_space},
                            {"unknown", spec.unknown ? Json(*spec.unknown) : Json()},
                            {"before", Json::array(spec.before)},
                            {"after", Json::array(spec.after)},
                            {"added", added}});
  json["pieces"] = std::move(pieces);
  json["merges"] = std::move(merges);
  json["scores"] = Json::array(spec.scores);
  return json;
}

TokenizerSpec tokenizer_spec_from(const Json& json, std::string_view origin) {
  const JsonOrigin blame{std::string(origin), Reason::kTokenizerInvalid, "pack the model again"};
  const Field root(json, blame);
  root.format_version(kTokenizerFormat, kTokenizerVersion);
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
  for (const Field& split : root.at("splits").items()) spec.splits.push_back(split.string());
  for (const Field& token : root.at("added").items()) {
    spec.added.push_back({static_cast<Token>(token.at("id").size(0, count - 1)),
                          token.at("special").boolean(), token.at("strip_left").boolean(),
                          token.at("strip_right").boolean()});
  }
  if (const auto unknown = root.find("unknown")) spec.unknown = unknown->size(0, count - 1);
  spec.before = ids_from(root.at("before"), count);
  spec.after = ids_from(root.at("after"), count);
  return spec;
}

}  // namespace plangate
