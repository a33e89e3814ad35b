// SPDX-License-Identifier: Apache-2.0
#include "targets/hexagon/device/scalar_math.h"

namespace hexagon {
namespace {

constexpr uint32_t kSign = 0x80000000;
constexpr uint32_t kInfinityBits = 0x7f800000;
constexpr uint32_t kLeadingBit = 1U << 23;

// significand * 2^(exponent - 150), with the leading bit set.
struct Parts {
  explicit Parts(uint32_t magnitude)
      : significand(magnitude < kLeadingBit ? magnitude << (__builtin_clz(magnitude) - 8)
                                            : magnitude % kLeadingBit | kLeadingBit),
        exponent(magnitude < kLeadingBit ? 9 - __builtin_clz(magnitude)
                                         : static_cast<int>(magnitude >> 23)) {}

  uint32_t significand;
  int exponent;
};

// To nearest, ties to even.
uint32_t shift_rounding(uint32_t value, uint32_t count) {
  if (count >= 31) return 0;
  return (value + (1U << (count - 1)) - 1 + ((value >> count) & 1)) >> count;
}

// `wide` is 24 bits of a significand, a rounding bit, and a bit for whether anything is left over.
uint32_t assemble(uint32_t wide, int exponent) {
  if (exponent >= 255) return kInfinityBits;
  if (exponent <= 0) return shift_rounding(wide, 3 - exponent);
  return ((exponent - 1) << 23) + shift_rounding(wide, 2);
}

bool is_special(uint32_t magnitude) { return magnitude == 0 || magnitude >= kInfinityBits; }

template <size_t Count>
float horner(const float (&terms)[Count], float x) {
  float sum = terms[0];
  for (size_t i = 1; i < Count; ++i) sum = fused(sum, x, terms[i]);
  return sum;
}

}  // namespace

float divide(float a, float b) {
  const uint32_t top = bits_of_float(a) & ~kSign;
  const uint32_t bottom = bits_of_float(b) & ~kSign;
  const uint32_t sign = (bits_of_float(a) ^ bits_of_float(b)) & kSign;
  if (is_special(top) || is_special(bottom)) {
    if (top > kInfinityBits || bottom > kInfinityBits || top == bottom) return __builtin_nanf("");
    return float_of_bits(sign | (top > bottom ? kInfinityBits : 0));
  }
  const Parts x(top);
  const Parts y(bottom);
  const int lower = x.significand < y.significand ? 1 : 0;
  uint32_t rest = x.significand << lower;
  uint32_t quotient = 0;
  for (int bit = 0; bit < 25; ++bit) {
    const bool fits = rest >= y.significand;
    quotient = 2 * quotient + (fits ? 1 : 0);
    rest = 2 * (fits ? rest - y.significand : rest);
  }
  return float_of_bits(
      sign | assemble(2 * quotient + (rest != 0 ? 1 : 0), x.exponent - y.exponent + 127 - lower));
}

float square_root(float x) {
  if (!(x > 0 && x < kInfinity)) return x < 0 ? __builtin_nanf("") : x;
  const Parts parts(bits_of_float(x));
  const int power = parts.exponent - 127;
  const uint64_t square = uint64_t{parts.significand} << (25 + (power & 1));
  uint32_t root = 0;
  for (uint32_t bit = 1U << 24; bit != 0; bit >>= 1)
    root |= uint64_t{root | bit} * (root | bit) <= square ? bit : 0;
  return float_of_bits(
      assemble(2 * root + (uint64_t{root} * root != square ? 1 : 0), (power >> 1) + 127));
}

float exponential(float x) {
  constexpr float kTerms[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24,
                              1.0F / 6,    1.0F / 2,   1,          1};
  if (x < -87) return 0;
  if (x > 88) return kInfinity;
  const float biased = fused(x, 0x1.715476p+0F, 0x1.8p+23F);
  const float n = biased - 0x1.8p+23F;
  return horner(kTerms, fused(n, 0x1.bd0106p-13F, fused(n, -0x1.63p-1F, x))) *
         float_of_bits((bits_of_float(biased) + 127) << 23);
}

float softplus(float x) {
  constexpr float kTerms[] = {2.0F / 15, 2.0F / 13, 2.0F / 11, 2.0F / 9,
                              2.0F / 7,  2.0F / 5,  2.0F / 3,  2};
  const float e = exponential(float_of_bits(bits_of_float(x) | kSign));
  const float z = divide(e, 2 + e);
  return fused(z, horner(kTerms, z * z), x > 0 ? x : 0);
}

float lane_sum(const float* x, const float* y, size_t count) {
  float lanes[16] = {};
  for (size_t i = 0; i < count; ++i)
    lanes[i % 16] = fused(x[i], y != nullptr ? y[i] : 1, lanes[i % 16]);
  for (size_t half = 8; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  }
  return lanes[0];
}

uint16_t to_half(float x) {
  const uint32_t sign = (bits_of_float(x) & kSign) >> 16;
  const uint32_t magnitude = bits_of_float(x) & ~kSign;
  if (magnitude == 0) return sign;
  if (magnitude >= 0x47800000) return sign | (magnitude > kInfinityBits ? 0x7e00 : 0x7c00);
  const Parts parts(magnitude);
  const int exponent = parts.exponent - 112;
  return sign | (exponent <= 0 ? shift_rounding(parts.significand, 14 - exponent)
                               : ((exponent - 1) << 10) + shift_rounding(parts.significand, 13));
}

}  // namespace hexagon
