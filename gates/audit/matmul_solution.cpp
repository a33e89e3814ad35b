// SPDX-License-Identifier: Apache-2.0
#include <algorithm>
#include <cmath>
#include <cstddef>
#include <numeric>
#include <vector>

#include "gates/audit/blocks.h"
#include "gates/audit/solution.h"

namespace plangate::gates::audit {
namespace {

constexpr std::size_t kSmallBlock = 32;
constexpr std::size_t kLargeBlock = 256;
constexpr double kTopCode = 127;
constexpr double kHalfRounding = 0x1p-11;

// A row of x or of w.
struct Factor {
  std::span<const float> values;
  Grain grain;
  bool survives = false;      // No declared rounding or quantising changes it.
  double total = 0;           // Of its magnitudes.
  double offset = 0;          // Of weights: what a kernel may sum apart from each.
  std::vector<double> steps;  // Of activations: what each 256 may be quantised in.
  // Of weights, in each 256: the sums of their magnitudes, and of their squares.
  std::vector<double> sizes;
  std::vector<double> squares;
};

Factor factor_of(std::span<const float> values, const Spec& spec) {
  Factor factor{values, Grain(values)};
  factor.survives = factor.grain.fits(float_type(spec.inputs));
  for (const float value : values) factor.total += std::abs(value);
  return factor;
}

// Whether ggml's int8 blocks hold the values whatever their size, with scales and sums in f16.
bool survives_quantising(std::span<const float> values, const Grain& grain) {
  if (grain.nonzero == 0) return true;
  if (grain.most != kTopCode * grain.unit || grain.unit < 0x1p-24 || grain.unit > 8) return false;
  for (std::size_t first = 0; first < values.size(); first += kSmallBlock) {
    const auto block = values.subspan(first, kSmallBlock);
    const double most = Grain(block).most;
    Grain sum;
    sum.add(std::accumulate(block.begin(), block.end(), 0.0F));
    if ((most != 0 && most != grain.most) || !sum.fits({11, 0})) return false;
  }
  return true;
}

Factor activations(const Spec& spec, std::span<const float> values) {
  Factor x = factor_of(values, spec);
  for (std::size_t first = 0; spec.has_blocks() && first < values.size(); first += kLargeBlock) {
    const auto block = values.subspan(first, std::min(kLargeBlock, values.size() - first));
    const Grain grain(block);
    x.survives = x.survives && survives_quantising(block, grain);
    // The second term is for a scale that is subnormal in f16.
    x.steps.push_back(grain.most / kTopCode + (grain.nonzero == 0 ? 0 : kTopCode * 0x1p-24));
  }
  return x;
}

Factor weights(const Spec& spec, const Array& all, std::size_t row) {
  Factor w = factor_of(all.row(row), spec);
  if (!spec.has_blocks()) return w;
  const Blocks& kind = *find_blocks(spec.type);
  const std::size_t row_bytes = all.blocks.size() / all.rows();
  Grain scales;
  for (std::size_t at = 0, bytes = kind.bytes(); at < row_bytes; at += bytes) {
    const std::uint8_t* block = &all.blocks[row * row_bytes + at];
    scales.add(kind.scale_of(block));
    w.offset = std::max(w.offset, 2.0 * kind.offset_of(block) * std::abs(kind.scale_of(block)));
  }
  if (kind.offset != 0) w.grain.unit = std::min(w.grain.unit, scales.unit);
  w.sizes.resize(ceil_div(w.values.size(), kLargeBlock));
  w.squares.resize(w.sizes.size());
  for (std::size_t k = 0; k < w.values.size(); ++k) {
    const double size = std::abs(w.values[k]) + w.offset / 2;
    w.sizes[k / kLargeBlock] += size;
    w.squares[k / kLargeBlock] += size * size;
  }
  return w;
}

struct Allowance {
  double most = 0;
  double variance = 0;

  void add(double worst, double spread) {
    most += worst;
    variance += spread * spread;
  }
};

// For operands that the kernel may round or quantise.
Allowance operand_allowance(const Spec& spec, const Factor& x, const Factor& w, double magnitude) {
  const FloatType inputs = float_type(spec.inputs);
  Allowance allowance;
  for (const auto& [own, other] : {std::pair{&x, &w}, {&w, &x}}) {
    if (own->survives) continue;
    const double flushed = own->grain.least < inputs.least ? inputs.least * other->total : 0;
    // A block's weight is rounded in up to three steps, and its activations' scale and sum once.
    const double rounding =
        spec.has_blocks() ? 2 * std::max(inputs.rounding(), kHalfRounding) : inputs.rounding();
    allowance.add(rounding * magnitude + flushed, rounding * magnitude / 2 + flushed);
  }
  for (std::size_t i = 0; !x.survives && i < x.steps.size(); ++i)
    allowance.add(x.steps[i] / 2 * w.sizes[i], x.steps[i] * std::sqrt(w.squares[i] / 6));
  return allowance;
}

void solve_output(const Spec& spec, const Factor& x, const Factor& w, std::size_t at,
                  Solution& solution) {
  const FloatType sums = float_type(spec.sums);
  const FloatType output = float_type(spec.output);
  const Dot dot = dot_in_doubles(x.values.data(), w.values.data(), x.values.size());
  const double magnitude = dot.magnitude + w.offset * x.total;
  const double unit = x.grain.unit * w.grain.unit;
  const auto terms = static_cast<double>(
      w.offset != 0 ? x.grain.nonzero : std::min(x.grain.nonzero, w.grain.nonzero));
  solution.expected[at] = dot.sum;
  solution.scales[at] = magnitude;
  if (magnitude == 0 && (x.survives || !spec.has_blocks())) return;
  solution.sum_bits[at] = bits_of_sums(dot.sum, magnitude, unit);
  const bool whole_sums = solution.sum_bits[at] <= sums.bits && unit >= sums.least &&
                          (magnitude + std::abs(dot.sum)) / 2 <= sums.most;
  const bool one_rounding = terms == 1 && !spec.has_blocks() &&
                            (spec.sums == spec.output || output.bits * 2 <= sums.bits);
  const bool in_range = dot.sum == 0 || std::abs(dot.sum) >= std::max(output.least, sums.least);
  if (x.survives && w.survives && (whole_sums || one_rounding) && in_range) {
    if (!spec.is_integer()) solution.expected[at] = rounded_to(spec.output, dot.sum);
    return;
  }
  // As in TOSA's test of dot products.
  Allowance allowance = operand_allowance(spec, x, w, magnitude);
  const double step = sums.rounding() * magnitude;
  const double flushed = unit < sums.least ? terms * sums.least : 0;
  allowance.add(2 * terms * step + flushed, std::sqrt(1.6 * terms) * step + flushed);
  const double last = output.rounding() * (std::abs(dot.sum) + allowance.most) + output.least;
  allowance.add(last, last);
  solution.bounds[at] = allowance.most;
  solution.spreads[at] = std::sqrt(allowance.variance);
}

}  // namespace

Solution solve_matmul(const Spec& spec, const Question& question) {
  const Array& x = question.inputs[0];
  const Array& w = question.inputs[1];
  const std::vector<double> zeros(x.rows() * w.rows());
  Solution solution{w.rows(), zeros, zeros, zeros, zeros, std::vector<int>(zeros.size())};
  std::vector<Factor> rows;
  rows.reserve(x.rows());
  for (std::size_t m = 0; m < x.rows(); ++m) rows.push_back(activations(spec, x.row(m)));
  bool shares_roundings = std::ranges::count(rows, false, &Factor::survives) != 0;
  for (std::size_t n = 0; n < w.rows(); ++n) {
    const Factor column = weights(spec, w, n);
    shares_roundings = shares_roundings || !column.survives;
    for (std::size_t m = 0; m < rows.size(); ++m)
      solve_output(spec, rows[m], column, m * w.rows() + n, solution);
  }
  solution.independent = shares_roundings ? std::min(x.rows(), w.rows()) : zeros.size();
  return solution;
}

}  // namespace plangate::gates::audit
