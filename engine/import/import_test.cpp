// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/container/safetensors.h"
#include "engine/export/gguf_writer.h"
#include "engine/import/open.h"
#include "engine/import/tensor_encoder.h"
#include "fixtures/models.h"
#include "fixtures/source_files.h"
#include "fixtures/testing.h"

namespace plangate {
namespace {

using testing::Packed;

constexpr std::array<Token, 5> kTokens{3, 299, 17, 256, 4};

class Arrival : public ::testing::Test {
 protected:
  void expect_the_clean_model(const Path& path) {
    EXPECT_EQ(Packed(open_source(path)).logits(kTokens), Packed(source).logits(kTokens));
  }

  const Source source = fixtures::make_model("tiny-dense");
  fixtures::Checkpoint checkpoint{source};
  const TempFolder scratch;
  const Path folder = scratch.path() / "a 'modèle' [1]";
};

TEST_F(Arrival, GgufIsKnownByItsBytes) {
  fixtures::write_gguf(source, scratch.path() / "MODEL.BIN");
  expect_the_clean_model(scratch.path() / "MODEL.BIN");
  expect_the_clean_model(scratch.path());
}

TEST_F(Arrival, TheIndexSaysWhereEachTensorIs) {
  checkpoint.write(folder);
  std::filesystem::rename(folder / "model.safetensors", folder / "consolidated.safetensors");
  Json map = Json::object();
  for (const auto& [name, tensor] : checkpoint.tensors) {
    const std::string shard = fmt::format("part-{}.safetensors", map.members().size() % 2);
    map[name] = shard;
  }
  for (const std::size_t shard : {0, 1})
    checkpoint.write_tensors(folder / fmt::format("part-{}.safetensors", shard), shard, 2);
  write_file(folder / "model.safetensors.index.json", Json::object({{"weight_map", map}}).dump());
  expect_the_clean_model(folder / "");
}

TEST_F(Arrival, DataMayStartOnAnOddByte) {
  checkpoint.write(folder);
  std::string bytes = read_file(folder / "model.safetensors");
  const auto length = load<std::uint64_t>(bytes.data());
  store<std::uint64_t>(bytes.insert(8 + length, " ").data(), length + 1);
  write_file(folder / "model.safetensors", bytes);
  expect_the_clean_model(folder);
}

TEST_F(Arrival, AStoredTiedHeadMustEqualTheEmbedding) {
  checkpoint.tensors["lm_head.weight"] = checkpoint.tensors["model.embed_tokens.weight"];
  checkpoint.write(folder);
  expect_the_clean_model(folder);
  checkpoint.tensors["lm_head.weight"].values.back() += 1;
  checkpoint.write(folder);
  EXPECT_REFUSED(static_cast<void>(open_source(folder)), "source-ambiguous");
}

TEST_F(Arrival, AFileCutAnywhereIsRefused) {
  checkpoint.write(folder);
  fixtures::write_gguf(source, scratch.path() / "model.gguf");
  for (const Path& file : {folder / "model.safetensors", scratch.path() / "model.gguf"}) {
    for (std::size_t size = std::filesystem::file_size(file) - 64; size > 4; size = size * 3 / 4) {
      std::filesystem::resize_file(file, size);
      EXPECT_REFUSED(static_cast<void>(open_source(file)), "file-truncated") << size;
    }
  }
}

TEST_F(Arrival, AChangedSourceIsPackedAgainEvenWithItsOldTime) {
  ThreadPool pool(1);
  const auto checksum = [&] {
    return load_pack(cached_pack(source_at(folder, "m"), {}, scratch.path() / "cache", pool))
        .container->at("model.norm.weight")
        .checksum;
  };
  checkpoint.write(folder);
  const std::string before = checksum();
  const auto time = std::filesystem::last_write_time(folder / "model.safetensors");
  std::fstream(folder / "model.safetensors").seekp(-4, std::ios::end).write("\0\0\0\0", 4);
  std::filesystem::last_write_time(folder / "model.safetensors", time);
  EXPECT_NE(checksum(), before);
  EXPECT_EQ(list_folder(scratch.path() / "cache").size(), 1U);
}

// The expected values are transformers'.
TEST_F(Arrival, YarnGivesItsFrequenciesAndGain) {
  checkpoint.config["rope_scaling"] = Json::object({{"type", "yarn"},
                                                    {"factor", 4},
                                                    {"rope_theta", 100},
                                                    {"original_max_position_embeddings", 128}});
  checkpoint.write(folder);
  const Source yarn = open_source(folder);
  const std::vector<float> frequencies = yarn.tensors.at(std::string(kRopeName)).all_floats();
  const std::vector<double> expected{1,           0.37712911,  0.13465215,
                                     0.043750003, 0.011603971, 0.0053860876};
  for (std::size_t i = 0; i < expected.size(); ++i)
    EXPECT_NEAR(frequencies.at(i) / expected[i], 1, 1e-6) << i;
  EXPECT_FLOAT_EQ(yarn.config.attention.rope_gain, 1.1386294F);
}

TEST_F(Arrival, TheOldRopeKeyWinsOverTheNew) {
  checkpoint.config["rope_parameters"] = Json::object({{"rope_type", "default"}});
  checkpoint.config["rope_scaling"] = Json::object({{"type", "spiral"}});
  checkpoint.write(folder);
  EXPECT_REFUSED(static_cast<void>(open_source(folder)), "feature-unsupported");
}

TEST_F(Arrival, ASettingThatIsNoNumberDoesNotPassForItsDefault) {
  checkpoint.config["rope_theta"] = Json();
  checkpoint.write(folder);
  const std::string rest = read_file(folder / "config.json").substr(1);
  const auto open_with = [&](std::string_view rope) {
    write_file(folder / "config.json",
               fmt::format(R"({{"rope_parameters": {{{}}}, {})", rope, rest));
    return open_source(folder);
  };
  EXPECT_EQ(open_with(R"("rope_theta": 77, "unused": Infinity)").rope.value().theta, 77);
  for (const char* rope :
       {R"("rope_theta": null)", R"("rope_theta": NaN)",
        R"("rope_theta": 77, "partial_rotary_factor": null)",
        R"("rope_theta": 77, "type": "yarn", "factor": 2, "beta_fast": Infinity)"})
    EXPECT_REFUSED(open_with(rope), "config-invalid") << rope;
}

TEST_F(Arrival, OverlappingGgufTensorsAreRefused) {
  const Path file = scratch.path() / "model.gguf";
  fixtures::write_gguf(source, file);
  std::string bytes = read_file(file);
  const std::string_view name = "blk.0.attn_q.weight";
  store<std::uint64_t>(&bytes[bytes.find(name) + name.size() + 4 + 16 + 4], 0);  // Its offset.
  write_file(file, bytes);
  EXPECT_REFUSED(static_cast<void>(open_source(file)), "file-corrupt");
}

TEST(Gguf, ASplitFileIsReadThroughItsFirstPart) {
  const TempFolder folder;
  const auto part_path = [&](std::size_t part) {
    return folder.path() / fmt::format("m-0000{}-of-00003.gguf", part + 1);
  };
  for (std::size_t part = 0; part < 3; ++part) {
    GgufWriter writer;
    writer.add_size("split.no", part);
    writer.add_size("split.count", 3);
    writer.add_tensor(
        std::to_string(part), std::array{std::size_t{1}}, 0, 4,
        [part](OutputFile& out) { out.append(bytes_of(std::array{static_cast<float>(part)})); });
    writer.write(part_path(part));
  }
  EXPECT_EQ(open_tensors(part_path(0)).tensors.at(2).second.all_floats(), std::vector{2.0F});
  EXPECT_REFUSED(static_cast<void>(open_tensors(part_path(1))), "shard-missing");
  std::filesystem::remove(part_path(2));
  EXPECT_REFUSED(static_cast<void>(open_tensors(part_path(0))), "shard-missing: part 3 of 3");
}

TEST(Packer, TernaryWeightsGiveTheSameLogitsInEveryQuantisedKind) {
  const Source source = fixtures::make_model("tiny");
  const std::vector<float> expected = Packed(source, {WeightChoice::kT2}).logits(kTokens);
  for (const Recipe& recipe : {Recipe{WeightChoice::kI4, 32}, Recipe{WeightChoice::kI8}}) {
    Packed packed(source, recipe);
    EXPECT_TRUE(packed.pack.container->lossless());
    EXPECT_EQ(packed.logits(kTokens), expected);
  }
  EXPECT_EQ(
      Packed(open_source(Packed(source, {WeightChoice::kFloat}).folder.path())).logits(kTokens),
      expected);
}

TEST(Packer, AWholeRowGroupRepeatsOneScale) {
  const Packed packed(fixtures::make_model("tiny-dense"), {WeightChoice::kI8, kWholeRow});
  CodeRow row;
  get_codes(packed.pack.container->at("model.layers.0.mlp.down_proj.weight").view(), 5, row);
  EXPECT_EQ(row.scales, std::vector(2, row.scales.front()));
}

// Packs one tensor, and gives its kind if it decodes to the source's floats.
std::string stored_as(const SourceTensor& tensor, WeightChoice weights) {
  const TempFolder folder;
  ThreadPool pool(1);
  const TensorSpec spec{"w", tensor.shape, Use::kProjection};
  ContainerWriter writer(folder.path() / "w", std::array{spec.name});
  const EncodedTensor encoded =
      TensorEncoder(writer, pool, "golden")
          .encode(spec, tensor, attempts_for(spec, tensor, {weights}), {});
  writer.commit("");
  const bool equal =
      open_tensors(folder.path() / "w").tensors.front().second.all_floats() == tensor.all_floats();
  EXPECT_EQ(encoded.fidelity.exact, equal);
  return equal ? std::string(name_of(encoded.info.format.kind)) : "rounded";
}

TEST(BlocksGolden, EveryTypeDecodesBitForBitAndKeepsItsKind) {
  SKIP_WITHOUT_GOLDENS();
  const SafetensorsFile expected(testing::golden_path("blocks/blocks.expected.safetensors"));
  std::map<std::string, std::set<std::string>> by_kind;
  for (const std::string file : {"blocks", "q2_0_g128_legacy", "i2_s", "other_types"}) {
    for (const auto& entry :
         open_tensors(testing::golden_path("blocks/" + file + ".gguf")).tensors) {
      const SourceTensor& tensor = entry.second;
      if (!tensor.read_floats) continue;
      EXPECT_TRUE(
          std::ranges::equal(bytes_of(tensor.all_floats()), expected.find(entry.first)->bytes))
          << entry.first;
      if (tensor.float_kind) continue;
      const std::string kind = stored_as(tensor, WeightChoice::kAuto);
      by_kind[kind].insert(entry.first);
      if (kind != "t2") {
        EXPECT_REFUSED(stored_as(tensor, WeightChoice::kT2), "not-ternary") << entry.first;
      }
    }
  }
  by_kind["t2"].erase("i2_s");  // Exact only if its one scale happens to be a 16-bit float.
  by_kind["rounded"].erase("i2_s");
  EXPECT_EQ(join(by_kind["t2"], " "), "legacy.a legacy.b pq2_0 ptq1_0 q1_0 q2_0 tq1_0 tq2_0");
  EXPECT_EQ(join(by_kind["i4"], " "), "pq2_0.code3 q2_0.code3 q2_0.scale64 q4_0 tq2_0.code3");
  EXPECT_EQ(join(by_kind["i4_offset"], " "), "q4_1");
  EXPECT_EQ(join(by_kind["i8"], " "), "iq4_nl mxfp4 q5_0 q8_0");
  EXPECT_EQ(join(by_kind["rounded"], " "),
            "iq1_m iq1_s iq2_s iq2_xs iq2_xxs iq3_s iq3_xxs iq4_xs q2_k q3_k q4_k q5_1 q5_k q6_k");
}

}  // namespace
}  // namespace plangate
