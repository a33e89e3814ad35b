// SPDX-License-Identifier: Apache-2.0
#include "engine/runtime/engine.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "engine/import/open.h"
#include "engine/text/generate.h"
#include "engine/text/perplexity.h"
#include "fixtures/models.h"
#include "fixtures/prompts.h"
#include "fixtures/testing.h"
#include "oracle/exact/oracle.h"
#include "targets/cpu/cpu_target.h"

namespace plangate {
namespace {

using testing::Packed;

TEST(Engine, EqualsTheOracleWithEveryOptionAndOddShapes) {
  const ModelConfig config{.family = "llama",
                           .vocabulary = 261,
                           .hidden = 50,
                           .ffn = 131,
                           .context = 64,
                           .norm_epsilon = 1e-5F,
                           .ffn_bias = true,
                           .layers = {Mixer::kGdn, Mixer::kAttn},
                           .attention = {.heads = 3,
                                         .kv_heads = 1,
                                         .head_dim = 10,
                                         .rotary_dims = 6,
                                         .rope_gain = 1.1F,
                                         .qkv_bias = true,
                                         .out_bias = true,
                                         .qk_norm = true,
                                         .output_gate = true},
                           .gdn = {.key_heads = 2,
                                   .value_heads = 6,
                                   .key_dim = 5,
                                   .value_dim = 7,
                                   .conv_taps = 3,
                                   .tiled_output = true}};
  const std::vector<Token> tokens = fixtures::random_tokens(21, config.vocabulary, 0);
  for (const WeightChoice weights : {WeightChoice::kI4, WeightChoice::kI8, WeightChoice::kFloat}) {
    Packed packed(fixtures::make_model(config, false, 1), {weights});
    EXPECT_TRUE(std::ranges::equal(
        packed.logits(tokens),
        oracle::open(packed.pack, packed.pool)->feed(tokens, Want::kAllLogits).logits))
        << name_of(weights);
  }
}

TEST(Engine, EqualsTheOracleWithDenseLayersAmongExpertsAndWithAPartialRotation) {
  ModelConfig sparse = fixtures::make_model("tiny-dense").config;
  sparse.moe = {.experts = 5, .active = 2, .width = 19, .dense_layers = {0}};
  ModelConfig rotated = fixtures::make_model("tiny-dense").config;
  rotated.hadamard = {
      .block = 4,
      .folded = {"model.layers.0.self_attn.k_proj.weight", "model.layers.1.mlp.down_proj.weight"}};
  const std::vector<Token> tokens = fixtures::random_tokens(21, sparse.vocabulary, 0);
  for (const ModelConfig& config : {sparse, rotated}) {
    for (const WeightChoice weights : {WeightChoice::kI4, WeightChoice::kFloat}) {
      Packed packed(fixtures::make_model(config, false, 1), {weights});
      EXPECT_TRUE(std::ranges::equal(
          packed.logits(tokens),
          oracle::open(packed.pack, packed.pool)->feed(tokens, Want::kAllLogits).logits));
    }
  }
}

TEST(Engine, EqualsTheOracleInEveryStyle) {
  ModelConfig config = fixtures::make_model("tiny-dense").config;
  config.context = 40;
  config.attention.query_gain = 1.5F;
  config.attention.query_gain_by_layer = true;
  config.ffn_bias = true;
  const std::vector<Token> tokens = fixtures::random_tokens(21, config.vocabulary, 0);
  for (const Nonlinearity activation : all_of_enum<Nonlinearity>()) {
    const auto bits = static_cast<unsigned>(activation) + 3;
    config.style = {(bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0, bits % 3 != 0, activation};
    config.learned_positions = config.style.layer_norm;
    config.attention.rotary_dims = config.learned_positions ? 0 : 12;
    Packed packed(fixtures::make_model(config, false, 1), {WeightChoice::kI8});
    EXPECT_EQ(packed.pack.plan.model, config);
    EXPECT_TRUE(std::ranges::equal(
        packed.logits(tokens),
        oracle::open(packed.pack, packed.pool)->feed(tokens, Want::kAllLogits).logits))
        << name_of(activation);
  }
}

TEST(Engine, ATokensExpertsShareOneSubmissionEachWay) {
  Packed packed(fixtures::make_model("tiny-moe"));
  packed.pack.plan = in_single_steps(packed.pack.plan);
  const auto target = cpu::open_target(best_isa(), packed.pool);
  Engine engine(packed.pack, *target, packed.pool, 1);
  engine.feed(std::vector<Token>{1}, Want::kNothing);
  const Ledger ledger = engine.take_ledger();
  // Two layers, of three chosen experts and a shared one. A mixer takes three submissions.
  EXPECT_EQ(
      ledger.entries.at({Component::kDecode, Role::kExpertIn, OpKind::kGemv, Executor::kTarget})
          .launches,
      2U * 4);
  EXPECT_EQ(ledger.submissions, 2U * (3 + 2));
  EXPECT_FALSE(is_quantised(packed.pack.plan.tensor("model.layers.0.mlp.gate.weight").format.kind));
}

TEST(Engine, RefusedInputChangesNothing) {
  Packed packed(fixtures::make_model("tiny"));
  const auto target = cpu::open_target(best_isa(), packed.pool);
  Engine engine(packed.pack, *target, packed.pool, 3);
  engine.feed(std::vector<Token>{1, 2}, Want::kNothing);
  EXPECT_REFUSED(engine.feed(std::vector<Token>{3, 4}, Want::kNothing),
                 "context-exceeded: 4 positions are needed, and the context holds 3");
  EXPECT_REFUSED(engine.truncate(1), "state-not-truncatable");
  const std::vector<float> expected = packed.logits(std::vector<Token>{1, 2, 3});
  EXPECT_TRUE(std::ranges::equal(engine.feed(std::vector<Token>{3}, Want::kLastLogits).logits,
                                 std::span(expected).last(509)));
}

// A pack of each format version, with the logits that it gave when that version was new.
TEST(StoredPack, StillOpensAndGivesItsLogits) {
  for (const std::string name : {"v1-t2", "v1-i4", "v1-i8", "v1-float", "v2-window"}) {
    const Pack pack = load_pack(testing::fixture_path("packs/" + name));
    ThreadPool pool(1);
    pack.container->verify(pool);
    const auto target = cpu::open_target(best_isa(), pool);
    Engine engine(pack, *target, pool, 8);
    const std::vector<Token> tokens = load_tokenizer(pack.folder).value().encode("a b");
    EXPECT_EQ(text_of(bytes_of(engine.feed(tokens, Want::kAllLogits).logits)),
              read_file(testing::fixture_path("packs/" + name + ".logits")))
        << name;
  }
}

struct Closeness {
  double worst = 0;
  double mean_divergence = 0;
};

Closeness run_golden(const Path& folder, const Source& source, WeightChoice weights) {
  Packed packed(source, {weights});
  if (weights == WeightChoice::kFloat) packed.pack.plan.policy.kv = KvType::kF32;
  const Json json = read_json(folder / "expected.json");
  const JsonOrigin origin{"expected.json", Reason::kFileCorrupt, ""};
  const SafetensorsFile stored(folder / "expected.safetensors");
  const Tokenizer tokenizer = load_tokenizer(packed.folder.path()).value();
  const auto ids = [](const Field& field) { return join(field.sizes()); };
  const auto cases = Field(json, origin).find("tokenizer_cases");
  for (const Field& each : cases ? cases->items() : std::vector<Field>())
    EXPECT_EQ(join(tokenizer.encode(each.at("text").string())), ids(each.at("ids")));

  Closeness closeness;
  std::size_t rows = 0;
  for (const Field& prompt : Field(json, origin).at("prompts").items()) {
    const std::vector<Token> tokens = tokenizer.encode(prompt.at("text").string());
    EXPECT_EQ(join(tokens), ids(prompt.at("ids")));
    const std::vector<float> logits = packed.logits(tokens);
    const SafeTensor& tensor = *stored.find(prompt.at("name").string() + ".logits");
    const std::vector<float> expected =
        float_tensor(tensor.shape, Kind::kF32, tensor.bytes, nullptr).all_floats();
    const std::span<const float> actual = std::span(logits).last(expected.size());
    for (std::size_t i = 0; i < expected.size(); ++i)
      closeness.worst = std::max<double>(std::abs(expected[i] - actual[i]), closeness.worst);
    for (std::size_t at = 0; at < expected.size(); at += 512, ++rows)
      closeness.mean_divergence +=
          kl_divergence(std::span(expected).subspan(at, 512), actual.subspan(at, 512));
    if (weights != WeightChoice::kFloat) continue;
    const auto target = cpu::open_target(best_isa(), packed.pool);
    Engine engine(packed.pack, *target, packed.pool, 256);
    EXPECT_EQ(join(generate(engine, tokens, {.max_tokens = prompt.at("greedy").items().size()})),
              ids(prompt.at("greedy")));
  }
  closeness.mean_divergence /= static_cast<double>(rows);
  return closeness;
}

TEST(ModelsGolden, MixturesOfExpertsAreCloseToTransformers) {
  SKIP_WITHOUT_GOLDENS();
  for (const std::string name : {"qwen3_moe", "qwen3_5_moe"}) {
    const Path folder = testing::golden_path("models/" + name);
    EXPECT_LE(run_golden(folder, open_source(folder), WeightChoice::kFloat).worst, 2e-4) << name;
    EXPECT_LE(run_golden(folder, open_source(folder), WeightChoice::kI8).mean_divergence, 2e-2)
        << name;
  }
}

TEST(ModelsGolden, EverySourceIsCloseToTransformers) {
  SKIP_WITHOUT_GOLDENS();
  for (const std::string name :
       {"llama/", "llama/model-f16.gguf", "qwen2/", "qwen3/", "qwen3/model-f16.gguf", "qwen3_5/",
        "qwen3_5_ternary/", "qwen3_5_ternary/model-f16.gguf", "qwen3_5_tq2_0/model-tq2_0.gguf",
        "stories260k/model-f32.gguf"}) {
    SCOPED_TRACE(name);
    const Path path = testing::golden_path("models/" + name);
    const Source source = open_source(path);
    const Closeness unrounded = run_golden(path.parent_path(), source, WeightChoice::kFloat);
    EXPECT_LE(unrounded.worst, 2e-4);
    EXPECT_LE(unrounded.mean_divergence, 1e-8);
    EXPECT_LE(run_golden(path.parent_path(), source, WeightChoice::kI8).mean_divergence, 5e-3);
    EXPECT_LE(run_golden(path.parent_path(), source, WeightChoice::kI4).mean_divergence, 0.25);
    if (name.starts_with("qwen3_5_t")) {
      EXPECT_LE(run_golden(path.parent_path(), source, WeightChoice::kT2).mean_divergence, 5e-3);
    }
  }
}

}  // namespace
}  // namespace plangate
