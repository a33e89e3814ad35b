// SPDX-License-Identifier: Apache-2.0
#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "engine/import/hf.h"
#include "engine/import/open.h"
#include "engine/text/generate.h"
#include "engine/text/tokenizer.h"
#include "fixtures/testing.h"

namespace plangate {
namespace {

std::vector<int> draws(const Sampling& sampling) {
  const std::vector<float> logits{std::log(0.1F), std::log(0.6F), NAN, std::log(0.3F), -INFINITY};
  std::vector<int> counts(logits.size());
  for (std::size_t position = 0; position < 10'000; ++position)
    ++counts[sample(logits, sampling, position)];
  return counts;
}

// A count's standard deviation is at most 50.
TEST(Sampling, FollowsTheSoftmax) {
  const std::vector<int> counts = draws({.temperature = 1});
  EXPECT_NEAR(counts[0], 1000, 200);
  EXPECT_NEAR(counts[1], 6000, 200);
  EXPECT_EQ(counts[2] + counts[4], 0);
  EXPECT_NEAR(draws({.temperature = 0.5})[1], 10'000 * 0.36 / 0.46, 200);
}

TEST(Sampling, CutsOffTheTail) {
  EXPECT_EQ(draws({.temperature = 1, .top_k = 1})[1], 10'000);
  EXPECT_EQ(draws({.temperature = 1, .top_p = 0.8})[0], 0);
  EXPECT_NEAR(draws({.temperature = 1, .top_p = 0.8})[3], 3333, 200);
}

TEST(Sampling, DependsOnTheSeedAlone) {
  EXPECT_EQ(draws({.temperature = 1, .seed = 5}), draws({.temperature = 1, .seed = 5}));
  EXPECT_NE(draws({.temperature = 1, .seed = 5}), draws({.temperature = 1, .seed = 6}));
}

TEST(Tokenizer, ReadsASentencePieceStyleJson) {
  const TempFolder folder;
  write_file(folder.path() / "config.json", "{}");
  write_file(folder.path() / "tokenizer.json", R"({
    "added_tokens": [{"id": 0, "content": "<s>", "special": true}, {"id": 7, "content": "<m>", "lstrip": true}],
    "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": false},
    "model": {"type": "BPE", "vocab": {"<s>": 0, "<0x21>": 1, "▁": 2, "a": 3, "b": 4, "ab": 5, "▁ab": 6}, "merges": ["a b", "▁ ab"]}})");
  const Tokenizer tokenizer(
      tokenizer_spec_from(to_json(open_tokenizer(folder.path()).value()), "spec"));
  EXPECT_EQ(tokenizer.encode("ab b!<s>ab  <m>"), (std::vector<Token>{6, 2, 4, 1, 0, 5, 7}));
  EXPECT_EQ(tokenizer.decode(6) + tokenizer.decode(1) + tokenizer.decode(0) + tokenizer.decode(99),
            " ab!");
}

TEST(Tokenizer, MergesAcrossAByteThatHasNoToken) {
  EXPECT_EQ(Tokenizer({.pieces = {"a", "b", "ab"}, .merges = {{0, 1}}}).encode("a\4b"),
            std::vector<Token>{2});
}

// The model was trained on this project's LICENSE, and the ids are the sentencepiece library's.
TEST(Tokenizer, ReadsASentencePieceModel) {
  const Tokenizer tokenizer(read_hf_tokenizer(testing::fixture_path("sentencepiece")).value());
  EXPECT_EQ(join(tokenizer.encode("  the License, 2004 é🌊\n"), " "),
            "1 350 350 268 323 368 350 401 398 398 410 350 198 172 243 162 143 141 13");
}

TEST(Tokenizer, RefusesASentencePieceModelThatIsCutShort) {
  const TempFolder folder;
  const std::string whole = read_file(testing::fixture_path("sentencepiece/tokenizer.model"));
  write_file(folder.path() / "tokenizer.model", whole.substr(0, whole.size() - 1));
  EXPECT_REFUSED(static_cast<void>(read_hf_tokenizer(folder.path())), "tokenizer-invalid");
}

TEST(TokenizerGolden, RealVocabulariesGiveTheirIds) {
  SKIP_WITHOUT_GOLDENS();
  for (const std::string name : {"gpt-2", "llama-spm"}) {
    const std::string path = testing::golden_path("tokenizers/ggml-vocab-" + name + ".gguf");
    const Tokenizer tokenizer(tokenizer_spec_from(
        Json::parse(to_json(open_tokenizer(path).value()).dump_compact(), name), name));
    const std::string texts = read_file(path + ".inp");
    const std::string_view separator = "\n__ggml_vocab_test__\n";
    std::istringstream lines(read_file(path + ".out"));
    std::size_t cases = 0;
    std::size_t start = 0;
    for (std::string line; std::getline(lines, line); ++cases) {
      const std::string text = texts.substr(start, texts.find(separator, start) - start);
      start += text.size() + separator.size();
      EXPECT_EQ(join(tokenizer.encode(text, {false, false}), " "), strip_left(line))
          << name << ": " << text;
    }
    EXPECT_EQ(cases, 46U);
  }
}

}  // namespace
}  // namespace plangate
