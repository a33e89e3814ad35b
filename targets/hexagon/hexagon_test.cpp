// SPDX-License-Identifier: Apache-2.0
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <span>
#include <vector>

#include "engine/runtime/engine.h"
#include "engine/target/forwarding.h"
#include "fixtures/models.h"
#include "fixtures/testing.h"
#include "targets/hexagon/hexagon_target.h"

namespace plangate::hexagon {
namespace {

// Loads every tensor from the same place in a copy of the container that starts with a hole. An
// offset that wrapped at 32 bits would read zeros.
class FarAway final : public ForwardingTarget {
 public:
  using ForwardingTarget::ForwardingTarget;

  void load_block(const pg_block& block, std::span<pg_handle> handles) override {
    std::vector<pg_tensor> tensors(block.tensors, block.tensors + block.tensor_count);
    for (pg_tensor& tensor : tensors) {
      std::copy_n(block.base + tensor.offset, tensor.bytes, pages_.data() + kHole + tensor.offset);
      tensor.offset += kHole;
      moved += tensor.bytes;
    }
    inner().load_block({pages_.data(), file_.get(), block.tensor_count, tensors.data()}, handles);
  }

  std::size_t moved = 0;

 private:
  static constexpr std::size_t kHole = std::size_t{5} << 30;
  static constexpr std::size_t kBytes = kHole + (std::size_t{1} << 30);

  static Descriptor sparse_file() {
    Descriptor file(memfd_create("container", MFD_CLOEXEC));
    EXPECT_EQ(ftruncate(file.get(), kBytes), 0);
    return file;
  }

  Descriptor file_ = sparse_file();
  Pages pages_{file_, kBytes, true};
};

TEST(Hexagon, LayersOfTheLargestModelAreExactFromBeyondFourGiB) {
  if (!is_folder(beside_this_program("../kernels/hexagon")))
    GTEST_SKIP() << "this build has no Hexagon kernels";
  ModelConfig config = fixtures::plan_without_packing(fixtures::make_model("qwen35-27b")).model;
  config.layers = {Mixer::kGdn, Mixer::kAttn};
  config.vocabulary = 512;
  testing::Packed packed(fixtures::make_model(config, true, 1));
  const std::vector<Token> tokens{7, 300, 41};
  const std::vector<float> expected = packed.logits(tokens);

  FarAway target(Kernels({}).open({packed.pool, &packed.pack.plan}, true));
  ASSERT_TRUE(target.serves(OpKind::kGdnStep) && target.serves(OpKind::kAttnStep));
  Engine engine(packed.pack, target, packed.pool, tokens.size());
  std::vector<float> found;
  for (const std::span<const Token> part :
       {std::span(tokens).first(2), std::span(tokens).last(1)}) {
    const std::span<const float> rows = engine.feed(part, Want::kAllLogits).logits;
    found.insert(found.end(), rows.begin(), rows.end());
  }
  EXPECT_GT(target.moved, 200'000'000U);
  EXPECT_TRUE(std::ranges::equal(bytes_of(found), bytes_of(expected)));
}

}  // namespace
}  // namespace plangate::hexagon
