// SPDX-License-Identifier: Apache-2.0
#include "gates/audit/matmul_values.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <optional>

#include "gates/audit/blocks.h"
#include "gates/audit/recipes.h"

namespace plangate::gates::audit {
namespace {

constexpr int kLargestCode = 127;

struct Exponents {
  int low;
  int high;
};

// Of the units of x and of w, before each row moves up by 0 to 2.
std::pair<Exponents, Exponents> exponents_for(const Spec& spec, Terms terms) {
  const bool is_half = spec.arithmetic().working.most < 1e5;
  if (spec.has_blocks()) {
    const bool narrow = spec.sums == Number::kFloat16;
    // Two such scales have a product that f16 cannot hold.
    if (terms == Terms::kTiny && !narrow) return {{is_half ? -14 : -24, -14}, {-14, -13}};
    return terms == Terms::kHuge && !narrow ? std::pair<Exponents, Exponents>{{-1, 0}, {-1, 0}}
                                            : std::pair<Exponents, Exponents>{{-9, -7}, {-7, -6}};
  }
  if (terms == Terms::kTiny)
    return is_half ? std::pair<Exponents, Exponents>{{-9, -7}, {-5, -5}}
                   : std::pair<Exponents, Exponents>{{-60, -12}, {-40, -12}};
  if (terms == Terms::kHuge && !is_half) return {{8, 50}, {8, 30}};
  const bool must_fit = std::min(float_type(spec.sums).most, float_type(spec.output).most) < 1e5;
  // Sums of up to 2^24 units must stay in f16's range, where the result is one.
  if (must_fit && float_type(spec.sums).bits > 11) return {{-7, -7}, {-7, -7}};
  return {{-3, 0}, {-3, 0}};
}

void scale_rows(Array& array, Exponents range, Rng& rng) {
  const int base = rng.between(range.low, range.high);
  for (std::size_t row = 0; row < array.rows(); ++row) {
    const float unit = power_of_two(base + rng.between(0, 2));
    for (float& value : array.row(row)) value *= unit;
  }
}

void keep_one_in_each_row(Array& x, Rng& rng) {
  const std::size_t first = rng.one_in(2) ? x.cols() - 1 : rng.below(x.cols());
  for (std::size_t row = 0; row < x.rows(); ++row) {
    const std::size_t hot = (first + row * 37) % x.cols();
    for (std::size_t k = 0; k < x.cols(); ++k) x.row(row)[k] *= k == hot ? 1.0F : 0.0F;
  }
}

// Whole rows, and runs of 32, 128 or 256.
void punch_holes(Array& array, Rng& rng) {
  const auto run = rng.pick<std::size_t>({32, 128, 256});
  for (std::size_t row = 0; row < array.rows(); ++row) {
    const bool whole = row != 0 && rng.one_in(3);
    for (std::size_t first = 0; first < array.cols(); first += run) {
      if (whole || (first != 0 && rng.one_in(3)))
        std::ranges::fill(array.row(row).subspan(first, std::min(run, array.cols() - first)), 0);
    }
  }
}

// Each row keeps one run of `run` in every `stride`, and neighbouring rows take turns.
void thin_out(Array& array, std::size_t run, std::size_t stride, Rng& rng) {
  const std::size_t shift = rng.below(stride);
  for (std::size_t row = 0; stride > 1 && row < array.rows(); ++row) {
    for (std::size_t k = 0; k < array.cols(); ++k) {
      if (k / run % stride != (row + shift) % stride) array.row(row)[k] = 0;
    }
  }
}

// Each row is all at one end of the range, or else at both.
void fill_extremes(Array& array, float low, float high, Rng& rng) {
  for (std::size_t row = 0; row < array.rows(); ++row) {
    const std::size_t way = rng.below(3);
    for (float& value : array.row(row))
      value = way == 0 || (way == 2 && rng.one_in(2)) ? high : low;
  }
}

Question exact_numbers(const Spec& spec, const Sizes& sizes, Terms terms, Rng& rng) {
  Question question = zero_product(spec, sizes);
  const double room = std::ldexp(1.0, float_type(spec.sums).bits) - (spec.is_integer() ? 1 : 0);
  const double each = room / static_cast<double>(terms == Terms::kOneHot ? 1 : sizes.k);
  const int most = std::clamp(static_cast<int>(std::sqrt(each)), 1, kLargestCode + 1);
  for (Array& array : question.inputs) {
    const int high = std::min(most, kLargestCode);
    if (terms == Terms::kExtreme) {
      fill_extremes(array, static_cast<float>(-most), static_cast<float>(high), rng);
    } else {
      for (float& value : array.values) value = small_integer(high, rng);
    }
    if (terms == Terms::kWithZeros) punch_holes(array, rng);
  }
  if (terms == Terms::kOneHot) keep_one_in_each_row(question.inputs[0], rng);
  thin_out(question.inputs[1], 1, static_cast<std::size_t>(std::ceil(1 / each)), rng);
  if (spec.is_integer()) return question;
  const auto [of_x, of_w] = exponents_for(spec, terms);
  scale_rows(question.inputs[0], of_x, rng);
  scale_rows(question.inputs[1], of_w, rng);
  return question;
}

// write(row, block) fills each block in turn.
Array blocks_of(const Spec& spec, const Sizes& sizes,
                const std::function<void(std::size_t, std::span<std::uint8_t>)>& write) {
  const Blocks& kind = *find_blocks(spec.type);
  const std::size_t in_row = sizes.k / kind.weights();
  const std::size_t bytes = kind.bytes();
  Buffer blocks(sizes.n * in_row * bytes);
  for (std::size_t i = 0; i < sizes.n * in_row; ++i)
    write(i / in_row, std::span(blocks).subspan(i * bytes, bytes));
  return Array::of_blocks("w", spec.type, sizes.n, std::move(blocks));
}

// Every block of 32 has a code of 127 or -127, so that any int8 quantiser finds the same scale.
void fill_surviving(Array& x, int most, Rng& rng) {
  for (std::size_t first = 0; first < x.values.size(); first += 32) {
    const std::span block = std::span(x.values).subspan(first, 32);
    do {
      for (float& value : block) value = small_integer(most, rng);
      block[rng.below(32)] = kLargestCode * small_integer(1, rng);
    } while (std::abs(std::accumulate(block.begin(), block.end(), 0.0F)) > 2048);
  }
}

Question exact_blocks(const Spec& spec, const Sizes& sizes, Terms terms, Rng& rng) {
  const auto [of_x, of_w] = exponents_for(spec, terms);
  const Blocks& kind = *find_blocks(spec.type);
  const int base = rng.between(of_w.low, of_w.high);
  constexpr std::array<std::uint8_t, 6> kEnds{0x00, 0xff, 0x7f, 0x80, 0x88, 0xaa};
  const std::size_t turn = rng.below(kEnds.size());
  const Array w = blocks_of(spec, sizes, [&](std::size_t row, std::span<std::uint8_t> block) {
    const float unit = power_of_two(base + static_cast<int>(row % 3));
    if (terms == Terms::kExtreme)
      return kind.write(block, kEnds[(row + turn) % kEnds.size()], unit, rng);
    const bool is_zero = terms == Terms::kWithZeros && rng.one_in(4);
    kind.write(block, std::nullopt, is_zero ? 0 : unit * small_integer(2, rng), rng);
    if (sizes.k > 512) kind.lower_byte_scales(block);
  });
  Array x = Array::zeros("x", spec.dtype, {sizes.m, sizes.k});
  // The mean magnitude that a row of x can afford, if half of the terms have each sign.
  const Grain grain(w.row(0));
  const double weight =
      std::accumulate(w.row(0).begin(), w.row(0).end(), 0.0,
                      [](double sum, float value) { return sum + std::abs(value); }) /
      grain.unit;
  const double affordable =
      std::ldexp(1.0, float_type(spec.sums).bits) / 1.5 /
      (weight + 4.0 * kind.offset_of(w.blocks.data()) * static_cast<double>(sizes.k) + 1);
  if (terms == Terms::kExtreme || terms == Terms::kOneHot) {
    fill_extremes(x, -kLargestCode, kLargestCode, rng);
  } else {
    fill_surviving(x, static_cast<int>(std::clamp(2 * affordable - 10, 1.0, 127.0)), rng);
    thin_out(x, 32, static_cast<std::size_t>(std::ceil(5 / std::max(affordable, 5e-3))), rng);
  }
  if (terms == Terms::kOneHot) keep_one_in_each_row(x, rng);
  if (terms == Terms::kWithZeros) punch_holes(x, rng);
  scale_rows(x, of_x, rng);
  for (std::size_t row = 0; terms != Terms::kExtreme && row < x.rows(); ++row) {
    for (std::size_t k = 0; k < x.cols(); ++k)
      x.row(row)[k] *= (k / 256 + row) % 3 == 1 ? 2.0F : 1.0F;
  }
  return {.inputs = {x, w}};
}

}  // namespace

std::size_t step_of(const Spec& spec) {
  return spec.has_blocks() ? find_blocks(spec.type)->weights() : 1;
}

Question zero_product(const Spec& spec, const Sizes& sizes) {
  return {.inputs = {Array::zeros("x", spec.dtype, {sizes.m, sizes.k}),
                     Array::zeros("w", parse_enum<Number>(spec.type).value_or(spec.dtype),
                                  {sizes.n, sizes.k})}};
}

Question exact_product(const Spec& spec, const Sizes& sizes, Terms terms, Rng& rng) {
  return (spec.has_blocks() ? exact_blocks : exact_numbers)(spec, sizes, terms, rng);
}

Question random_product(const Spec& spec, const Sizes& sizes, Draws draws, Rng& rng) {
  Question question = zero_product(spec, sizes);
  const double top = spec.is_integer() ? kLargestCode : 1;
  for (Array& array : question.inputs) {
    if (draws == Draws::kUniform || draws == Draws::kPositive || spec.is_integer()) {
      fill_uniform(array, draws == Draws::kPositive ? 0 : -top, top, rng);
      continue;
    }
    fill_normal(array, 0.25, rng);
    for (float& value : array.values)
      value *= draws == Draws::kWithOutliers && rng.one_in(60) ? 16.0F : 1.0F;
  }
  if (!spec.has_blocks()) return question;
  question.inputs[1] = blocks_of(
      spec, sizes,
      [&, &kind = *find_blocks(spec.type)](std::size_t /*row*/, std::span<std::uint8_t> block) {
        kind.write(block, std::nullopt, rng.uniform(0x1p-9F, 0x1p-7F) * small_integer(1, rng), rng);
      });
  return question;
}

}  // namespace plangate::gates::audit
