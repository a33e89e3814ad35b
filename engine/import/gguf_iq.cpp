// SPDX-License-Identifier: Apache-2.0
// A block is 32 runs of eight weights, and four runs are a group. A run is one entry of a codebook,
// or two in IQ3. Every product here is exact in a float, so their order does not matter.
#include "engine/import/gguf_iq.h"

#include <array>
#include <bit>
#include <cstddef>

#include "engine/base/numbers.h"
#include "engine/import/gguf_iq_codebooks.h"

namespace plangate::iq {
namespace {

constexpr int kRuns = 32;

// Bits are counted from the lowest of the first byte. A field lies within two bytes.
unsigned field(const std::uint8_t* bytes, int from, int count) {
  const unsigned window = bytes[from / 8] + 256U * bytes[(from + count - 1) / 8];
  return (window >> (from % 8)) & ((1U << count) - 1);
}

float block_scale(const std::uint8_t* block) { return from_f16(load<std::uint16_t>(block)); }

// A small scale stands for an odd multiple of the block's.
float odd(unsigned scale) { return static_cast<float>(2 * scale + 1); }

// The eighth sign makes the number of negative weights even.
unsigned with_parity(unsigned seven) { return seven + 128 * (std::popcount(seven) % 2); }

template <std::size_t Places>
void put_signed(const std::array<std::int8_t, Places>& entry, float step, unsigned signs,
                float* out) {
  for (std::size_t i = 0; i < Places; ++i)
    out[i] = step * static_cast<float>((signs >> i) % 2 != 0 ? -entry[i] : entry[i]);
}

// IQ1 has no signs, and moves a whole run up or down by an eighth.
void put_moved(unsigned index, float step, unsigned down, float* out) {
  const float move = down != 0 ? -0.125F : 0.125F;
  for (std::size_t i = 0; i < 8; ++i) out[i] = step * (static_cast<float>(kIq1[index][i]) + move);
}

}  // namespace

// After the scale come the indices' low bytes. Then each group has 16 bits: three more for each
// index, three of scale, and the direction of the move.
void iq1_s(const std::uint8_t* block, float* out) {
  const float d = block_scale(block);
  for (int run = 0; run < kRuns; ++run, out += 8) {
    const std::uint8_t* group = &block[34 + 2 * (run / 4)];
    put_moved(block[2 + run] + 256 * field(group, 3 * (run % 4), 3), d * odd(field(group, 12, 3)),
              field(group, 15, 1), out);
  }
}

// The indices' low bytes come first, and then a nibble for each run: three more bits, and the
// direction. Each quarter then has 16 bits: four scales of three, and a nibble of the block's
// scale.
void iq1_m(const std::uint8_t* block, float* out) {
  unsigned half = 0;
  for (int quarter = 0; quarter < 4; ++quarter)
    half |= field(block + 48, 16 * quarter + 12, 4) << (4 * quarter);
  const float d = from_f16(static_cast<std::uint16_t>(half));
  for (int run = 0; run < kRuns; ++run, out += 8) {
    const unsigned nibble = field(block + 32, 4 * run, 4);
    const unsigned scale = field(block + 48, 16 * (run / 8) + 3 * (run % 8 / 2), 3);
    put_moved(block[run] + 256 * (nibble % 8), d * odd(scale), nibble / 8, out);
  }
}

// After the scale, each group has four indices, seven signs for each run, and four bits of scale.
void iq2_xxs(const std::uint8_t* block, float* out) {
  const float d = block_scale(block) / 8;
  for (int run = 0; run < kRuns; ++run, out += 8) {
    const std::uint8_t* group = &block[2 + 8 * (run / 4)];
    put_signed(kIq2Xxs[group[run % 4]], d * odd(field(group + 4, 28, 4)),
               with_parity(field(group + 4, 7 * (run % 4), 7)), out);
  }
}

// After the scale, each run has nine bits of index and seven signs. Each pair of runs then has a
// nibble of scale.
void iq2_xs(const std::uint8_t* block, float* out) {
  const float d = block_scale(block) / 8;
  for (int run = 0; run < kRuns; ++run, out += 8) {
    put_signed(kIq2Xs[field(block + 2, 16 * run, 9)], d * odd(field(block + 66, 4 * (run / 2), 4)),
               with_parity(field(block + 2, 16 * run + 9, 7)), out);
  }
}

// After the scale come the indices' low bytes, the signs, two more bits for each index, and a
// nibble of scale for each pair of runs.
void iq2_s(const std::uint8_t* block, float* out) {
  const float d = block_scale(block) / 8;
  for (int run = 0; run < kRuns; ++run, out += 8) {
    put_signed(kIq2S[block[2 + run] + 256 * field(block + 66, 2 * run, 2)],
               d * odd(field(block + 74, 4 * (run / 2), 4)), block[34 + run], out);
  }
}

// After the scale come 64 indices. Each group then has its signs and its scale, as in IQ2_XXS.
void iq3_xxs(const std::uint8_t* block, float* out) {
  const float d = block_scale(block) / 4;
  for (int entry = 0; entry < 2 * kRuns; ++entry, out += 4) {
    const std::uint8_t* group = &block[66 + 4 * (entry / 8)];
    const unsigned signs = with_parity(field(group, 7 * (entry % 8 / 2), 7));
    put_signed(kIq3Xxs[block[2 + entry]], d * odd(field(group, 28, 4)), signs >> (4 * (entry % 2)),
               out);
  }
}

// After the scale come 64 indices' low bytes, one more bit for each, the signs, and a nibble of
// scale for each group.
void iq3_s(const std::uint8_t* block, float* out) {
  const float d = block_scale(block);
  for (int entry = 0; entry < 2 * kRuns; ++entry, out += 4) {
    put_signed(kIq3S[block[2 + entry] + 256 * field(block + 66, entry, 1)],
               d * odd(field(block + 106, 4 * (entry / 8), 4)), field(block + 74, 4 * entry, 4),
               out);
  }
}

}  // namespace plangate::iq
