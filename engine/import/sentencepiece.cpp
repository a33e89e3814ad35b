// SPDX-License-Identifier: Apache-2.0
// Reads SentencePiece's tokenizer.model. The field numbers are those of sentencepiece_model.proto.
#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/import/hf.h"

namespace plangate {
namespace {

enum PieceType { kUnknownPiece = 2, kControlPiece = 3, kUserPiece = 4 };

// One protobuf message: numbers and byte strings by field number, in order.
class Message {
 public:
  Message(std::string_view bytes, const Path& path) : rest_(bytes), path_(path) {
    while (!rest_.empty()) {
      const std::uint64_t tag = varint();
      switch (tag & 7) {
        case 0:
          numbers_[tag >> 3] = varint();
          break;
        case 1:
          take(8);
          break;
        case 2:
          strings_[tag >> 3].push_back(take(varint()));
          break;
        case 5:
          numbers_[tag >> 3] = load<std::uint32_t>(take(4).data());
          break;
        default:
          fail();
      }
    }
  }

  [[nodiscard]] std::uint64_t number(std::uint64_t field, std::uint64_t absent) const {
    return numbers_.contains(field) ? numbers_.at(field) : absent;
  }
  [[nodiscard]] std::vector<std::string_view> strings(std::uint64_t field) const {
    return strings_.contains(field) ? strings_.at(field) : std::vector<std::string_view>();
  }
  [[nodiscard]] std::string_view string(std::uint64_t field) const {
    return strings_.contains(field) ? strings_.at(field).back() : "";
  }
  [[noreturn]] void fail() const {
    refuse(Reason::kTokenizerInvalid,
           fmt::format("{} is not a whole SentencePiece model", path_.string()),
           "get it again, or put tokenizer.json beside it");
  }

 private:
  std::string_view take(std::size_t count) {
    if (count > rest_.size()) fail();
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }
  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<std::uint8_t>(take(1)[0]);
      value |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    fail();
  }

  std::string_view rest_;
  const Path& path_;
  std::map<std::uint64_t, std::uint64_t> numbers_;
  std::map<std::uint64_t, std::vector<std::string_view>> strings_;
};

}  // namespace

TokenizerSpec read_sentencepiece(const Path& file) {
  const MappedFile mapped(file);
  mapped.refuse_stand_ins();
  const Message model(text_of(mapped.bytes()), file);
  const Message trainer(model.string(2), file);
  const Message normalizer(model.string(3), file);
  if (model.strings(1).empty()) model.fail();
  const bool bpe = trainer.number(3, 1) == 2;
  const bool changes_text = !normalizer.string(2).empty() || normalizer.number(4, 1) != 0;
  if (!bpe || changes_text) {
    refuse(Reason::kFeatureUnsupported,
           fmt::format("{} is not a BPE model that leaves text as it is, the only kind supported",
                       file.string()),
           "tokenize with another tool, and give --ids");
  }
  TokenizerSpec spec{
      .alphabet = Alphabet::kCharacters,
      .space_prefix = normalizer.number(3, 1) != 0 ? SpacePrefix::kEveryRun : SpacePrefix::kNone,
      .prefix_even_after_space = true};
  for (const std::string_view bytes : model.strings(1)) {
    const Message piece(bytes, file);
    const auto id = static_cast<Token>(spec.pieces.size());
    const std::uint64_t type = piece.number(3, 1);
    spec.pieces.emplace_back(piece.string(1));
    spec.scores.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(piece.number(2, 0))));
    if (!std::isfinite(spec.scores.back())) model.fail();
    if (type == kUnknownPiece) spec.unknown = id;
    if (type == kUnknownPiece || type == kControlPiece || type == kUserPiece)
      spec.added.push_back({id, type != kUserPiece});
  }
  if (const std::uint64_t bos = trainer.number(41, 1); bos < spec.pieces.size())
    spec.before = {static_cast<Token>(bos)};
  return spec;
}

}  // namespace plangate
