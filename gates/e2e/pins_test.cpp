// SPDX-License-Identifier: Apache-2.0
// What the released engine computed and counted. fixtures/pins/README.md has the rules.
#include <fmt/core.h>
#include <gtest/gtest.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/hash.h"
#include "engine/runtime/engine.h"
#include "engine/target/forwarding.h"
#include "fixtures/models.h"
#include "fixtures/testing.h"
#include "targets/cpu/cpu_target.h"

namespace plangate::pins {
namespace {

constexpr std::size_t kContext = 192;
constexpr std::array<std::int32_t, 5> kTree{-1, 0, 1, 0, 3};
constexpr std::array<std::size_t, 3> kPath{0, 3, 4};

void expect_pinned(const std::string& name, const std::string& text) {
  EXPECT_EQ(read_file(testing::fixture_path("pins/expected/" + name + ".txt")), text);
}

std::vector<Token> tokens(std::size_t count) {
  std::vector<Token> ids(count);
  for (std::size_t i = 0; i < count; ++i) ids[i] = (count + 37 * i) % 251;
  return ids;
}

std::string hash_of(std::span<const float> values) { return to_hex(hash_bytes(bytes_of(values))); }

std::string logits_of(Engine& engine, const std::string& label, bool has_draft_head) {
  std::string text;
  const auto add = [&](std::string_view step, std::span<const float> logits) {
    text += fmt::format("{}, {}: logits {}", label, step, hash_of(logits));
    std::map<std::string_view, Hasher> arrays;
    for (const StateArray& array : engine.state()) arrays[array.name].add(array.bytes);
    for (const auto& [name, hasher] : arrays)
      text += fmt::format(", {} {}", name, to_hex(hasher.finish()));
    text += '\n';
  };
  const auto copy = [](std::span<const float> rows) {
    return std::vector(rows.begin(), rows.end());
  };
  add("prefill", copy(engine.feed(tokens(150), Want::kAllLogits).logits));
  if (has_draft_head) add("draft", copy(engine.draft(engine.take_hidden(), tokens(150), 0).logits));
  std::vector<float> decoded;
  for (const Token token : tokens(8)) {
    const std::span<const float> row = engine.feed({&token, 1}, Want::kLastLogits).logits;
    decoded.insert(decoded.end(), row.begin(), row.end());
  }
  add("decode", decoded);
  const std::vector<float> looked = copy(engine.look(tokens(kTree.size()), kTree, true).logits);
  engine.commit(kPath);
  add("look and commit", looked);
  return text;
}

TEST(Pins, LogitsAndStateAreAsReleased) {
  const std::vector<std::pair<std::string_view, Recipe>> packs{
      {"tiny", {}},
      {"tiny-dense", {WeightChoice::kI4}},
      {"tiny-dense", {WeightChoice::kI4, 128}},
      {"tiny-dense", {WeightChoice::kI8}},
      {"tiny-dense", {WeightChoice::kI8, kWholeRow}},
      {"tiny-dense", {WeightChoice::kFloat}},
      {"tiny-moe", {}},
      {"tiny-moe", {WeightChoice::kFloat}},
      {"tiny-rotated", {}},
      {"tiny-mtp", {}}};
  std::string text;
  for (const auto& [model, recipe] : packs) {
    testing::Packed packed(fixtures::make_model(model), recipe);
    const bool has_draft_head = model == "tiny-mtp";
    Policy& policy = packed.pack.plan.policy;
    if (has_draft_head) policy.drafter.head = DraftSource::kMtp;
    for (const KvType kv : {KvType::kF16, KvType::kF32, KvType::kInt8}) {
      policy.kv = kv;
      const auto target = cpu::open_target(best_isa(), packed.pool);
      Engine engine(packed.pack, *target, packed.pool, kContext);
      text += logits_of(engine, fmt::format("{} {} {}", model, recipe.name(), name_of(kv)),
                        has_draft_head);
    }
  }
  expect_pinned("logits", text);
}

// The CPU target, which claims no op beyond `ops`.
class Narrowed final : public SingleSteps {
 public:
  Narrowed(ThreadPool& pool, std::uint32_t ops)
      : SingleSteps(cpu::open_target(best_isa(), pool)), caps_(inner().caps()) {
    caps_.ops &= ops;
  }
  [[nodiscard]] const pg_caps& caps() const override { return caps_; }

 private:
  pg_caps caps_;
};

std::string ledgers_of(Engine& engine, const std::string& label) {
  std::string text;
  const auto add = [&](const std::string& step) {
    const Ledger ledger = engine.take_ledger();
    text += fmt::format("{}, {}: {} submissions\n", label, step, ledger.submissions);
    // By name, so that the order of an enumeration is free.
    std::map<std::string, LedgerCounts> entries;
    for (const auto& [key, counts] : ledger.entries)
      entries[fmt::format("{} {} {} {}", name_of(key.component), name_of(key.role), name_of(key.op),
                          name_of(key.executor))] = counts;
    for (const auto& [name, counts] : entries)
      text += fmt::format("  {}: {} launches, {} rows, {} computed, {} bytes\n", name,
                          counts.launches, counts.rows, counts.kernel_rows, counts.weight_bytes);
  };
  for (const std::size_t rows : {1, 4, 17, 130, 150}) {
    engine.reset();
    engine.feed(tokens(rows), Want::kLastLogits);
    add(fmt::format("{} rows", rows));
  }
  engine.look(tokens(kTree.size()), kTree, false);
  add("look");
  engine.commit(kPath);
  add("commit");
  return text;
}

TEST(Pins, TheLedgerOfAbi1IsAsReleased) {
  constexpr std::uint32_t kEveryOp =
      PG_BIT(PG_GEMV) | PG_BIT(PG_LM_HEAD) | PG_BIT(PG_ATTN_STEP) | PG_BIT(PG_GDN_STEP);
  for (const std::string model : {"tiny", "tiny-dense", "tiny-moe"}) {
    testing::Packed packed(fixtures::make_model(model));
    std::string text;
    for (const std::uint32_t ops : {kEveryOp, PG_BIT(PG_GEMV)}) {
      Narrowed target(packed.pool, ops);
      Engine engine(packed.pack, target, packed.pool, kContext);
      text += ledgers_of(engine, ops == kEveryOp ? "every op" : "gemv only");
    }
    expect_pinned("ledger-" + model, text);
  }
}

}  // namespace
}  // namespace plangate::pins
