// SPDX-License-Identifier: Apache-2.0
#include "gates/checks/kernels/make.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <span>
#include <utility>

#include "engine/host/kernels.h"
#include "engine/target/guarded.h"

namespace plangate::gates {
namespace {

void fill_codes(std::span<std::int8_t> codes, Codes fill, int low, int high, Rng& rng) {
  const std::size_t hot = rng.below(codes.size());
  // Each code takes 16 random bits, whether it reads them or not.
  const auto each = [&](const auto& code) {
    constexpr std::size_t kAtOnce = 64;
    for (std::size_t first = 0; first < codes.size(); first += kAtOnce) {
      const std::size_t count = std::min(kAtOnce, codes.size() - first);
      std::array<std::uint16_t, kAtOnce> bits{};
      for (std::size_t i = 0; i < count; i += 4) store(&bits[i], rng.next());
      std::array<std::int8_t, kAtOnce> made{};
      for (std::size_t i = 0; i < kAtOnce; ++i)
        made[i] = static_cast<std::int8_t>(code(bits[i], first + i));
      std::copy_n(made.begin(), count, &codes[first]);
    }
  };
  const auto random = [=](int bits) {
    return low + (bits * static_cast<std::uint16_t>(high - low + 1) >> 16);
  };
  const auto end = [=](int bits) { return (bits & 1) != 0 ? high : low; };
  switch (fill) {
    case Codes::kRandom:
      return each([=](int bits, std::size_t /*k*/) { return random(bits); });
    case Codes::kBothEnds:
      return each([=](int bits, std::size_t /*k*/) { return end(bits); });
    case Codes::kSparse:
      return each([=](int bits, std::size_t /*k*/) { return (bits & 14) == 0 ? random(bits) : 0; });
    case Codes::kOneHot:
      return each([=](int bits, std::size_t k) { return k == hot ? end(bits) : 0; });
    default:
      const int same = fill == Codes::kAllHighest ? high : fill == Codes::kAllLowest ? low : 0;
      each([=](int /*bits*/, std::size_t /*k*/) { return same; });
  }
}

float signed_magnitude(int low_exponent, int high_exponent, Rng& rng) {
  return std::ldexp(rng.uniform(1, 2) * (rng.one_in(2) ? 1.0F : -1.0F),
                    rng.between(low_exponent, high_exponent));
}

std::uint16_t make_scale(Scales fill, ScaleType type, int row_exponent, Rng& rng) {
  const bool half = type == ScaleType::kF16;
  switch (fill) {
    case Scales::kOrdinary:
      return scale_bits(signed_magnitude(-8, -5, rng), type);
    case Scales::kLargest:
      return half ? 0x7bff : 0x477f;
    case Scales::kSpread:
      return rng.one_in(8)
                 ? rng.pick<std::uint16_t>({0, 0x8000})
                 : scale_bits(signed_magnitude(row_exponent - 26, row_exponent, rng), type);
    case Scales::kTiny:
      return half ? rng.below(0x500) | (rng.one_in(2) ? 0x8000 : 0)
                  : to_bf16(signed_magnitude(row_exponent - 120, row_exponent - 110, rng));
    case Scales::kHuge: {
      // Many rows have the very highest exponent.
      const int top = (half ? 15 : 127) - std::max(row_exponent, 0) * (half ? 0 : 7);
      return scale_bits(signed_magnitude(top - 2, top, rng) * 0.99F, type);
    }
    default:
      return scale_bits(std::ldexp(1.0F, rng.between(-12, 0)), type);
  }
}

float make_row_scale(Scales fill, Rng& rng) {
  switch (fill) {
    case Scales::kOrdinary:
      return std::abs(signed_magnitude(-20, -12, rng));
    case Scales::kLargest:
      return std::abs(signed_magnitude(-30, 10, rng));
    case Scales::kSpread:
      return rng.one_in(12) ? rng.pick({0.0F, std::nanf("")})
                            : std::abs(signed_magnitude(-60, 100, rng));
    case Scales::kTiny:
      return std::abs(signed_magnitude(-116, -25, rng));
    case Scales::kHuge:  // Or tiny, which brings a huge weight's product back within range.
      return std::abs(rng.one_in(2) ? signed_magnitude(40, 110, rng)
                                    : signed_magnitude(-116, -60, rng));
    default:
      return std::ldexp(1.0F, rng.between(-20, 0));
  }
}

void set_floats(Buffer& array, Values values, Rng& rng) {
  std::ranges::copy(make_floats(array.size() / sizeof(float), values, rng),
                    elements<float>(array).begin());
}

SharedTensor make_parameter(std::size_t rows, std::size_t cols, const std::function<float()>& value,
                            Rng& rng) {
  std::vector<float> values(rows * cols);
  std::ranges::generate(values, value);
  const Layout layout{kPlainFloats, rows, cols};
  return CaseTensor::owning(layout, encode_floats(layout, values), sizeof(float) * rng.below(64));
}

// On an end of the exponential's range, next to one, or near them.
float near_exp_limit(Rng& rng) {
  const float limit = rng.pick({-contract::kExpMin, contract::kExpMax});
  return rng.pick({limit, limit, std::nextafter(limit, 0.0F), std::nextafter(limit, 100.0F),
                   rng.uniform(85, 90), rng.uniform(86, 87)});
}

// There the exponential is so small or so large that any other term would swallow its error.
void aim_at_exp_limits(Launch& launch, Rng& rng) {
  const auto input = [&](std::size_t i) { return elements<float>(launch.arrays[kStepInputs + i]); };
  if (launch.op.kind == PG_GDN_STEP) {
    // The decay is then the old state's only factor, and beta a new state's.
    for (float& decay : input(1)) decay = near_exp_limit(rng);
    for (float& beta : input(2)) beta = rng.one_in(4) ? -200 : -near_exp_limit(rng);
    return;
  }
  // The new keys outscore the cached ones by that much, and add nothing, not even to the sign of
  // a zero.
  const std::size_t dim = launch.op.attn.head_dim;
  for (std::size_t i = 0; i < input(0).size(); ++i)
    input(0)[i] = i % dim == 0 ? std::sqrt(static_cast<float>(dim)) : 0;
  for (std::size_t i = 0; i < input(1).size(); i += dim) input(1)[i] = near_exp_limit(rng);
  std::ranges::fill(input(2), -0.0F);
}

Launch step_inputs(pg_op op, const StepFill& fill, Rng& rng) {
  op.rows = fill.rows;
  op.component = fill.rows <= kMaxDecodeRows ? PG_DECODE : PG_PREFILL;
  sequence_of(op).past = fill.past;
  sequence_of(op).commit = fill.use == StepUse::kCommit || fill.use == StepUse::kCommitOnly ? 1 : 0;
  Launch launch(op);
  const auto parents = elements<std::int32_t>(launch.arrays[kParents]);
  const auto positions = elements<std::int32_t>(launch.arrays[kPositions]);
  for (int row = 0; row < static_cast<int>(fill.rows); ++row) {
    parents[row] = fill.use == StepUse::kTree && rng.one_in(2) ? rng.between(-1, row - 1) : row - 1;
    positions[row] =
        parents[row] < 0 ? static_cast<std::int32_t>(fill.past) : positions[parents[row]] + 1;
  }
  for (std::size_t array = kStepInputs; array < kStepOutput; ++array)
    set_floats(launch.arrays[array], fill.values, rng);
  if (fill.values == Values::kExpLimits || fill.values == Values::kUnderflowing)
    aim_at_exp_limits(launch, rng);
  if (fill.values == Values::kOpposed) {
    for (float& query : elements<float>(launch.arrays[kStepInputs])) query = -query;
  }
  if (fill.use == StepUse::kCommitOnly) launch.arrays[kStepOutput].clear();
  return launch;
}

void fill_int8_head(Launch& launch, std::size_t head, std::span<const float> both) {
  const CacheShape shape(launch.op.attn);
  std::vector<std::int8_t> codes(shape.dim);
  for (std::size_t i = 0; i < both.size() / shape.dim; ++i) {
    host_kernels(Isa::kScalar).to_int8(&both[i * shape.dim], codes.data(), launch.op.attn.head_dim);
    for (std::size_t d = 0; d < shape.dim; ++d)
      store(&launch.state[i % 2 == 0 ? shape.key(head, i / 2, d) : shape.value(head, i / 2, d)],
            codes[d]);
  }
}

void fill_cache(Launch& launch, Values values, Rng& rng) {
  const CacheShape shape(launch.op.attn);
  const std::size_t past = launch.op.attn.sequence.past;
  const auto put = [&](std::size_t slot, float value) {
    shape.element == 2 ? store(&launch.state[2 * slot], to_f16(value))
                       : store(&launch.state[4 * slot], value);
  };
  for (std::size_t head = 0; head < shape.kv_heads; ++head) {
    const std::vector<float> both = make_floats(2 * past * shape.dim, values, rng);
    if (shape.element == 1) {
      fill_int8_head(launch, head, both);
      continue;
    }
    for (std::size_t position = 0, at = 0; position < past; ++position) {
      for (std::size_t d = 0; d < shape.dim; ++d) {
        put(shape.key(head, position, d), both[at++]);
        put(shape.value(head, position, d), both[at++]);
      }
    }
  }
}

}  // namespace

SharedTensor make_matrix(const Layout& layout, Fill fill, Rng& rng,
                         std::optional<std::size_t> offset,
                         const std::function<void(std::size_t, CodeRow&)>& edit) {
  const Format& format = layout.format;
  Buffer bytes = encode_matrix(layout, [&](std::size_t index, CodeRow& row) {
    fill_codes(std::span(row.codes).first(layout.cols), fill.codes, min_code(format.kind),
               max_code(format.kind), rng);
    const int exponent = rng.between(-14, 14);
    for (auto* list : {&row.scales, &row.offsets}) {
      for (std::uint16_t& bits : *list) bits = make_scale(fill.scales, format.scale, exponent, rng);
    }
    if (fill.one_scale) std::ranges::fill(row.scales, std::uint16_t{row.scales.front()});
    if (edit) edit(index, row);
  });
  return CaseTensor::owning(layout, std::move(bytes),
                            offset.value_or(kVectorBytes * rng.below(40)));
}

Launch make_product(OpKind op, std::vector<SharedTensor> matrices, std::size_t rows, Fill fill,
                    Rng& rng, bool exact) {
  pg_op shape = make_op(op, rows, rows <= kMaxDecodeRows ? Component::kDecode : Component::kPrefill,
                        op == OpKind::kLmHead ? Role::kHead : Role::kFfnIn, 0);
  const std::size_t cols = matrices.front()->view.layout.cols;
  shape.gemv.cols = cols;
  shape.gemv.exact = exact ? 1 : 0;
  for (const SharedTensor& matrix : matrices)
    shape.gemv.outputs[shape.gemv.matrix_count++] = matrix->view.layout.rows;
  Launch launch(shape);
  launch.weights = std::move(matrices);
  for (std::size_t row = 0; row < rows; ++row) {
    const Codes codes =
        fill.codes == Codes::kRandom && rows > 2 && rng.one_in(40) ? Codes::kZero : fill.codes;
    fill_codes(
        elements<std::int8_t>(launch.arrays[kCodes]).subspan(row * round_up(cols, kColStep), cols),
        codes, -128, 127, rng);
    elements<float>(launch.arrays[kScales])[row] = make_row_scale(fill.scales, rng);
  }
  for (std::int32_t& multiplier : elements<std::int32_t>(launch.arrays[kMultipliers])) {
    multiplier = fill.one_scale                        ? 1
                 : fill.scales == Scales::kLargest     ? contract::kMaxMultiplier
                 : fill.scales == Scales::kPowersOfTwo ? 1 << rng.below(10)
                                                       : rng.between(1, contract::kMaxMultiplier);
  }
  return launch;
}

std::vector<float> make_floats(std::size_t count, Values values, Rng& rng) {
  std::vector<float> floats(count);
  const float shared = rng.uniform(-1, 1);
  if (values == Values::kOrdinary) {
    for (float& value : floats) value = rng.uniform(-1.5F, 1.5F);
    return floats;
  }
  bool zeros = false;
  for (float& value : floats) {
    value = rng.uniform(-1.5F, 1.5F);
    if (values == Values::kLarge) value *= rng.pick({1.0F, 10.0F, 60.0F, 150.0F});
    if (values == Values::kPastHalf && rng.one_in(60))
      value = std::copysign(rng.pick({65504.0F, 65519.0F, 65520.0F, 1e5F}), value);
    if (values == Values::kTiny) value = signed_magnitude(-28, -10, rng);
    // Half way between two f16 values, or all alike so that scores tie.
    if (values == Values::kTies)
      value = shared < 0
                  ? shared
                  : std::bit_cast<float>((std::bit_cast<std::uint32_t>(value) & ~0x1fffU) | 0x1000);
    if (values == Values::kExpLimits && rng.one_in(6)) value = 0;
    if (values == Values::kUnderflowing) value *= 1e-12F;
    if (values == Values::kOpposed) value = std::abs(value);
    if (values == Values::kWithZeros && rng.one_in(150)) zeros = !zeros;
    if (values == Values::kWithZeros && zeros) value = 0;
  }
  return floats;
}

Launch make_step(const pg_op& shape, const StepFill& fill, Rng& rng) {
  Launch launch = step_inputs(shape, fill, rng);
  launch.state.assign(state_bytes(launch.op), kGuardByte);
  if (shape.kind == PG_ATTN_STEP) {
    fill_cache(launch, fill.values, rng);
    return launch;
  }
  if (fill.past != 0) set_floats(launch.state, fill.values, rng);
  const std::size_t heads = shape.gdn.value_heads;
  const bool bare_decay = fill.values == Values::kExpLimits;
  launch.weights = {
      make_parameter(
          shape.gdn.taps, channels_of(shape.gdn), [&] { return rng.uniform(-1, 1); }, rng),
      make_parameter(
          1, heads,
          [&] {
            return bare_decay ? -1
                              : -std::abs(signed_magnitude(
                                    -9, fill.values == Values::kLarge ? 60 : 2, rng));
          },
          rng),
      make_parameter(
          1, heads, [&] { return bare_decay ? 0 : rng.uniform(-4, 1); }, rng)};
  return launch;
}

Launch continue_step(const Launch& previous, const StepFill& fill, Rng& rng) {
  Launch launch = step_inputs(previous.op, fill, rng);
  launch.weights = previous.weights;
  launch.state = previous.expected_state;
  launch.chain = previous.chain;
  launch.chain_step = previous.chain_step + 1;
  return launch;
}

std::vector<OpKind> served_ops(const pg_caps& caps) {
  std::vector<OpKind> kinds(kTargetOps.begin(), kTargetOps.end());
  std::erase_if(kinds, [&](OpKind kind) { return (caps.ops & PG_BIT(abi_kind(kind))) == 0; });
  return kinds;
}

bool has_room_for_small(const pg_caps& caps) {
  constexpr std::size_t kRoom = 64 << 10;
  const bool has_steps = (caps.ops & (PG_BIT(PG_ATTN_STEP) | PG_BIT(PG_GDN_STEP))) != 0;
  return caps.max_resident_bytes >= kRoom && (!has_steps || caps.max_buffer_bytes >= kRoom);
}

Launch make_small(OpKind kind, const pg_caps& caps, const Format& format, Rng& rng) {
  if (kind == OpKind::kGemv || kind == OpKind::kLmHead) {
    const Layout layout{format, std::min(caps.max_outputs, 17U), std::min(caps.max_inputs, 32U)};
    return make_product(kind, {make_matrix(layout, {}, rng)}, 1, {}, rng);
  }
  const bool attends = kind == OpKind::kAttnStep;
  const std::size_t dim = std::min(caps.max_head_dim, 4U);
  pg_op op = make_op(kind, 1, Component::kDecode, attends ? Role::kAttn : Role::kGdn, 0);
  attends ? set_shape(op.attn, {.heads = 2, .kv_heads = 1, .head_dim = dim},
                      static_cast<KvType>(std::countr_zero(caps.kv_types)), PG_KEY_PAGE)
          : set_shape(op.gdn, {1, 2, dim, dim, 2});
  return make_step(op, {1, 3, StepUse::kLookOnly}, rng);
}

}  // namespace plangate::gates
