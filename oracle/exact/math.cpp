// SPDX-License-Identifier: Apache-2.0
#include "oracle/exact/math.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "engine/contract/contract.h"

namespace plangate::oracle {
namespace {

float horner(Floats terms, float x) {
  float sum = terms.front();
  for (const float term : terms.subspan(1)) sum = std::fma(sum, x, term);
  return sum;
}

double horner(std::span<const double> terms, double x) {
  double sum = terms.front();
  for (const double term : terms.subspan(1)) sum = sum * x + term;
  return sum;
}

std::pair<float, float> cos_and_sin(float angle) {
  const double quarters = std::nearbyint(angle * contract::kTwoOverPi);
  const double r = angle - quarters * contract::kHalfPi;
  auto cosine = static_cast<float>(horner(contract::kCosTerms, r * r));
  auto sine = static_cast<float>(r * horner(contract::kSinTerms, r * r));
  for (long turn = 0; turn < (std::lrint(quarters) & 3); ++turn)
    sine = std::exchange(cosine, -sine);
  return {cosine, sine};
}

}  // namespace

float power_of_two(int exponent) {
  return std::bit_cast<float>(static_cast<std::uint32_t>(exponent + 127) << 23);
}

std::uint16_t float_to_half(float value) {
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value)) return sign | 0x7e00;
  if (std::abs(value) >= 65520) return sign | 0x7c00;
  const int exponent = std::max(std::ilogb(value), -14);
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), 10 - exponent)));
  return sign | ((exponent + 14) * 1024 + steps);
}

PLANGATE_CLONED float exponential(float x) {
  if (std::isnan(x)) return x;
  if (x < contract::kExpMin) return 0;
  if (x > contract::kExpMax) return INFINITY;
  const float n = std::fma(x, contract::kLog2E, contract::kRoundingBias) - contract::kRoundingBias;
  const float r = std::fma(-n, contract::kLn2Low, std::fma(-n, contract::kLn2High, x));
  return horner(contract::kExpTerms, r) * power_of_two(static_cast<int>(n));
}

float sigmoid(float x) { return 1 / (1 + exponential(-x)); }

float silu(float x) { return x / (1 + exponential(-x)); }

float softplus(float x) {
  const float e = exponential(-std::abs(x));
  const float z = e / (2 + e);
  return std::fma(z, horner(contract::kLogTerms, z * z), x > 0 ? x : 0.0F);
}

float erf(float x) {
  const float t = 1 / (1 + contract::kErfStep * std::abs(x));
  float sum = 0;
  for (const float term : contract::kErfTerms) sum = (sum + term) * t;
  return std::copysign(1 - sum * exponential(-(x * x)), x);
}

float gelu(float x) { return 0.5F * x * (1 + erf(x * contract::kRootHalf)); }

PLANGATE_CLONED float chain(Floats a, const float* b, std::size_t stride) {
  float sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i) sum = std::fma(a[i], b[i * stride], sum);
  return sum;
}

PLANGATE_CLONED void extend_chains(Vector& sums, float factor, const float* x) {
  for (std::size_t i = 0; i < sums.size(); ++i) sums[i] = std::fma(factor, x[i], sums[i]);
}

PLANGATE_CLONED float lane_sum(Floats a, Floats b) {
  std::array<float, contract::kSumLanes> lanes{};
  for (std::size_t i = 0; i < a.size(); ++i)
    lanes[i % lanes.size()] = std::fma(a[i], b[i], lanes[i % lanes.size()]);
  for (std::size_t half = lanes.size() / 2; half > 0; half /= 2) {
    for (std::size_t i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  }
  return lanes[0];
}

Vector rms_norm(Floats x, Floats weight, float epsilon) {
  Vector y;
  for (std::size_t first = 0; first < x.size(); first += weight.size()) {
    const Floats run = x.subspan(first, weight.size());
    const float gain = 1 / std::sqrt(lane_sum(run, run) / static_cast<float>(run.size()) + epsilon);
    for (std::size_t i = 0; i < run.size(); ++i) y.push_back(run[i] * gain * weight[i]);
  }
  return y;
}

Vector add(Floats x, Floats y) {
  Vector sum(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) sum[i] = x[i] + y[i];
  return sum;
}

Vector layer_norm(Floats x, Floats weight, Floats bias, float epsilon) {
  const float mean = lane_sum(x, Vector(x.size(), 1)) / static_cast<float>(x.size());
  return add(rms_norm(add(x, Vector(x.size(), -mean)), weight, epsilon), bias);
}

Vector scale(Floats x, float gain) { return multiply(x, Vector(x.size(), gain)); }

Vector activate(Nonlinearity kind, Floats gate, Floats x) {
  Vector y(gate.begin(), gate.end());
  for (float& v : y) {
    if (kind == Nonlinearity::kSilu) v = silu(v);
    if (kind == Nonlinearity::kGelu) v = gelu(v);
    if (kind == Nonlinearity::kGeluTanh)
      v /= 1 + exponential(-(v * std::fma(v * v, contract::kGeluCubic, contract::kGeluLinear)));
    if (kind == Nonlinearity::kRelu || kind == Nonlinearity::kReluSquared) v = v < 0 ? 0 : v;
    if (kind == Nonlinearity::kReluSquared) v *= v;
  }
  return x.empty() ? y : multiply(y, x);
}

Vector silu_gate(Floats gate, Floats x) {
  Vector y(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) y[i] = silu(gate[i]) * x[i];
  return y;
}

Vector sigmoid_gate(Floats gate, Floats x) {
  Vector y(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) y[i] = sigmoid(gate[i]) * x[i];
  return y;
}

Vector rope(Floats x, std::size_t head_dim, std::size_t position, Floats frequencies, float gain) {
  Vector y(x.begin(), x.end());
  const std::size_t pairs = frequencies.size();
  for (std::size_t i = 0; i < pairs; ++i) {
    const auto [cosine, sine] = cos_and_sin(static_cast<float>(position) * frequencies[i]);
    for (std::size_t at = i; at < x.size(); at += head_dim) {
      y[at] = std::fma(x[at], cosine * gain, -(x[at + pairs] * (sine * gain)));
      y[at + pairs] = std::fma(x[at + pairs], cosine * gain, x[at] * (sine * gain));
    }
  }
  return y;
}

std::uint32_t argmax(Floats x) {
  std::uint32_t best = 0;
  float top = -INFINITY;
  for (std::uint32_t i = 0; i < x.size(); ++i) {
    if (x[i] > top) {
      top = x[i];
      best = i;
    }
  }
  return best;
}

Vector multiply(Floats x, Floats y) {
  Vector product(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) product[i] = x[i] * y[i];
  return product;
}

Vector hadamard(Floats x, std::size_t block) {
  Vector y = multiply(x, Vector(x.size(), 1 / std::sqrt(static_cast<float>(block))));
  for (std::size_t distance = 1; distance < block; distance *= 2) {
    const Vector before = y;
    for (std::size_t i = 0; i < y.size(); ++i)
      y[i] =
          (i & distance) == 0 ? before[i] + before[i + distance] : before[i - distance] - before[i];
  }
  return y;
}

std::vector<Choice> route(Floats logits, std::size_t active, bool normalise) {
  std::vector<std::size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  const auto rank = [&](std::size_t i) { return std::isnan(logits[i]) ? -INFINITY : logits[i]; };
  std::stable_sort(order.begin(), order.end(),
                   [&](std::size_t a, std::size_t b) { return rank(a) > rank(b); });
  Vector all;
  for (const float logit : logits) all.push_back(exponential(logit - logits[order.front()]));
  order.resize(active);
  std::sort(order.begin(), order.end());
  Vector kept(active);
  for (std::size_t i = 0; i < active; ++i) kept[i] = all[order[i]];
  const Vector& terms = normalise ? kept : all;
  const float total = lane_sum(terms, Vector(terms.size(), 1));
  std::vector<Choice> choices(active);
  for (std::size_t i = 0; i < active; ++i) choices[i] = {order[i], kept[i] / total};
  return choices;
}

Vector mix(Floats sum, float weight, Floats x) {
  Vector y(sum.begin(), sum.end());
  extend_chains(y, weight, x.data());
  return y;
}

}  // namespace plangate::oracle
