// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/import/small_types.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

namespace plangate::graph {
namespace {

using Specials = SmallType::Specials;

constexpr float kNotANumber = std::numeric_limits<float>::quiet_NaN();
constexpr std::array kSmallTypes{SmallType{"U2", 2},
                                 SmallType{"I2", 2},
                                 SmallType{"U4", 4},
                                 SmallType{"I4", 4},
                                 SmallType{"F4", 4, 1, 1},
                                 SmallType{"F8_E4M3", 8, 3, 7, Specials::kLastIsNan},
                                 SmallType{"F8_E4M3FNUZ", 8, 3, 8, Specials::kMinusZeroIsNan},
                                 SmallType{"F8_E5M2", 8, 2, 15, Specials::kAsIeee},
                                 SmallType{"F8_E5M2FNUZ", 8, 2, 16, Specials::kMinusZeroIsNan}};

// As if no code were special.
float magnitude_of(const SmallType& type, unsigned code) {
  const unsigned one = 1U << type.fraction_bits;
  return std::ldexp(static_cast<float>(code < one ? code : one + code % one),
                    static_cast<int>(std::max(code / one, 1U) - type.fraction_bits) - type.bias);
}

}  // namespace

float SmallType::value_of(unsigned code) const {
  const unsigned half = 1U << (bits - 1);
  if (!is_float(name))
    return static_cast<float>(code) -
           static_cast<float>(name.starts_with('I') && code >= half ? 2 * half : 0);
  const unsigned size = code % half;
  const unsigned infinity = half - (1U << fraction_bits);
  if ((specials == Specials::kLastIsNan && size == half - 1) ||
      (specials == Specials::kAsIeee && size > infinity) ||
      (specials == Specials::kMinusZeroIsNan && code == half))
    return kNotANumber;
  const float value = specials == Specials::kAsIeee && size == infinity
                          ? std::numeric_limits<float>::infinity()
                          : magnitude_of(*this, size);
  return code >= half ? -value : value;
}

std::vector<float> SmallType::unpack(Bytes bytes, std::size_t count) const {
  std::vector<float> values(std::min(count, 8 / bits * bytes.size()));
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = value_of(bytes[i * bits / 8] >> (i * bits % 8) & ((1U << bits) - 1));
  return values;
}

// A float's code is the number of midpoints that lie below it.
Ref SmallType::cast(Builder& b, const Ref& x, bool saturates) const {
  std::vector<float> values;
  if (!is_float(name)) {
    for (unsigned code = 0; code < 1U << bits; ++code) values.push_back(value_of(code));
    return b.gather(b.constant({1U << bits}, values, true),
                    b.remainder(b.cast(x, "U8"), b.scalar(1 << bits, true), "U8"), 0);
  }
  std::vector<float> midpoints;
  for (unsigned code = 0; code < 1U << (bits - 1) && std::isfinite(value_of(code)); ++code) {
    values.push_back(value_of(code));
    const float middle = (value_of(code) + magnitude_of(*this, code + 1)) / 2;
    midpoints.push_back(code % 2 == 0 ? middle : std::nextafter(middle, 0.0F));
  }
  values.push_back(saturates || specials == Specials::kNone ? values.back()
                                                            : value_of(values.size()));
  const Ref below = b.binary(Fn::kLess, b.constant({midpoints.size()}, midpoints),
                             b.unsqueeze(b.unary(Fn::kAbs, x), -1));
  const Ref size =
      b.gather(b.constant({values.size()}, values), b.reduce(Fn::kAdd, below, {-1}, false), 0);
  const Ref y = b.where(b.binary(Fn::kLess, x, 0), b.binary(Fn::kMul, size, -1), size);
  return specials == Specials::kNone ? y : b.where(b.binary(Fn::kEqual, x, x), y, x);
}

const SmallType* small_type(Type name) {
  const auto* found = std::ranges::find(kSmallTypes, name, &SmallType::name);
  return found == kSmallTypes.end() ? nullptr : found;
}

}  // namespace plangate::graph
