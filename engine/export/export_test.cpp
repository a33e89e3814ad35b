// SPDX-License-Identifier: Apache-2.0
#include <gtest/gtest.h>

#include <array>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/export/gguf_export.h"
#include "engine/import/open.h"
#include "engine/text/tokenizer.h"
#include "fixtures/models.h"
#include "fixtures/testing.h"

namespace plangate {
namespace {

using testing::Packed;

constexpr std::array<Token, 5> kExportTokens{3, 299, 17, 256, 4};

// Packs, exports and packs again. Gives the number of tensors of each GGUF type.
std::map<std::string, std::size_t> round_trip(const Source& source, WeightChoice weights,
                                              std::optional<TernaryType> ternary = {}) {
  Packed first(source, {weights});
  const TempFolder folder;
  auto types =
      export_gguf(open_source(first.folder.path()), ternary, folder.path() / "m", first.pool);
  const Source read_back = open_source(folder.path() / "m");
  Packed second(read_back, {weights == WeightChoice::kFloat ? weights : WeightChoice::kAuto});
  EXPECT_TRUE(second.pack.container->lossless());
  EXPECT_EQ(second.logits(kExportTokens), first.logits(kExportTokens));
  return types;
}

TEST(Export, ATernaryHybridComesBackWithItsLogitsFromEachType) {
  ModelConfig config = fixtures::make_model("tiny").config;
  config.ffn = 384;
  config.gdn.key_dim = config.gdn.value_dim = 128;
  const Source source = fixtures::make_model(config, true, 0);
  // Its groups of 128 are too short for tq2_0, and llama.cpp does not read pq2_0.
  EXPECT_EQ(round_trip(source, WeightChoice::kT2).at("q4_0"), 27U);
  for (const TernaryType type :
       {TernaryType::kPq2, TernaryType::kPtq1, TernaryType::kQ2, TernaryType::kQ2Wide})
    EXPECT_EQ(round_trip(source, WeightChoice::kT2, type).at(std::string(name_of(type))), 27U);
  for (const TernaryType type : {TernaryType::kTq1, TernaryType::kQ1})
    EXPECT_REFUSED(round_trip(source, WeightChoice::kT2, type), "export-inexact");
}

TEST(Export, ExpertsAndRotationsComeBack) {
  round_trip(fixtures::make_model("tiny-moe"), WeightChoice::kFloat);
  round_trip(fixtures::make_model("tiny-rotated"), WeightChoice::kFloat);
}

TEST(Export, RefusesLayersThatLlamaCppLacks) {
  const auto refuses = [](std::string_view fixture, void (*change)(ModelConfig&)) {
    ModelConfig config = fixtures::make_model(fixture).config;
    change(config);
    const TempFolder folder;
    ThreadPool pool(1);
    EXPECT_REFUSED(
        export_gguf(fixtures::make_model(config, false, 0), {}, folder.path() / "m", pool),
        "feature-unsupported");
  };
  refuses("tiny", [](ModelConfig& config) { config.gdn.value_dim *= 2; });
  refuses("tiny", [](ModelConfig& config) { config.attention.qkv_bias = true; });
  refuses("tiny-dense", [](ModelConfig& config) { config.attention.rotary_dims /= 2; });
  refuses("tiny-dense", [](ModelConfig& config) { config.ffn_bias = true; });
}

// Qwen's architectures do not read rope_freqs.weight.
TEST(Export, FindsTheRopesBaseFromItsFrequencies) {
  const TempFolder folder;
  ThreadPool pool(1);
  export_gguf(fixtures::make_model(fixtures::make_model("tiny-dense").config, false, 0, 1e6), {},
              folder.path() / "m", pool);
  EXPECT_EQ(open_source(folder.path() / "m").rope.value_or(RopeSettings{}).theta, 1e6);
}

// The goldens' bytes are llama.cpp's.
TEST(ExportGolden, BlocksAreWrittenAsTheyWereRead) {
  SKIP_WITHOUT_GOLDENS();
  const Path path = testing::golden_path("blocks/blocks.gguf");
  const std::string file = read_file(path);
  const TensorFiles files = open_tensors(path);
  const TensorPicker picker(files);
  for (const std::string name : {"q4_0", "q4_1", "q8_0", "tq1_0", "tq2_0", "q1_0", "q2_0", "pq2_0",
                                 "ptq1_0", "f16", "bf16"}) {
    const SourceTensor& tensor = *picker.peek(name);
    std::vector<std::uint8_t> bytes(tensor.bytes);
    const std::size_t row_bytes = tensor.bytes / tensor.rows();
    for (std::size_t row = 0; row < tensor.rows(); ++row)
      ASSERT_TRUE(encode_row(*find_block_type(name), tensor, row,
                             std::span(bytes).subspan(row * row_bytes, row_bytes)));
    EXPECT_NE(file.find(text_of(bytes_of(bytes))), std::string::npos) << name;
  }
}

TEST(ExportGolden, ModelsComeBackWithTheirTokenizers) {
  SKIP_WITHOUT_GOLDENS();
  for (const std::string name : {"llama/model-f16.gguf", "qwen2", "qwen3_moe", "qwen3_5_moe",
                                 "qwen3_5_ternary", "stories260k/model-f32.gguf"}) {
    SCOPED_TRACE(name);
    const Source source = open_source(testing::golden_path("models/" + name));
    round_trip(source, WeightChoice::kFloat);
    const TempFolder folder;
    ThreadPool pool(1);
    export_gguf(source, {}, folder.path() / "m", pool);
    constexpr std::string_view kText = "Once upon a time, 1234 cafés 🌊\n\n";
    EXPECT_EQ(Tokenizer(open_tokenizer(folder.path() / "m").value()).encode(kText),
              Tokenizer(source.tokenizer().value()).encode(kText));
  }
  EXPECT_EQ(round_trip(open_source(testing::golden_path("models/qwen3_5_tq2_0")), WeightChoice::kT2)
                .count("tq2_0"),
            1U);
  EXPECT_EQ(
      round_trip(open_source(testing::golden_path("models/qwen3")), WeightChoice::kI4).at("q4_0"),
      15U);
  EXPECT_EQ(
      round_trip(open_source(testing::golden_path("models/qwen3")), WeightChoice::kI8).at("q8_0"),
      15U);
}

}  // namespace
}  // namespace plangate
