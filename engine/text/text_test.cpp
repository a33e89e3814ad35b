// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <cstddef>
#include <cstdlib>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "engine/import/hf.h"
#include "engine/import/open.h"
#include "engine/text/generate.h"
#include "engine/text/splitter.h"
#include "engine/text/tokenizer.h"
#include "engine/text/unicode.h"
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
  EXPECT_EQ(draws({.temperature = 1, .min_p = 0.4}), draws({.temperature = 1, .top_p = 0.8}));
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
    "model": {"type": "BPE", "vocab": {"<s>": 0, "<0x21>": 1, "▁": 2, "a": 3, "b": 4, "ab": 5, "▁ab": 6}, "merges": ["a b", "▁ ab"], "byte_fallback": true}})");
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

Tokenizer as_packed(const TokenizerSpec& spec) {
  return Tokenizer(tokenizer_spec_from(Json::parse(to_json(spec).dump_compact(), "spec"), "spec"));
}

// From `scripts/compare_tokenizers.py --count 40 --goldens`, so the ids are transformers'.
TEST(Tokenizer, DrawnFoldersGiveTheIdsOfTransformers) {
  const JsonOrigin origin{"drawn.jsonl", Reason::kFileCorrupt, ""};
  std::istringstream lines(read_file(testing::fixture_path("tokenizers/drawn.jsonl")));
  std::size_t folders = 0;
  for (std::string line; std::getline(lines, line); ++folders) {
    const Json json = Json::parse(line, origin.file);
    const Field drawn(json, origin);
    const TempFolder folder;
    for (const auto& [name, bytes] : drawn.at("files").members())
      write_file(folder.path() / name, from_printable(bytes.string()));
    const Tokenizer tokenizer = as_packed(read_hf_tokenizer(folder.path()).value());
    for (const Field& trial : drawn.at("trials").items()) {
      EXPECT_EQ(join(tokenizer.encode(trial.at("text").string(), {!trial.at("plain").boolean()})),
                join(trial.at("ids").sizes()))
          << "seed " << drawn.at("seed").size();
    }
  }
  EXPECT_GE(folders, 30U);
}

TEST(TokenizerSpec, IsWrittenInTheOldestVersionThatHoldsIt) {
  TokenizerSpec spec{.pieces = {"a", "<s>", "<t>"},
                     .added = {{.id = 1, .special = true, .mergeable = true}, {.id = 2}},
                     .overlaps = Overlaps::kLeftmostOfAll};
  EXPECT_EQ(to_json(spec)["version"], Json(1));
  spec.pieces[2] = "s>";
  EXPECT_EQ(to_json(spec)["version"], Json(2));
}

TEST(TokenizerSpec, TheStoredSampleOfVersion2GivesItsIds) {
  const Path folder = testing::fixture_path("packs/v2-tokenizer");
  const Json stored = read_json(folder / kTokenizerFile);
  EXPECT_EQ(to_json(tokenizer_spec_from(stored, "the sample")), stored);
  EXPECT_EQ(join(load_tokenizer(folder).value().encode("ab <m>.b 港口<m> <w> a<w>"), " "),
            "6 7 4 2 0 2 8 2 2 3 0");
}

TEST(Tokenizer, TakesOverlappingTokensAsEachPeerDoes) {
  const auto ids = [](Overlaps overlaps, bool find_special) {
    return join(as_packed({.pieces = {"a", "b", "c", "d", "ab", "bcd"},
                           .added = {{.id = 4, .special = true}, {.id = 5}},
                           .overlaps = overlaps})
                    .encode("abcd", {find_special}));
  };
  EXPECT_EQ(ids(Overlaps::kLeftmost, true), "4, 2, 3");
  EXPECT_EQ(ids(Overlaps::kLeftmost, false), "0, 5");
  EXPECT_EQ(ids(Overlaps::kLeftmostOfAll, false), "0, 1, 2, 3");
  EXPECT_EQ(ids(Overlaps::kLongestAnywhere, true), "0, 5");
}

TEST(Splitter, HasOnigurumasDialectAndUnicode16) {
  const auto words = [](const std::string& pattern, std::string_view text) {
    std::vector<std::string_view> found;
    Splitter({pattern}).split(text, found);
    return join(found, "|");
  };
  EXPECT_EQ(words(R"(\h+)", "x1f y"), "x|1f| y");
  EXPECT_EQ(words(R"(\d{1,3}+)", "12345"), "12345");
  EXPECT_EQ(words(R"((?=b))", "abab"), "a|ba|b");
  EXPECT_EQ(words(R"(\p{L}+)", "1a\U000105C0!"), "1|a\U000105C0|!");
  EXPECT_REFUSED(words("(", ""), "tokenizer-invalid");
}

void expect_llama_cpps_ids(const std::string& path) {
  TokenizerSpec spec = open_tokenizer(path).value();
  spec.nfc = false;  // llama.cpp leaves out this step of Qwen's tokenizers.
  const Tokenizer tokenizer = as_packed(spec);
  const std::string texts = read_file(path + ".inp");
  const std::string_view separator = "\n__ggml_vocab_test__\n";
  std::istringstream lines(read_file(path + ".out"));
  std::size_t cases = 0;
  std::size_t start = 0;
  for (std::string line; std::getline(lines, line); ++cases) {
    const std::string text = texts.substr(start, texts.find(separator, start) - start);
    start += text.size() + separator.size();
    EXPECT_EQ(join(tokenizer.encode(text, {false, false}), " "), strip_left(line))
        << path << ": " << text;
  }
  EXPECT_GE(cases, 46U);
}

TEST(TokenizerGolden, RealVocabulariesGiveTheirIds) {
  SKIP_WITHOUT_GOLDENS();
  for (const std::string name : {"gpt-2", "llama-spm"})
    expect_llama_cpps_ids(testing::golden_path("tokenizers/ggml-vocab-" + name + ".gguf"));
}

TEST(TokenizerGolden, LlamaCppsOtherVocabulariesGiveTheirIds) {
  const char* models = std::getenv("LLAMA_CPP_MODELS");
  if (models == nullptr) GTEST_SKIP() << "LLAMA_CPP_MODELS does not name llama.cpp's models folder";
  for (const std::string_view name : {"deepseek-coder", "deepseek-llm", "falcon", "llama-bpe",
                                      "mpt", "phi-3", "qwen2", "qwen35", "refact", "starcoder"})
    expect_llama_cpps_ids(fmt::format("{}/ggml-vocab-{}.gguf", models, name));
}

}  // namespace
}  // namespace plangate
