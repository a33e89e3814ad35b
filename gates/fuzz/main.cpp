// SPDX-License-Identifier: Apache-2.0
// libFuzzer's entry points, for the parser that PLANGATE_PARSER names at compile time.
#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/rng.h"
#include "gates/fuzz/parsers.h"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace {

constexpr std::array kAwkward{"0",
                              "1",
                              "2",
                              "3",
                              "-1",
                              "-2",
                              "7",
                              "33",
                              "65536",
                              "2147483647",
                              "4294967296",
                              "9007199254740993",
                              "-9223372036854775807",
                              "1e308",
                              "0.5",
                              "null",
                              "true",
                              "[]",
                              "{}",
                              "\"\""};

// The numbers and short strings that stand as values in any JSON among the bytes.
std::vector<std::string_view> values_in(std::string_view text) {
  std::vector<std::string_view> values;
  for (std::size_t at = 0; (at = text.find_first_of(":,[", at)) != std::string_view::npos;) {
    at = text.find_first_not_of(" \n", at + 1);
    if (at == std::string_view::npos) break;
    const std::size_t end =
        text[at] == '"' ? text.find('"', at + 1) + 1 : text.find_first_not_of("-.0123456789e", at);
    if (end <= at || end - at > 80 || end >= text.size()) continue;
    if (text[end] != ':') values.push_back(text.substr(at, end - at));
    at = end;
  }
  return values;
}

}  // namespace

// Changing bytes nearly always breaks JSON's syntax, and an archive's offsets. So most mutations
// change one value, and give or take blanks to keep the length.
extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t most, unsigned seed) {
  plangate::Rng rng(seed);
  const std::string_view given(reinterpret_cast<const char*>(data), size);
  const std::vector<std::string_view> values = values_in(given);
  if (values.size() < 8 || rng.one_in(3)) return LLVMFuzzerMutate(data, size, most);
  const std::string_view old = values[rng.below(values.size())];
  std::string_view value = kAwkward.at(rng.below(kAwkward.size()));
  for (int tries = rng.one_in(old.front() == '"' ? 8 : 2) ? 0 : 8; tries > 0; --tries) {
    value = values[rng.below(values.size())];
    if ((value.front() == '"') == (old.front() == '"')) break;
  }
  std::string text(given);
  std::size_t at = old.data() - given.data();
  text.replace(at, old.size(), value);
  at += value.size();
  if (text.size() < size) text.insert(at, size - text.size(), ' ');
  while (text.size() > size && (at = text.find(' ', at)) != std::string::npos) text.erase(at, 1);
  text.resize(std::min(text.size(), most));
  std::ranges::copy(text, data);
  return text.size();
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  plangate::fuzz::parse(PLANGATE_PARSER, {data, size});
  return 0;
}
