// SPDX-License-Identifier: Apache-2.0
#include "engine/export/gguf_blocks.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "engine/quantize/exact.h"

namespace plangate {
namespace {

using Codes = const std::int8_t*;

// The inverses of the readers of the same names.
template <int Count, int Bits, int Bias>
void planes(Codes codes, std::uint8_t* out) {
  for (int i = 0; i < Count; ++i) {
    int byte = 0;
    for (int field = 0; field < 8 / Bits; ++field)
      byte |= (codes[field * Count + i] + Bias) << (field * Bits);
    out[i] = byte;
  }
}

template <int Count, int Digits>
void trit_planes(Codes codes, std::uint8_t* out) {
  for (int i = 0; i < Count; ++i) {
    int value = 0;
    for (int digit = 0; digit < 5; ++digit)
      value = 3 * value + (digit < Digits ? codes[digit * Count + i] + 1 : 0);
    out[i] = (value * 256 + 242) / 243;
  }
}

void put_codes(const BlockType& type, Codes codes, std::uint8_t* block) {
  if (type.name == "q8_0") {
    std::memcpy(block + 2, codes, type.weights);
  } else if (type.name == "q4_0") {
    planes<16, 4, 8>(codes, block + 2);
  } else if (type.name == "q4_1") {
    planes<16, 4, 0>(codes, block + 4);
  } else if (type.name == "tq2_0") {
    planes<32, 2, 1>(codes, block);
    planes<32, 2, 1>(codes + 128, block + 32);
  } else if (type.name == "tq1_0") {
    trit_planes<32, 5>(codes, block);
    trit_planes<16, 5>(codes + 160, block + 32);
    trit_planes<4, 4>(codes + 240, block + 48);
  } else if (type.name == "ptq1_0") {
    trit_planes<16, 5>(codes, block);
    trit_planes<8, 5>(codes + 80, block + 16);
    trit_planes<2, 4>(codes + 120, block + 24);
  } else if (type.name == "q1_0") {
    std::fill_n(block + 2, type.weights / 8, 0);
    for (std::size_t e = 0; e < type.weights; ++e)
      block[2 + e / 8] |= (codes[e] > 0 ? 1 : 0) << (e % 8);
  } else {
    for (std::size_t byte = 0; byte < type.weights / 4; ++byte)
      planes<1, 2, 1>(codes + 4 * byte, block + 2 + byte);
  }
}

bool to_f16_scales(std::vector<std::uint16_t>& scales, ScaleType from) {
  for (std::uint16_t& bits : scales) {
    const float value = scale_value(bits, from);
    bits = to_f16(value);
    if (from_f16(bits) != value) return false;
  }
  return true;
}

bool encode_floats(Kind kind, const SourceTensor& tensor, std::size_t row, std::uint8_t* out) {
  thread_local std::vector<float> values;
  values.resize(tensor.cols());
  tensor.read_floats(row, values);
  if (kind == Kind::kF32) {
    std::memcpy(out, values.data(), values.size() * sizeof(float));
    return true;
  }
  const ScaleType type = kind == Kind::kF16 ? ScaleType::kF16 : ScaleType::kBf16;
  for (std::size_t k = 0; k < values.size(); ++k) {
    const std::uint16_t bits = scale_bits(values[k], type);
    if (scale_value(bits, type) != values[k]) return false;
    store(out + 2 * k, bits);
  }
  return true;
}

constexpr float kSmallestNormalF16 = 0x1p-14F;
constexpr float kSmallestF16 = 0x1p-24F;

bool has_ordinary_scale(const SourceTensor& tensor) {
  const auto is_ordinary = [&](std::uint16_t bits) {
    return std::abs(scale_value(bits, tensor.code_format.scale)) >= kSmallestNormalF16;
  };
  CodeRow stored;
  for (std::size_t row = 0; row < tensor.rows(); ++row) {
    tensor.read_codes(row, stored);
    if (std::ranges::any_of(stored.scales, is_ordinary)) return true;
  }
  return false;
}

// A scale only grows, so the codes stay in their range. It stays a bf16, having at most 8 bits.
void round_tiny_scales(const Format& format, CodeRow& row) {
  for (std::size_t group = 0; group < row.scales.size(); ++group) {
    const float scale = scale_value(row.scales[group], format.scale);
    if (std::abs(scale) >= kSmallestNormalF16 || from_f16(to_f16(scale)) == scale) continue;
    const float held =
        std::copysign(std::ceil(std::abs(scale) / kSmallestF16) * kSmallestF16, scale);
    row.scales[group] = scale_bits(held, format.scale);
    const std::size_t end = std::min(row.codes.size(), (group + 1) * format.group);
    for (std::size_t k = group * format.group; k < end; ++k)
      row.codes[k] =
          static_cast<std::int8_t>(std::lround(static_cast<float>(row.codes[k]) * scale / held));
  }
}

}  // namespace

std::optional<SourceTensor> with_tiny_scales_rounded(const SourceTensor& tensor) {
  if (!tensor.read_codes || tensor.code_format.kind == Kind::kI4Offset ||
      !has_ordinary_scale(tensor))
    return std::nullopt;
  SourceTensor rounded = tensor;
  rounded.read_codes = [tensor](std::size_t row, CodeRow& out) {
    tensor.read_codes(row, out);
    round_tiny_scales(tensor.code_format, out);
  };
  derive_floats_from_codes(rounded);
  return rounded;
}

bool encode_row(const BlockType& type, const SourceTensor& tensor, std::size_t row,
                std::span<std::uint8_t> out) {
  if (type.float_kind) return encode_floats(*type.float_kind, tensor, row, out.data());
  thread_local CodeRow stored;
  thread_local CodeRow fitted;
  tensor.read_codes(row, stored);
  Format from = tensor.code_format;
  if (!to_f16_scales(stored.scales, from.scale) || !to_f16_scales(stored.offsets, from.scale))
    return false;
  from.scale = ScaleType::kF16;
  if (!fit_codes(stored, from, tensor.cols(), {type.kind, type.weights, from.scale}, fitted))
    return false;
  for (std::size_t i = 0; i < fitted.scales.size(); ++i) {
    const auto codes = std::span(fitted.codes).subspan(i * type.weights, type.weights);
    if (type.name == "q1_0" && from_f16(fitted.scales[i]) != 0 && std::ranges::count(codes, 0) != 0)
      return false;
    std::uint8_t* block = &out[i * type.bytes];
    put_codes(type, codes.data(), block);
    store(block + type.scale_at, fitted.scales[i]);
    if (!fitted.offsets.empty()) store(block + type.scale_at + 2, fitted.offsets[i]);
  }
  return true;
}

}  // namespace plangate
