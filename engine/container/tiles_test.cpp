// SPDX-License-Identifier: Apache-2.0
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "engine/base/rng.h"
#include "engine/host/kernels.h"
#include "engine/quantize/exact.h"
#include "engine/quantize/nearest.h"
#include "oracle/exact/matrix.h"

namespace plangate {
namespace {

std::size_t between(std::size_t low, std::size_t high) {
  return *rc::gen::resize(100, rc::gen::inRange(low, high + 1));
}

std::vector<float> any_row() {
  Rng rng(between(0, 1 << 30));
  std::vector<float> row(between(1, 700));
  const int exponent = rng.between(-30, 30);
  for (float& value : row) value = std::ldexp(rng.uniform(-1, 1), exponent + rng.between(0, 6));
  return row;
}

CodeRow random_codes(const Format& format, std::size_t cols, Rng rng) {
  CodeRow row;
  row.reset(format, cols);
  for (std::size_t k = 0; k < cols; ++k)
    row.codes[k] =
        static_cast<std::int8_t>(rng.between(min_code(format.kind), max_code(format.kind)));
  for (auto* list : {&row.scales, &row.offsets}) {
    for (std::uint16_t& bits : *list) bits = scale_bits(rng.uniform(-2, 2), format.scale);
  }
  return row;
}

RC_GTEST_PROP(Tiles, BothDecodersGiveBackWhatWasEncoded, ()) {
  Format format{static_cast<Kind>(between(0, 3)), std::size_t{32} << between(0, 2),
                static_cast<ScaleType>(between(0, 1))};
  if (format.kind == Kind::kT2)
    format = {Kind::kT2, 128, format.scale, static_cast<TileOrder>(between(0, 1))};
  const Layout layout{format, between(1, 70), between(1, 600)};
  const auto bytes = encode_matrix(layout, [&](std::size_t row, CodeRow& out) {
    out = random_codes(format, layout.cols, Rng(row));
  });
  const std::size_t row = between(0, layout.rows - 1);
  const CodeRow expected = random_codes(format, layout.cols, Rng(row));
  CodeRow found;
  get_codes({layout, bytes.data()}, row, found);
  RC_ASSERT(found.codes == expected.codes && found.scales == expected.scales &&
            found.offsets == expected.offsets);
  std::vector<float> values(layout.cols);
  expected.to_floats(format, values);
  RC_ASSERT(oracle::read_floats({layout, bytes.data()}, row) == values);
}

TEST(Tiles, AWholeT2TileIsTwoAndAnEighthBitsAWeight) {
  EXPECT_EQ((Layout{{Kind::kT2, 128}, 32, 256}.panel_bytes()), 2176U);
}

TEST(Tiles, OddWidthsCostLittle) {
  const Layout layout{{Kind::kI8, 128}, 151669, 576};
  EXPECT_LT(static_cast<double>(layout.bytes()) / (151669.0 * 576 * 8.125 / 8), 1.01);
}

TEST(Tiles, CountsScalesThatAlignmentTruncates) {
  const Layout layout{{Kind::kT2, 128}, 1, 384};
  std::vector<std::uint8_t> panel(layout.panel_bytes());
  const CodeRow row{std::vector<std::int8_t>(384),
                    {to_f16(1), to_f16(0x1.004p-13F), to_f16(0x1.004p-14F)}};
  EXPECT_EQ(put_codes(layout, row, panel.data(), 0).truncated, 1U);
}

RC_GTEST_PROP(RoundToNearest, Int8LandsWithinHalfAStepAndNeverClips, ()) {
  const std::vector<float> row = any_row();
  const Format format{Kind::kI8, 64, ScaleType::kBf16};
  CodeRow codes;
  round_to_nearest(row, format, 64, codes);
  for (std::size_t k = 0; k < row.size(); ++k) {
    const double scale = from_bf16(codes.scales[k / 64]);
    // Two roundings can move a quotient of up to 127 before it is rounded.
    RC_ASSERT(codes.codes[k] != -128 &&
              std::abs(codes.codes[k] * scale - row[k]) <= scale * (0.5 + 127 * 0x1p-23));
  }
}

RC_GTEST_PROP(Quantize, ActivationsLandWithinHalfAStep, ()) {
  const std::vector<float> row = any_row();
  std::vector<std::int8_t> codes(round_up(row.size(), kColStep));
  std::vector<std::int32_t> multipliers(ceil_div(row.size(), 128));
  const double scale =
      host_kernels(best_isa()).quantize(row.data(), row.size(), codes.data(), multipliers.data());
  for (std::size_t k = 0; k < row.size(); ++k) {
    const double step = multipliers[k / 128] * scale;
    RC_ASSERT(codes[k] != -128 && multipliers[k / 128] <= 1023 &&
              std::abs(codes[k] * step - row[k]) <= step * (0.5 + 127 * 0x1p-22));
  }
}

RC_GTEST_PROP(ExactFit, TernaryRowsFitAndOneStrayWeightDoesNot, ()) {
  const Format format{Kind::kT2, 128};
  std::vector<float> row(between(2, 600));
  random_codes(format, row.size(), Rng(between(0, 1000))).to_floats(format, row);
  CodeRow codes;
  RC_ASSERT(fit_ternary(row, format, codes));
  std::vector<float> back(row.size());
  codes.to_floats(format, back);
  RC_ASSERT(back == row);
  row[0] = 4;
  row[1] = 3;
  RC_ASSERT(!fit_ternary(row, format, codes));
}

RC_GTEST_PROP(ExactFit, RegroupingKeepsEveryValueOrDeclines, ()) {
  const Format from{Kind::kT2, 32};
  const Format to{Kind::kI4, std::size_t{32} << between(0, 2)};
  Rng rng(between(0, 1 << 30));
  std::vector<float> before(between(1, 200));
  CodeRow row = random_codes(from, before.size(), rng);
  const bool alike = rng.one_in(2);
  for (std::uint16_t& scale : row.scales)
    scale =
        rng.pick<std::uint16_t>({0, 0x3c00, static_cast<std::uint16_t>(alike ? 0x3c00 : 0x4000)});
  CodeRow regrouped;
  const bool fitted = fit_codes(row, from, before.size(), to, regrouped);
  RC_ASSERT(fitted || !alike);
  std::vector<float> after(before.size());
  row.to_floats(from, before);
  if (fitted) regrouped.to_floats(to, after);
  RC_ASSERT(!fitted || after == before);
}

}  // namespace
}  // namespace plangate
