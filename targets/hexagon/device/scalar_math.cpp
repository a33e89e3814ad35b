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

// What the compiler calls for the shared C kernels.
extern "C" {

float __hexagon_divsf3(float a, float b) { return hexagon::divide(a, b); }
float sqrtf(float x) { return hexagon::square_root(x); }

// Rope's angles are all that need it. Their products are normal numbers or zeros, and anything else
// is NaN.
double __hexagon_muldf3(double a, double b) {
  constexpr uint64_t kOne = uint64_t{1} << 52;
  const auto x = __builtin_bit_cast(uint64_t, a);
  const auto y = __builtin_bit_cast(uint64_t, b);
  const uint64_t sign = (x ^ y) >> 63 << 63;
  const int x_exponent = static_cast<int>(x >> 52) & 0x7ff;
  const int y_exponent = static_cast<int>(y >> 52) & 0x7ff;
  if (x_exponent == 0x7ff || y_exponent == 0x7ff) return __builtin_nan("");
  if (x_exponent == 0 || y_exponent == 0) return __builtin_bit_cast(double, sign);
  const uint64_t u = x % kOne + kOne;
  const uint64_t v = y % kOne + kOne;
  const uint64_t low = (u & 0xffffffff) * (v & 0xffffffff);
  const uint64_t middle = (u >> 32) * (v & 0xffffffff) + (u & 0xffffffff) * (v >> 32) + (low >> 32);
  const uint64_t high = (u >> 32) * (v >> 32) + (middle >> 32);
  // The product's top 62 or 63 bits, of which the last says whether any are left over.
  uint64_t top = high << 21 | (middle & 0xffffffff) >> 11 |
                 (((middle & 0x7ff) | (low & 0xffffffff)) != 0 ? 1 : 0);
  const int carry = static_cast<int>(top >> 62);
  top <<= 1 - carry;
  const uint64_t rounded = (top + 0x1ff + (top >> 10 & 1)) >> 10;
  return __builtin_bit_cast(
      double,
      sign + (static_cast<uint64_t>(x_exponent + y_exponent + carry - 1024) << 52) + rounded);
}

}  // extern "C"
