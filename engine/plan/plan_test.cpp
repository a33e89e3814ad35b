// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "engine/base/rng.h"
#include "fixtures/models.h"
#include "fixtures/testing.h"

namespace plangate {
namespace {

Plan plan_of(const Source& source, const Policy& policy = {}) {
  return fixtures::plan_without_packing(source, {}, policy);
}

TEST(Plan, FourModelsGiveTheirCheckedInPlans) {
  for (const char* name : {"tiny", "qwen3-1.7b", "qwen35-27b", "zr1-1.5b"}) {
    const Path path = testing::fixture_path(fmt::format("plans/{}.json", name));
    EXPECT_EQ(first_difference(read_json(path),
                               to_json(in_single_steps(plan_of(fixtures::make_model(name))))),
              std::nullopt)
        << name;
    EXPECT_EQ(to_json(plan_from(read_json(path), name)).dump(), read_file(path)) << name;
  }
}

TEST(Plan, FixturesHaveThePublishedParameterCounts) {
  for (const auto& [name, published] : {std::pair{"qwen3-1.7b", 1'720'028'160ULL},
                                        {"qwen35-27b", 26'895'998'464ULL},
                                        {"zr1-1.5b", 1'777'088'000ULL}}) {
    std::size_t count = 0;
    for (const TensorInfo& info : plan_of(fixtures::make_model(name)).tensors)
      count += info.name == kRopeName ? 0 : info.layout().rows * info.layout().cols;
    EXPECT_EQ(count, published) << name;
  }
}

RC_GTEST_PROP(Plan, SurvivesARoundTrip, (std::uint32_t seed)) {
  Rng rng(seed);
  ModelConfig config = fixtures::make_model("tiny").config;
  config.hidden = 1 + rng.below(900);
  config.tied_head = rng.one_in(2);
  config.attention.qkv_bias = rng.one_in(2);
  config.norm_epsilon = rng.uniform(0, 1e-4F);
  for (std::size_t more = rng.below(3); more > 0; --more)
    config.layers.push_back(rng.pick({Mixer::kAttn, Mixer::kGdn}));
  if (rng.one_in(2)) config.window = {1 + rng.below(5000), {3}, true, rng.uniform(1, 2)};
  if (rng.one_in(2)) config.attention.query_gain = rng.uniform(0.5F, 2);
  config.style.activation = rng.pick({Nonlinearity::kSilu, Nonlinearity::kReluSquared});
  const Policy policy{rng.pick({KvType::kF16, KvType::kF32}), 1 + rng.below(16),
                      1 + rng.below(1024)};
  const Plan plan = plan_of(fixtures::make_model(config, rng.one_in(2), 0), policy);
  RC_ASSERT(plan_from(Json::parse(to_json(plan).dump(), "plan"), "plan") == plan);
}

TEST(Plan, EachEditIsHonouredOrRefused) {
  const Json good = to_json(plan_of(fixtures::make_model("tiny")));
  const auto after = [&](const std::function<void(Json&)>& edit) {
    Json json = good;
    edit(json);
    return testing::refusal_of([&] { static_cast<void>(plan_from(json, "p")); });
  };
  const auto launches = [](Json& json) -> Json::Array& {
    return json["layers"].items()[3]["launches"].items();
  };
  EXPECT_EQ(after([](Json& json) { json["ops"].items().back()["executor"] = "host"; }), "accepted");
  EXPECT_EQ(after([](Json& json) { json["kv"]["dtpye"] = "f32"; }),
            "plan-invalid: p: kv.dtpye is not expected");
  EXPECT_EQ(after([](Json& json) { json["ops"].items().front()["executor"] = "target"; }),
            "accepted");
  EXPECT_EQ(after([](Json& json) {
              json = to_json(in_single_steps(plan_from(json, "p")));
              json["ops"].items().front()["executor"] = "target";
            }),
            "plan-invalid: p: embed in embed can only run on the host, in version 1");
  EXPECT_EQ(after([](Json& json) { json["layer_block"] = 0; }),
            "plan-invalid: p: layer_block is 0, and must be from 1 to 4");
  EXPECT_EQ(after([&](Json& json) { launches(json).pop_back(); }),
            "plan-invalid: p: no launch of layer 3 has model.layers.3.mlp.down_proj.weight");
  EXPECT_EQ(after([&](Json& json) {
              Json apart = launches(json).front();
              apart["tensors"] = Json::Array{launches(json).front()["tensors"].items().back()};
              launches(json).front()["tensors"].items().pop_back();
              launches(json).push_back(apart);
            }),
            "accepted");
}

}  // namespace
}  // namespace plangate
