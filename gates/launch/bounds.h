// SPDX-License-Identifier: Apache-2.0
// What any correct float kernel may give, whatever its order of summation. `--tolerance` and the
// audit share these; docs/audit.md derives them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

namespace plangate::gates {

inline constexpr double kFloatRounding = 0x1p-24;

struct FloatType {
  int bits = 24;            // Significant ones.
  double least = 0x1p-126;  // That is normal. A kernel may flush anything smaller.
  double most = std::numeric_limits<float>::max();

  // The most that rounding changes a number, as a share of it.
  [[nodiscard]] double rounding() const { return 1 / static_cast<double>(std::int64_t{1} << bits); }
};

// What decides whether some floats are held exactly, and whether their sums are.
class Grain {
 public:
  Grain() = default;
  explicit Grain(std::span<const float> values);
  void add(float value);

  [[nodiscard]] bool fits(const FloatType& type) const;

  double unit = std::numeric_limits<double>::infinity();   // A power of two that divides them all.
  double least = std::numeric_limits<double>::infinity();  // Of those that are not zero.
  double most = 0;
  std::size_t nonzero = 0;

 private:
  std::uint32_t fractions_ = 1U << 23;
};

// The bits that the largest partial sum takes, in any order, of terms that are multiples of `unit`.
// `magnitude` is the sum of their magnitudes.
[[nodiscard]] int bits_of_sums(double sum, double magnitude, double unit);

struct Arithmetic {
  FloatType working;  // Each operand and intermediate may be rounded to it.
  FloatType sums;
  // Whether the terms differ enough for their roundings to be independent. Equal ones add up.
  bool varied = true;

  // The error of a sum of that many terms, as a share of the sum of their magnitudes.
  [[nodiscard]] double summing(std::size_t terms) const;
  // A term under this share of a sum may leave no mark on it.
  [[nodiscard]] double negligible() const;
};

// A row of results in float64, with how far from each a correct kernel can be.
struct Bounded {
  std::vector<double> values;
  std::vector<double> bounds;
  std::vector<double> scales;  // The magnitude at which each is rounded.
};

// `count` rows of keys or values, `stride` floats apart.
struct KeyRows {
  const float* keys;
  const float* values;
  std::size_t stride;
  std::size_t count;
};

// One query's softmax over the keys, with scores scaled by 1 / sqrt of its length.
[[nodiscard]] std::vector<double> attention_weights(std::span<const float> query,
                                                    const KeyRows& rows);
[[nodiscard]] Bounded bounded_attention(std::span<const float> query, const KeyRows& rows,
                                        const Arithmetic& arithmetic);
[[nodiscard]] Bounded bounded_softmax(std::span<const float> x, const Arithmetic& arithmetic);

struct Dot {
  double sum = 0;
  double magnitude = 0;
};
[[nodiscard]] Dot dot_in_doubles(const float* a, const float* b, std::size_t count);

}  // namespace plangate::gates
