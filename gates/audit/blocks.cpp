// SPDX-License-Identifier: Apache-2.0
#include "gates/audit/blocks.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/import/gguf_blocks.h"

namespace plangate::gates::audit {
namespace {

constexpr std::array kBlocks{
    Blocks{"q4_0", 0, 8},
    Blocks{"q4_1", 0, 8, Blocks::kHalfAndOffset},
    Blocks{"q5_0", 0, 16},
    Blocks{"q5_1", 0, 16, Blocks::kHalfAndOffset},
    Blocks{"q8_0", 0, 0, Blocks::kHalf, Blocks::kNoLowest},
    Blocks{"q2_k", 80, 15, Blocks::kTwoHalves},
    Blocks{"q3_k", 108, 128},
    Blocks{"q4_k", 0, 63, Blocks::kTwoHalves},
    Blocks{"q5_k", 0, 63, Blocks::kTwoHalves},
    Blocks{"q6_k", 208, 32, Blocks::kHalf, Blocks::kAnyBits, 192, 16, 0xfe, true},
    Blocks{"tq1_0", 52, 1, Blocks::kHalf, Blocks::kBaseThree},
    Blocks{"tq2_0", 64, 1, Blocks::kHalf, Blocks::kNoThrees},
    Blocks{"q1_0", 0, 1},
    Blocks{"q2_0", 0, 1, Blocks::kHalf, Blocks::kNoThrees},
    Blocks{"iq1_s", 0, 2},
    Blocks{"iq1_m", 48, 2, Blocks::kNibbles},
    Blocks{"iq2_xxs"},
    Blocks{"iq2_xs"},
    Blocks{"iq2_s"},
    Blocks{"iq3_xxs"},
    Blocks{"iq3_s"},
    Blocks{"iq4_nl"},
    Blocks{"iq4_xs", 0, 0, Blocks::kHalf, Blocks::kAnyBits, 4, 4, 0xee},
    Blocks{"mxfp4", 0, 0, Blocks::kExponent}};

// MXFP4's codes are whole when doubled, so its byte is one above E8M0's bias.
constexpr int kExponentBias = 128;

std::uint8_t canonical_codes(Blocks::Codes codes, std::size_t at, std::uint8_t byte) {
  constexpr std::size_t kFirstOfFourTrits = 48;
  switch (codes) {
    case Blocks::kNoLowest:
      return byte == 0x80 ? 0x81 : byte;
    case Blocks::kNoThrees:
      return byte & ~(byte >> 1 & 0x55);
    case Blocks::kBaseThree:
      return ceil_div((at < kFirstOfFourTrits ? byte * 243 >> 8 : (byte * 81 >> 8) * 3) * 256, 243);
    default:
      return byte;
  }
}

}  // namespace

std::size_t Blocks::weights() const { return find_block_type(name)->weights; }
std::size_t Blocks::bytes() const { return find_block_type(name)->bytes; }

void Blocks::write(std::span<std::uint8_t> block, std::optional<std::uint8_t> fill, float scale,
                   Rng& rng) const {
  std::uint64_t bits = 0;
  for (std::size_t at = 0; at < block.size(); ++at, bits >>= 8) {
    if (at % 8 == 0) bits = rng.next();
    block[at] = canonical_codes(codes, at, fill.value_or(bits));
  }
  for (std::uint8_t& byte : block.subspan(wide_at, wide_bytes)) byte &= even_mask;
  std::uint8_t* at = &block[scale_at];
  const std::uint16_t half = to_f16(scale);
  if (scale_kind == kExponent) {
    *at = kExponentBias + (scale == 0 ? 0 : std::ilogb(scale));
  } else if (scale_kind == kNibbles) {
    for (int i = 0; i < 4; ++i) at[2 * i + 1] = (at[2 * i + 1] & 15) | (half >> (4 * i) & 15) << 4;
  } else {
    store(at, half);
    if (scale_kind != kHalf)
      store(at + 2, scale_kind == kTwoHalves ? half : to_f16(-scale * static_cast<float>(offset)));
  }
}

float Blocks::scale_of(const std::uint8_t* block) const {
  const std::uint8_t* at = block + scale_at;
  if (scale_kind == kExponent) return std::ldexp(1.0F, *at - kExponentBias);
  if (scale_kind != kNibbles) return from_f16(load<std::uint16_t>(at));
  return from_f16(at[1] >> 4 | (at[3] & 0xf0) | (at[5] & 0xf0) << 4 | (at[7] & 0xf0) << 8);
}

int Blocks::offset_of(const std::uint8_t* block) const {
  int most = 1;
  for (std::size_t i = 0; has_byte_scales && i < wide_bytes; ++i)
    most = std::max(most, std::abs(load<std::int8_t>(block + wide_at + i)));
  return offset * most;
}

void Blocks::lower_byte_scales(std::span<std::uint8_t> block) const {
  for (std::uint8_t& byte : block.subspan(wide_at, has_byte_scales ? wide_bytes : 0))
    byte = load<std::int8_t>(&byte) >> 4 | 1;
}

std::vector<float> Blocks::decode(Bytes blocks) const {
  std::vector<float> values(blocks.size() / bytes() * weights());
  block_tensor(*find_block_type(name), {1, values.size()}, blocks, nullptr).read_floats(0, values);
  return values;
}

const Blocks* find_blocks(std::string_view name) {
  const auto* found = std::ranges::find(kBlocks, name, &Blocks::name);
  return found == kBlocks.end() ? nullptr : found;
}

std::vector<std::string> block_names() {
  return collect(kBlocks, [](const Blocks& blocks) { return std::string(blocks.name); });
}

}  // namespace plangate::gates::audit
