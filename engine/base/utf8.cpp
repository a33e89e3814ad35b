// SPDX-License-Identifier: Apache-2.0
#include "engine/base/utf8.h"

#include <utility>

namespace plangate {
namespace {

constexpr std::string_view kReplacement = "\xef\xbf\xbd";

struct Sequence {
  enum { kWhole, kUnfinished, kIllFormed } state;
  std::size_t length;
};

// Table 3-7 of the Unicode standard.
Sequence first_sequence(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {Sequence::kWhole, 1};
  if (lead < 0xc2 || lead > 0xf4) return {Sequence::kIllFormed, 1};
  const std::size_t length = utf8_length(text[0]);
  unsigned low = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  unsigned high = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  for (std::size_t i = 1; i < length; ++i) {
    if (i == text.size()) return {Sequence::kUnfinished, i};
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte < low || byte > high) return {Sequence::kIllFormed, i};
    low = 0x80;
    high = 0xbf;
  }
  return {Sequence::kWhole, length};
}

}  // namespace

std::size_t valid_utf8_prefix(std::string_view text) {
  std::size_t at = 0;
  while (at < text.size()) {
    const Sequence sequence = first_sequence(text.substr(at));
    if (sequence.state != Sequence::kWhole) break;
    at += sequence.length;
  }
  return at;
}

std::string repair_utf8(std::string_view text) {
  Utf8Stream stream;
  const std::string whole = stream.push(text);
  return whole + stream.finish();
}

std::string printable(std::string_view text) {
  const std::string valid = repair_utf8(text);
  std::string out;
  for (std::size_t at = 0; at < valid.size(); at += utf8_length(valid[at])) {
    const std::string_view one = std::string_view(valid).substr(at, utf8_length(valid[at]));
    const bool control =
        (one < " " && one != "\t" && one != "\n") || (one >= "\x7f" && one < "\xc2\xa0");
    out += control || one == "\xef\xbf\xbe" || one == "\xef\xbf\xbf" ? kReplacement : one;
  }
  return out;
}

std::string Utf8Stream::push(std::string_view bytes) {
  pending_ += bytes;
  std::string out;
  std::string_view rest = pending_;
  while (!rest.empty()) {
    const Sequence sequence = first_sequence(rest);
    if (sequence.state == Sequence::kUnfinished) break;
    out += sequence.state == Sequence::kWhole ? rest.substr(0, sequence.length) : kReplacement;
    rest.remove_prefix(sequence.length);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return out;
}

std::string Utf8Stream::finish() {
  return std::string(std::exchange(pending_, {}).empty() ? "" : kReplacement);
}

}  // namespace plangate
