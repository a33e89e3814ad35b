// SPDX-License-Identifier: Apache-2.0
#include "engine/program/program.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "fixtures/models.h"

namespace plangate {
namespace {

Program lowered(std::string_view fixture, bool has_every_op, const Policy& policy = {}) {
  return lower(fixtures::plan_without_packing(fixtures::make_model(fixture), {}, policy),
               Phase::kGeneration, {[=](OpKind /*op*/) { return has_every_op; }});
}

TEST(Program, ATokenTakesFiveSubmissionsALayerOrFourWithoutSteps) {
  EXPECT_EQ(lowered("qwen3-1.7b", true).submissions(), 28U * 5 + 1);
  EXPECT_EQ(lowered("qwen3-1.7b", false).submissions(), 28U * 4 + 1);
}

TEST(Program, TheCachesRotationAndTheDraftHeadsInputAreInstructions) {
  const Program program =
      lowered("tiny-mtp", true, {.kv = KvType::kInt8, .drafter = {DraftSource::kMtp}});
  const auto count = [&](Role role, OpKind op) {
    return std::ranges::count_if(program.of(Routine::kDraft), [&](const Instruction& each) {
      return each.role == role && each.op == op;
    });
  };
  EXPECT_EQ(count(Role::kAttn, OpKind::kHadamard), 4);
  EXPECT_EQ(count(Role::kDraftIn, OpKind::kGather), 1);
  EXPECT_TRUE(lowered("tiny-mtp", true).of(Routine::kDraft).empty());
}

TEST(Program, BuffersThatAreAliveTogetherLieApartAndTheRestShare) {
  for (const char* fixture : {"tiny", "tiny-moe", "tiny-rotated", "qwen35-27b"}) {
    const Program program = lowered(fixture, true, {.kv = KvType::kInt8});
    for (const BufferSpec& a : program.buffers) {
      ASSERT_LE(a.row_bytes * std::max<std::size_t>(a.groups_of_a_row, 1), program.areas[a.area]);
      const auto clashes = [&](const BufferSpec& b) {
        return &a != &b && a.area == b.area && a.first_use <= b.last_use &&
               b.first_use <= a.last_use;
      };
      ASSERT_TRUE(std::ranges::none_of(program.buffers, clashes)) << fixture;
    }
    EXPECT_LT(program.areas.size(), 24U) << fixture;
  }
}

TEST(Program, NoLaunchOfASubmissionReadsAnothersOutput) {
  const Program program = lowered("tiny-moe", true);
  for (const Segment& segment : program.segments(Routine::kLayers)) {
    std::set<std::size_t> written;
    for (const Instruction& each : program.of(segment)) {
      if (!each.is_single_step()) continue;
      for (const Operand& input : each.inputs) EXPECT_FALSE(written.contains(input.buffer));
      for (const Operand& output : each.outputs) written.insert(output.buffer);
    }
  }
}

}  // namespace
}  // namespace plangate
