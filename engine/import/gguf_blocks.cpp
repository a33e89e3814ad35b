// SPDX-License-Identifier: Apache-2.0
#include "engine/import/gguf_blocks.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <string>

#include "engine/import/gguf_iq.h"

namespace plangate {
namespace {

using Block = const std::uint8_t* __restrict;
using Codes = std::int8_t* __restrict;

constexpr int bits(int byte, int from, int count) { return (byte >> from) & ((1 << count) - 1); }
float half_at(const std::uint8_t* at) { return from_f16(load<std::uint16_t>(at)); }

// `Count` bytes whose fields, lowest first, are runs of Count codes.
template <int Count, int Bits, int Bias>
void planes(Block bytes, Codes out) {
  for (int field = 0; field < 8 / Bits; ++field) {
    for (int i = 0; i < Count; ++i)
      out[field * Count + i] = static_cast<std::int8_t>(bits(bytes[i], field * Bits, Bits) - Bias);
  }
}

// `Count` bytes whose base-3 digits, most significant first, are runs of Count codes.
template <int Count, int Digits>
void trit_planes(Block bytes, Codes out) {
  for (int digit = 0, power = 1; digit < Digits; ++digit, power *= 3) {
    for (int i = 0; i < Count; ++i)
      out[digit * Count + i] =
          static_cast<std::int8_t>((static_cast<std::uint8_t>(bytes[i] * power) * 3 >> 8) - 1);
  }
}

void q4_0(Block block, Codes out) { planes<16, 4, 8>(block + 2, out); }
void q4_1(Block block, Codes out) { planes<16, 4, 0>(block + 4, out); }
void q8_0(Block block, Codes out) { std::memcpy(out, block + 2, 32); }

void tq2_0(Block block, Codes out) {
  planes<32, 2, 1>(block, out);
  planes<32, 2, 1>(block + 32, out + 128);
}

void tq1_0(Block block, Codes out) {
  trit_planes<32, 5>(block, out);
  trit_planes<16, 5>(block + 32, out + 160);
  trit_planes<4, 4>(block + 48, out + 240);
}

void ptq1_0(Block block, Codes out) {
  trit_planes<16, 5>(block, out);
  trit_planes<8, 5>(block + 16, out + 80);
  trit_planes<2, 4>(block + 24, out + 120);
}

template <int Weights>
void q2_0(Block block, Codes out) {
  for (std::size_t byte = 0; byte < Weights / 4; ++byte)
    planes<1, 2, 1>(block + 2 + byte, out + 4 * byte);
}

void q1_0(Block block, Codes out) {
  for (int e = 0; e < 128; ++e)
    out[e] = static_cast<std::int8_t>(2 * bits(block[2 + e / 8], e % 8, 1) - 1);
}

void i2_s(Block block, Codes out) {
  for (int e = 0; e < 128; ++e)
    out[e] = static_cast<std::int8_t>(bits(block[e % 32], 6 - 2 * (e / 32), 2) - 1);
}

// Four bytes of fifth bits, then sixteen of nibbles.
int five_bits(const std::uint8_t* at, int e) {
  return bits(at[4 + e % 16], 4 * (e / 16), 4) + 16 * bits(at[e / 8], e % 8, 1);
}

void q5_0(Block block, Codes out) {
  for (int e = 0; e < 32; ++e) out[e] = static_cast<std::int8_t>(five_bits(block + 2, e) - 16);
}

void q5_1(const std::uint8_t* block, float* out) {
  for (int e = 0; e < 32; ++e)
    out[e] = half_at(block) * static_cast<float>(five_bits(block + 4, e)) + half_at(block + 2);
}

void iq4_levels(Block nibbles, Codes out) {
  constexpr std::array<std::int8_t, 16> kLevels{-127, -104, -83, -65, -49, -35, -22, -10,
                                                1,    13,   25,  38,  53,  69,  89,  113};
  for (int e = 0; e < 32; ++e) out[e] = kLevels[bits(nibbles[e % 16], 4 * (e / 16), 4)];
}

void iq4_nl(Block block, Codes out) { iq4_levels(block + 2, out); }

// Twice each E2M1 value, so that they are whole. The top bit is the sign.
void mxfp4(Block block, Codes out) {
  constexpr std::array<int, 8> kDoubled{0, 1, 2, 3, 4, 6, 8, 12};
  for (int e = 0; e < 32; ++e) {
    const int code = bits(block[1 + e % 16], 4 * (e / 16), 4);
    out[e] = static_cast<std::int8_t>(code < 8 ? kDoubled[code] : -kDoubled[code - 8]);
  }
}

// Half of an E8M0 scale, as a bf16. A block of zeros gets 0, or its tiny scale would count as lost.
std::uint16_t halved_exponent_scale(int exponent, std::span<const std::int8_t> codes) {
  constexpr std::uint16_t kNan = 0x7fc0;
  if (exponent == 255) return kNan;
  if (std::ranges::all_of(codes, [](std::int8_t code) { return code == 0; })) return 0;
  return static_cast<std::uint16_t>(exponent < 2 ? 0x20 << exponent : (exponent - 1) << 7);
}

void iq4_xs(const std::uint8_t* block, float* out) {
  for (int group = 0; group < 8; ++group) {
    const int scale = bits(block[4 + group / 2], 4 * (group % 2), 4) +
                      16 * bits(load<std::uint16_t>(block + 2), 2 * group, 2) - 32;
    std::array<std::int8_t, 32> levels{};
    iq4_levels(&block[8 + 16 * group], levels.data());
    for (int e = 0; e < 32; ++e)
      out[32 * group + e] =
          half_at(block) * static_cast<float>(scale) * static_cast<float>(levels[e]);
  }
}

// Two bits of element e, from the 64 bytes that Q2_K, Q3_K and Q6_K lay out alike.
int crumb(const std::uint8_t* at, int e) {
  return bits(at[32 * (e / 128) + e % 32], 2 * (e % 128 / 32), 2);
}

void q2_k(const std::uint8_t* block, float* out) {
  const float d = half_at(block + 80);
  const float dmin = half_at(block + 82);
  for (int e = 0; e < 256; ++e) {
    const int packed = block[e / 16];
    out[e] = d * static_cast<float>(packed & 15) * static_cast<float>(crumb(block + 16, e)) -
             dmin * static_cast<float>(packed >> 4);
  }
}

void q3_k(const std::uint8_t* block, float* out) {
  const float d = half_at(block + 108);
  for (int e = 0; e < 256; ++e) {
    const int group = e / 16;
    const int scale = bits(block[96 + group % 8], 4 * (group / 8), 4) +
                      16 * bits(block[104 + group % 4], 2 * (group / 4), 2) - 32;
    out[e] = d * static_cast<float>(scale) *
             static_cast<float>(crumb(block + 32, e) + 4 * bits(block[e % 32], e / 32, 1) - 4);
  }
}

template <bool FifthBit>
void q4_or_q5_k(const std::uint8_t* block, float* out) {
  const std::uint8_t* s = block + 4;
  const std::uint8_t* nibbles = block + (FifthBit ? 48 : 16);
  for (int j = 0; j < 8; ++j) {
    const float step = half_at(block) *
                       static_cast<float>(j < 4 ? s[j] % 64 : s[j + 4] % 16 + 16 * (s[j - 4] / 64));
    const float lowest =
        half_at(block + 2) *
        static_cast<float>(j < 4 ? s[j + 4] % 64 : s[j + 4] / 16 + 16 * (s[j] / 64));
    for (int i = 0; i < 32; ++i) {
      const int code = bits(nibbles[32 * (j / 2) + i], 4 * (j % 2), 4) +
                       (FifthBit ? 16 * bits(block[16 + i], j, 1) : 0);
      out[32 * j + i] = step * static_cast<float>(code) - lowest;
    }
  }
}

void q6_k(const std::uint8_t* block, float* out) {
  const float d = half_at(block + 208);
  for (int e = 0; e < 256; ++e) {
    const int quarter = e % 128 / 32;
    const int code =
        bits(block[64 * (e / 128) + 32 * (quarter % 2) + e % 32], 4 * (quarter / 2), 4) +
        16 * crumb(block + 128, e);
    out[e] = d * static_cast<float>(load<std::int8_t>(block + 192 + e / 16)) *
             static_cast<float>(code - 32);
  }
}

// clang-format off
constexpr std::array kTypes{
    BlockType{.id = kSharedTypeId, .name = "q2_0", .weights = 64, .bytes = 18, .codes = q2_0<64>},
    BlockType{.id = kSharedTypeId, .name = "q2_0_g128", .weights = 128, .bytes = 34, .codes = q2_0<128>},
    BlockType{.id = 0, .name = "f32", .weights = 1, .bytes = 4, .float_kind = Kind::kF32},
    BlockType{.id = 1, .name = "f16", .weights = 1, .bytes = 2, .float_kind = Kind::kF16},
    BlockType{.id = 30, .name = "bf16", .weights = 1, .bytes = 2, .float_kind = Kind::kBf16},
    BlockType{.id = 2, .name = "q4_0", .weights = 32, .bytes = 18, .codes = q4_0, .kind = Kind::kI4},
    BlockType{.id = 3, .name = "q4_1", .weights = 32, .bytes = 20, .codes = q4_1, .kind = Kind::kI4Offset},
    BlockType{.id = 6, .name = "q5_0", .weights = 32, .bytes = 22, .codes = q5_0, .kind = Kind::kI8},
    BlockType{.id = 7, .name = "q5_1", .weights = 32, .bytes = 24, .floats = q5_1},
    BlockType{.id = 8, .name = "q8_0", .weights = 32, .bytes = 34, .codes = q8_0, .kind = Kind::kI8},
    BlockType{.id = 10, .name = "q2_k", .weights = 256, .bytes = 84, .floats = q2_k},
    BlockType{.id = 11, .name = "q3_k", .weights = 256, .bytes = 110, .floats = q3_k},
    BlockType{.id = 12, .name = "q4_k", .weights = 256, .bytes = 144, .floats = q4_or_q5_k<false>},
    BlockType{.id = 13, .name = "q5_k", .weights = 256, .bytes = 176, .floats = q4_or_q5_k<true>},
    BlockType{.id = 14, .name = "q6_k", .weights = 256, .bytes = 210, .floats = q6_k},
    BlockType{.id = 16, .name = "iq2_xxs", .weights = 256, .bytes = 66, .floats = iq::iq2_xxs},
    BlockType{.id = 17, .name = "iq2_xs", .weights = 256, .bytes = 74, .floats = iq::iq2_xs},
    BlockType{.id = 18, .name = "iq3_xxs", .weights = 256, .bytes = 98, .floats = iq::iq3_xxs},
    BlockType{.id = 19, .name = "iq1_s", .weights = 256, .bytes = 50, .floats = iq::iq1_s},
    BlockType{.id = 20, .name = "iq4_nl", .weights = 32, .bytes = 18, .codes = iq4_nl, .kind = Kind::kI8},
    BlockType{.id = 21, .name = "iq3_s", .weights = 256, .bytes = 110, .floats = iq::iq3_s},
    BlockType{.id = 22, .name = "iq2_s", .weights = 256, .bytes = 82, .floats = iq::iq2_s},
    BlockType{.id = 23, .name = "iq4_xs", .weights = 256, .bytes = 136, .floats = iq4_xs},
    BlockType{.id = 29, .name = "iq1_m", .weights = 256, .bytes = 56, .floats = iq::iq1_m},
    BlockType{.id = 34, .name = "tq1_0", .weights = 256, .bytes = 54, .codes = tq1_0, .scale_at = 52},
    BlockType{.id = 35, .name = "tq2_0", .weights = 256, .bytes = 66, .codes = tq2_0, .scale_at = 64},
    BlockType{.id = 36, .name = "i2_s", .weights = 128, .bytes = 32, .codes = i2_s, .trailer = 32},
    BlockType{.id = 39, .name = "mxfp4", .weights = 32, .bytes = 17, .codes = mxfp4, .kind = Kind::kI8, .exponent_scale = true},
    BlockType{.id = 41, .name = "q1_0", .weights = 128, .bytes = 18, .codes = q1_0},
    BlockType{.id = 142, .name = "pq2_0", .weights = 128, .bytes = 34, .codes = q2_0<128>},
    BlockType{.id = 143, .name = "ptq1_0", .weights = 128, .bytes = 28, .codes = ptq1_0, .scale_at = 26},
};
// clang-format on

void read_block_codes(const BlockType& type, const Format& format, const std::uint8_t* block,
                      std::size_t cols, CodeRow& out) {
  out.reset(format, cols);
  for (std::size_t col = 0, group = 0; col < cols; col += type.weights, block += type.bytes) {
    type.codes(block, &out.codes[col]);
    for (std::size_t part = 0; part < type.weights; part += format.group)
      out.scales[group++] =
          type.exponent_scale
              ? halved_exponent_scale(*block, std::span(out.codes).subspan(col, type.weights))
              : load<std::uint16_t>(block + type.scale_at);
    if (!out.offsets.empty())
      out.offsets[group - 1] = load<std::uint16_t>(block + type.scale_at + 2);
  }
}

void read_block_floats(const BlockType& type, const std::uint8_t* block, float tensor_scale,
                       std::span<float> out) {
  for (std::size_t col = 0; col < out.size(); col += type.weights, block += type.bytes) {
    if (type.floats != nullptr) {
      type.floats(block, &out[col]);
      continue;
    }
    std::array<std::int8_t, 256> codes{};
    type.codes(block, codes.data());
    for (std::size_t e = 0; e < type.weights; ++e)
      out[col + e] = tensor_scale * static_cast<float>(codes[e]);
  }
}

}  // namespace

std::size_t BlockType::bytes_for(std::span<const std::size_t> shape) const {
  const std::size_t count =
      std::accumulate(shape.begin(), shape.end(), std::size_t{1}, saturating_product);
  return count >> 60 != 0 ? ~std::size_t{0} >> 1 : count / weights * bytes + trailer;
}

const BlockType* find_block_type(std::uint32_t id) {
  const auto* const found = std::ranges::find(kTypes, id, &BlockType::id);
  return found == kTypes.end() ? nullptr : found;
}

const BlockType* find_block_type(std::string_view name) {
  const auto* const found = std::ranges::find(kTypes, name, &BlockType::name);
  return found == kTypes.end() ? nullptr : found;
}

std::string unread_type_name(std::uint32_t id) {
  constexpr std::uint32_t kNvfp4 = 40;
  return fmt::format("id {}{}", id, id == kNvfp4 ? " (nvfp4)" : "");
}

std::array<const BlockType*, 2> shared_id_types() { return {kTypes.data(), &kTypes[1]}; }

SourceTensor block_tensor(const BlockType& type, const std::vector<std::size_t>& shape, Bytes bytes,
                          const std::shared_ptr<const void>& owner) {
  if (type.float_kind) return float_tensor(shape, *type.float_kind, bytes, owner);
  SourceTensor tensor{.shape = shape, .type = std::string(type.name), .bytes = bytes.size()};
  const std::size_t cols = tensor.cols();
  const std::size_t row_bytes = cols / type.weights * type.bytes;
  if (type.floats != nullptr || type.trailer != 0) {
    const float scale = type.trailer != 0 ? load<float>(bytes.last(type.trailer).data()) : 1;
    tensor.read_floats = [&type, bytes, owner, row_bytes, scale](std::size_t row,
                                                                 std::span<float> out) {
      read_block_floats(type, bytes.data() + row * row_bytes, scale, out);
    };
    return tensor;
  }
  tensor.code_format = {type.kind, std::min<std::size_t>(type.weights, 128),
                        type.exponent_scale ? ScaleType::kBf16 : ScaleType::kF16};
  tensor.read_codes = [&type, bytes, owner, row_bytes, cols, format = tensor.code_format](
                          std::size_t row, CodeRow& out) {
    read_block_codes(type, format, bytes.data() + row * row_bytes, cols, out);
  };
  derive_floats_from_codes(tensor);
  return tensor;
}

}  // namespace plangate
