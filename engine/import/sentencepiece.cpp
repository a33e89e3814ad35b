// SPDX-License-Identifier: Apache-2.0
// Reads SentencePiece's tokenizer.model. The field numbers are those of sentencepiece_model.proto.
#include <fmt/core.h>
#include <protozero/pbf_reader.hpp>

#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "engine/base/utf8.h"
#include "engine/import/vocabulary.h"

namespace plangate {
namespace {

enum PieceType { kUnknownPiece = 2, kControlPiece = 3, kUserPiece = 4 };

using WireType = protozero::pbf_wire_type;

// A reader at each value of a message's field. Of a field that is not a list, the last counts.
std::vector<protozero::pbf_reader> values_of(protozero::pbf_reader message, std::uint32_t field,
                                             WireType type) {
  std::vector<protozero::pbf_reader> values;
  for (; message.next(field, type); message.skip()) values.push_back(message);
  return values;
}

std::uint64_t number_of(const protozero::pbf_reader& message, std::uint32_t field,
                        std::uint64_t absent) {
  auto values = values_of(message, field, WireType::varint);
  return values.empty() ? absent : values.back().get_uint64();
}

protozero::data_view view_of(const protozero::pbf_reader& message, std::uint32_t field) {
  auto values = values_of(message, field, WireType::length_delimited);
  return values.empty() ? "" : values.back().get_view();
}

[[noreturn]] void refuse_sentencepiece(const Path& file) {
  refuse(Reason::kTokenizerInvalid,
         fmt::format("{} is not a whole SentencePiece model", file.string()),
         "get it again, or put tokenizer.json beside it");
}

}  // namespace

SentencePieceModel read_sentencepiece(const Path& file) try {
  const MappedFile mapped(file);
  mapped.refuse_stand_ins();
  const std::string_view bytes = text_of(mapped.bytes());
  const protozero::pbf_reader model(bytes.data(), bytes.size());
  const protozero::pbf_reader trainer(view_of(model, 2));
  const protozero::pbf_reader normalizer(view_of(model, 3));
  auto pieces = values_of(model, 1, WireType::length_delimited);
  if (pieces.empty()) refuse_sentencepiece(file);
  const bool bpe = number_of(trainer, 3, 1) == 2;
  const bool changes_text = !view_of(normalizer, 2).empty() || number_of(normalizer, 5, 1) == 0 ||
                            number_of(trainer, 24, 0) != 0;
  if (!bpe || changes_text) {
    refuse(Reason::kFeatureUnsupported,
           fmt::format("{} is not a BPE model that leaves text as it is, the only kind supported",
                       file.string()),
           "tokenize with another tool, and give --ids");
  }
  TokenizerSpec spec{.alphabet = Alphabet::kCharacters,
                     .space_prefix = number_of(normalizer, 3, 1) != 0 ? SpacePrefix::kEveryRun
                                                                      : SpacePrefix::kNone,
                     .prefix_even_after_space = true};
  for (protozero::pbf_reader& value : pieces) {
    const protozero::pbf_reader piece = value.get_message();
    const auto id = static_cast<Token>(spec.pieces.size());
    const std::uint64_t type = number_of(piece, 3, 1);
    auto scores = values_of(piece, 2, WireType::fixed32);
    spec.pieces.push_back(view_of(piece, 1).to_string());
    spec.scores.push_back(scores.empty() ? 0 : scores.back().get_float());
    if (!std::isfinite(spec.scores.back()) ||
        valid_utf8_prefix(spec.pieces.back()) != spec.pieces.back().size())
      refuse_sentencepiece(file);
    if (type == kUnknownPiece) spec.unknown = id;
    if (type == kUnknownPiece || type == kControlPiece || type == kUserPiece)
      spec.added.push_back({id, type != kUserPiece});
  }
  if (const std::uint64_t bos = number_of(trainer, 41, 1); bos < spec.pieces.size())
    spec.before = {static_cast<Token>(bos)};
  const std::uint64_t eos = number_of(trainer, 42, 2);
  const bool has_eos = eos < spec.pieces.size();
  return {.spec = std::move(spec),
          .trims_spaces = number_of(normalizer, 4, 1) != 0,
          .byte_fallback = number_of(trainer, 35, 0) != 0,
          .eos = has_eos ? std::optional<Token>(eos) : std::nullopt};
} catch (const protozero::exception&) {
  refuse_sentencepiece(file);
}

}  // namespace plangate
