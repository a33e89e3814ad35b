// SPDX-License-Identifier: Apache-2.0
// ONNX's integers of under a byte, and its floats of a byte or less.
#pragma once

#include <cstddef>
#include <vector>

#include "engine/graph/import/builder.h"

namespace plangate::graph {

struct SmallType {
  // What the codes past the largest number stand for.
  enum class Specials { kNone, kLastIsNan, kAsIeee, kMinusZeroIsNan };

  [[nodiscard]] float value_of(unsigned code) const;
  // The first of a byte is in its low bits.
  [[nodiscard]] std::vector<float> unpack(Bytes bytes, std::size_t count) const;
  // Integers wrap. Floats round to nearest, with ties to even.
  [[nodiscard]] Ref cast(Builder& b, const Ref& x, bool saturates) const;

  Type name;
  unsigned bits;
  unsigned fraction_bits = 0;
  int bias = 0;
  Specials specials = Specials::kNone;
};

// Null for any other type.
[[nodiscard]] const SmallType* small_type(Type name);

}  // namespace plangate::graph
