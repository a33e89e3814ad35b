// SPDX-License-Identifier: Apache-2.0
#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "engine/base/hash.h"
#include "engine/base/rng.h"
#include "engine/import/gguf_blocks.h"

namespace plangate {
namespace {

// The hashes are of the floats that the Python package gguf 0.19.0 gives for the same bytes. These
// blocks use every entry of every codebook.
TEST(IqBlocks, SeededBlocksDecodeToGgmlsBits) {
  struct Case {
    std::uint32_t id;
    std::string_view name;
    std::string_view hash;
  };
  constexpr Case kCases[]{
      {19, "iq1_s", "16651f9fba68e761"},   {29, "iq1_m", "db349c5d4e0b67cd"},
      {16, "iq2_xxs", "cd05713403221a9f"}, {17, "iq2_xs", "7ca4bd766d796530"},
      {22, "iq2_s", "e59831ab9d110ec4"},   {18, "iq3_xxs", "9213ae0ed3e20d9b"},
      {21, "iq3_s", "6b193a42bb308381"},
  };
  constexpr std::size_t kBlocks = 1024;
  for (const auto& [id, name, hash] : kCases) {
    const BlockType* type = find_block_type(id);
    ASSERT_NE(type, nullptr) << name;
    EXPECT_EQ(type->name, name);
    Rng rng(id);
    std::vector<std::uint8_t> bytes(kBlocks * type->bytes);
    for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(rng.next());
    // A scale is finite without the top bit of its exponent.
    for (std::size_t at = name == "iq1_m" ? 55 : 1; at < bytes.size(); at += type->bytes)
      bytes[at] &= 0xbf;
    const SourceTensor tensor = block_tensor(*type, {kBlocks / 2, 512}, bytes, nullptr);
    EXPECT_EQ(to_hex(hash_bytes(bytes_of(tensor.all_floats()))), hash) << name;
  }
}

}  // namespace
}  // namespace plangate
