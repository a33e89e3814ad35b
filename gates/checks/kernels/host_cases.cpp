// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <set>
#include <vector>

#include "gates/checks/kernels/families.h"
#include "gates/checks/kernels/make.h"
#include "oracle/exact/matrix.h"

namespace plangate::gates {
namespace {

using oracle::Vector;

Vector awkward_row(std::size_t n, Rng& rng) {
  Vector x = make_floats(n, any<Values>(rng), rng);
  const float factor =
      rng.one_in(2) ? 1 : rng.pick({0.0F, 0x1p-135F, 0x1p-100F, 0x1p-60F, 0x1p60F, 0x1p119F});
  for (float& value : x) value *= factor;
  if (rng.one_in(8))
    x[rng.below(n)] = rng.pick({INFINITY, -INFINITY, NAN, -0.0F, 1e4F, 88.5F, -87.5F});
  return x;
}

class HostChecker {
 public:
  HostChecker(const HostKernels& kernels, std::uint64_t seed, Result& result)
      : kernels_(kernels), rng_(seed), result_(result) {}

  void check(std::size_t n) {
    const Vector x = awkward_row(n, rng_);
    const Vector y = make_floats(n, Values::kOrdinary, rng_);
    Vector out(n);
    kernels_.rms_norm(x.data(), y.data(), 1e-6F, out.data(), n);
    expect(OpKind::kRmsNorm, oracle::rms_norm(x, y, 1e-6F), out);
    kernels_.add(x.data(), y.data(), out.data(), n);
    expect(OpKind::kAdd, oracle::add(x, y), out);
    kernels_.silu_gate(x.data(), y.data(), out.data(), n);
    expect(OpKind::kSiluGate, oracle::silu_gate(x, y), out);
    kernels_.sigmoid_gate(x.data(), y.data(), out.data(), n);
    expect(OpKind::kSigmoidGate, oracle::sigmoid_gate(x, y), out);
    expect(OpKind::kLmHead, {static_cast<float>(oracle::argmax(x))},
           {static_cast<float>(kernels_.argmax(x.data(), n))});
    check_styles(x, y);
    check_quantize(x);
    check_rope(x);
    check_rotation(x, y);
    check_experts(x, y);
    if (n <= 200) check_float_gemv(n);
  }

 private:
  void expect(OpKind op, const Vector& expected, const Vector& actual) {
    result_.count("host math");
    const auto found = compare_exactly("its result", Element::kF32, expected.size(),
                                       bytes_of(expected), bytes_of(actual));
    if (!found || !failed_.insert(op).second) return;
    result_.fail(fmt::format("host math: {}, {} elements", name_of(op), expected.size()), *found);
    result_.failures.back().where["op"] = op;
  }

  void check_styles(const Vector& x, const Vector& y) {
    const std::size_t n = x.size();
    const Vector bias(y.rbegin(), y.rend());
    Vector out(n);
    kernels_.layer_norm(x.data(), y.data(), bias.data(), 1e-5F, out.data(), n);
    expect(OpKind::kLayerNorm, oracle::layer_norm(x, y, bias, 1e-5F), out);
    kernels_.scale(x.data(), 0.3F, out.data(), n);
    expect(OpKind::kScale, oracle::scale(x, 0.3F), out);
    for (const Nonlinearity kind : all_of_enum<Nonlinearity>()) {
      kernels_.activate(kind, x.data(), y.data(), out.data(), n);
      expect(OpKind::kActivate, oracle::activate(kind, x, y), out);
      kernels_.activate(kind, x.data(), nullptr, out.data(), n);
      expect(OpKind::kActivate, oracle::activate(kind, x, {}), out);
    }
  }

  // Compared as one row: the scale, the multipliers, then the codes and their padding.
  void check_quantize(const Vector& x) {
    oracle::Activations wanted = oracle::quantize(x);
    wanted.codes.resize(round_up(x.size(), kColStep));
    std::vector<std::int8_t> codes(wanted.codes.size(), 99);
    std::vector<std::int32_t> multipliers(wanted.multipliers.size());
    const float scale = kernels_.quantize(x.data(), x.size(), codes.data(), multipliers.data());
    const auto joined = [](float first, const auto& middle, const auto& last) {
      Vector row{first};
      row.insert(row.end(), middle.begin(), middle.end());
      row.insert(row.end(), last.begin(), last.end());
      return row;
    };
    expect(OpKind::kQuantize, joined(wanted.scale, wanted.multipliers, wanted.codes),
           joined(scale, multipliers, codes));
  }

  void check_rope(const Vector& x) {
    Vector frequencies(rng_.below(x.size() / 2 + 1));
    for (float& frequency : frequencies)
      frequency = std::ldexp(rng_.uniform(0.5F, 1), -rng_.between(0, 20));
    const std::size_t position = rng_.below(std::size_t{1} << rng_.between(1, 24));
    Vector cosines(frequencies.size());
    Vector sines(frequencies.size());
    rope_angles(position, frequencies, 1.25F, cosines.data(), sines.data());
    Vector out = x;
    kernels_.rope(out.data(), cosines.data(), sines.data(), frequencies.size());
    expect(OpKind::kRope, oracle::rope(x, x.size(), position, frequencies, 1.25F), out);
  }

  void check_rotation(const Vector& x, const Vector& y) {
    Vector out(x.size());
    kernels_.multiply(x.data(), y.data(), out.data(), x.size());
    expect(OpKind::kHadamard, oracle::multiply(x, y), out);
    for (std::size_t block = 1; x.size() % block == 0; block *= 2) {
      out = x;
      kernels_.hadamard(out.data(), x.size(), block);
      expect(OpKind::kHadamard, oracle::hadamard(x, block), out);
    }
  }

  // A choice is compared as its expert's number, then its weight.
  void check_experts(const Vector& x, const Vector& y) {
    const Routing rule{x.size(), 1 + rng_.below(std::min<std::size_t>(x.size(), 20)),
                       rng_.one_in(2)};
    Vector scratch(x.size());
    std::vector<std::uint32_t> chosen(rule.active);
    Vector weights(rule.active);
    kernels_.route(x.data(), rule, scratch.data(), chosen.data(), weights.data());
    Vector expected;
    Vector actual;
    for (const oracle::Choice& choice : oracle::route(x, rule.active, rule.normalise)) {
      const std::size_t i = actual.size() / 2;
      expected.insert(expected.end(), {static_cast<float>(choice.expert), choice.weight});
      actual.insert(actual.end(), {static_cast<float>(chosen[i]), weights[i]});
    }
    expect(OpKind::kRoute, expected, actual);
    Vector sum = y;
    kernels_.accumulate(0.3F, x.data(), sum.data(), x.size());
    expect(OpKind::kMix, oracle::mix(y, 0.3F, x), sum);
  }

  void check_float_gemv(std::size_t cols) {
    const Layout layout{{.kind = rng_.pick({Kind::kF32, Kind::kF16, Kind::kBf16})},
                        1 + rng_.below(kPanelRows),
                        cols};
    const Buffer bytes =
        encode_floats(layout, make_floats(layout.rows * cols, any<Values>(rng_), rng_));
    const std::size_t rows = 1 + rng_.below(14);
    const Vector x = make_floats(rows * cols, Values::kOrdinary, rng_);
    Vector expected(rows * layout.rows);
    Vector out(expected.size());
    for (std::size_t n = 0; n < layout.rows; ++n) {
      const Vector weights = oracle::read_floats({layout, bytes.data()}, n);
      for (std::size_t row = 0; row < rows; ++row)
        expected[row * layout.rows + n] = oracle::chain(weights, &x[row * cols]);
    }
    kernels_.float_panel({layout.format.kind, bytes.data(), cols, x.data(), rows, out.data(),
                          layout.rows, layout.rows});
    expect(OpKind::kFloatGemv, expected, out);
  }

  const HostKernels& kernels_;
  Rng rng_;
  Result& result_;
  std::set<OpKind> failed_;
};

}  // namespace

void check_host_math(const HostKernels& kernels, std::uint64_t seed, Result& result) {
  HostChecker checker(kernels, seed, result);
  for (int round = 0; round < 3; ++round) {
    for (std::size_t n = 1; n <= 66; ++n) checker.check(n);
    for (const std::size_t n : {127, 128, 129, 172, 255, 256, 257, 576, 1000, 5120})
      checker.check(n);
  }
}

}  // namespace plangate::gates
