// SPDX-License-Identifier: Apache-2.0
#include <gtest/gtest.h>

#include <numeric>
#include <utility>
#include <vector>

#include "fixtures/testing.h"
#include "targets/xdna/model/program.h"

namespace plangate::xdna {
namespace {

TEST(XdnaDescriptor, WalksItsDimensionsOutermostFirst) {
  std::vector<std::uint32_t> memory(32);
  std::iota(memory.begin(), memory.end(), 0);
  const Descriptor walk(Dma::kCore, "words", {{2, 2}, {2, 8}, {2, 1}});
  std::vector<std::uint32_t> stream(walk.words());
  walk.gather(bytes_of(memory), 4, reinterpret_cast<std::uint8_t*>(stream.data()));
  EXPECT_EQ(stream, (std::vector<std::uint32_t>{1, 2, 9, 10, 3, 4, 11, 12}));
}

TEST(XdnaDescriptor, RefusesWhatItsFieldsCannotHold) {
  const auto strided = [](Dma engine, std::size_t stride) {
    return testing::refusal_of([&] { Descriptor(engine, "words", {{2, stride}, {4, 1}}); });
  };
  for (const auto& [engine, bits] :
       {std::pair{Dma::kCore, 13}, {Dma::kMemoryTile, 17}, {Dma::kShim, 20}}) {
    EXPECT_EQ(strided(engine, std::size_t{1} << bits), "accepted");
    EXPECT_TRUE(strided(engine, (std::size_t{1} << bits) + 1).starts_with("target-limit"));
  }
}

TEST(XdnaProgram, TakesFewerRowsAtOnceInASmallerMemoryUntilNoneFit) {
  const Shape prefill{{Kind::kT2, 128}, 128, 5120, 160};
  Device device("");
  const Program roomy(prefill, device);
  EXPECT_LE(roomy.l1.bytes, 65536U);
  device.l1_bytes = roomy.l1.bytes - 1;
  const Program tight(prefill, device);
  EXPECT_LT(tight.block_rows, roomy.block_rows);
  EXPECT_GT(tight.dram_bytes(), roomy.dram_bytes());
  device.l1_bytes = 8192;
  EXPECT_REFUSED(Program(prefill, device), "target-limit");
}

TEST(XdnaProgram, RefusesRowsThatTheMultiplyCannotTake) {
  EXPECT_REFUSED(Program({{Kind::kT2, 128}, 3, 256, 1}, Device("")), "target-limit");
}

}  // namespace
}  // namespace plangate::xdna
