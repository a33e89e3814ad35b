// SPDX-License-Identifier: Apache-2.0
#include "gates/launch/expect.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <vector>

#include "engine/base/rng.h"
#include "gates/launch/bounds.h"
#include "oracle/exact/matrix.h"
#include "oracle/exact/steps.h"

namespace plangate::gates {
namespace {

using oracle::Floats;
using oracle::Vector;

// 0 where every order of summation has one answer, in floats of that many bits. Otherwise it
// allows for float32 additions over one group and then across groups, for operands that are rounded
// to `bits`, and for the scale bits that alignment drops.
float product_bound(const oracle::WeightRow& weights, const oracle::Activations& x, int bits) {
  const FloatType narrow{bits, 0x1p-14, 65504};
  const bool is_power_of_two = Grain({&x.scale, 1}).fits({1, narrow.least, 1});
  Dot whole;
  double group_squares = 0;
  double dropped = 0;
  Grain of_weights;
  Grain of_inputs;
  for (std::size_t g = 0, k = 0; k < weights.codes.size(); ++g) {
    double magnitude = 0;
    for (; k < std::min((g + 1) * weights.group, weights.codes.size()); ++k) {
      const double input = x.codes[k] * x.multipliers[k / contract::kActivationGroup];
      const double scaled = static_cast<double>(weights.codes[k]) * weights.scales[g];
      whole.sum += input * (scaled + weights.offsets[g]);
      magnitude += std::abs(input) * (std::abs(scaled) + std::abs(weights.offsets[g]));
      dropped += std::abs(input) * (std::abs(weights.codes[k]) + 1);
      if (!is_power_of_two) continue;
      of_inputs.add(static_cast<float>(input) * x.scale);
      for (const float part : {static_cast<float>(scaled), weights.scales[g], weights.offsets[g]})
        of_weights.add(part);
    }
    whole.magnitude += magnitude;
    group_squares += magnitude * magnitude;
  }
  const double scale = std::abs(x.scale);
  const double unit = of_weights.unit * of_inputs.unit;
  if (is_power_of_two && of_weights.fits(narrow) && of_inputs.fits(narrow) &&
      unit >= narrow.least &&
      of_weights.unit >= std::ldexp(1.0, weights.exponent - contract::kScaleBits) &&
      bits_of_sums(whole.sum * scale, whole.magnitude * scale, unit) <= bits)
    return 0;
  // Terms of one sign may all round one way. What cancels rounds at random.
  const auto additions = static_cast<double>(weights.group + weights.scales.size());
  const double summing =
      std::min(additions * whole.magnitude,
               additions * std::abs(whole.sum) + 16 * std::sqrt(additions * group_squares));
  const double bound = (kFloatRounding * summing + 4 * narrow.rounding() * whole.magnitude +
                        std::ldexp(dropped, weights.exponent - contract::kScaleBits)) *
                       scale;
  // A factor that underflows loses bits in the contract itself.
  const double underflow =
      std::ldexp(whole.magnitude, contract::kScaleBits - weights.exponent - 149) + 0x1p-126;
  return static_cast<float>(std::min(bound + underflow, 3e38));
}

void expect_product(Launch& launch, const Checking& checking, ThreadPool& pool) {
  const pg_gemv& op = launch.op.gemv;
  const std::size_t rows = launch.op.rows;
  std::vector<oracle::Activations> inputs(rows);
  for (std::size_t row = 0; row < rows; ++row) {
    const auto codes = elements<std::int8_t>(launch.arrays[kCodes])
                           .subspan(row * round_up(op.cols, kColStep), op.cols);
    const std::size_t groups = ceil_div(op.cols, contract::kActivationGroup);
    const auto multipliers =
        elements<std::int32_t>(launch.arrays[kMultipliers]).subspan(row * groups, groups);
    inputs[row] = {{codes.begin(), codes.end()},
                   {multipliers.begin(), multipliers.end()},
                   elements<float>(launch.arrays[kScales])[row]};
  }
  for (std::size_t i = 0; i < op.matrix_count; ++i) {
    const MatrixView& matrix = launch.weights[i]->view;
    const std::size_t outputs = op.outputs[i];
    Expected& expected = launch.expected[kFirstProduct + i];
    expected.bytes.resize(rows * outputs * (op.exact != 0 ? 8 : 4));
    if (checking.tolerance_bits && op.exact == 0) expected.bounds.resize(rows * outputs);
    // Decoding a weight costs about what eight products do.
    if (static_cast<double>((rows + 8) * outputs) * op.cols > checking.sample_above &&
        !launch.arrays[kFirstProduct + i].empty()) {
      Rng rng(checking.seed, i);
      expected.sampled.resize(outputs);
      for (std::size_t first = 0; first < outputs; first += kPanelRows)
        expected.sampled[first + rng.below(std::min(kPanelRows, outputs - first))] = true;
      expected.sampled.back() = true;
    }
    pool.for_each(matrix.layout.panels(), [&](std::size_t panel, std::size_t /*thread*/) {
      for (std::size_t n = panel * kPanelRows; n < std::min(outputs, (panel + 1) * kPanelRows);
           ++n) {
        if (!expected.sampled.empty() && !expected.sampled[n]) continue;
        const oracle::WeightRow weights = oracle::read_codes(matrix, n);
        for (std::size_t row = 0, at = n; row < rows; ++row, at += outputs) {
          op.exact != 0 ? store(&expected.bytes[8 * at], oracle::exact_sum(weights, inputs[row]))
                        : store(&expected.bytes[4 * at], oracle::product(weights, inputs[row]));
          if (!expected.bounds.empty())
            expected.bounds[at] = product_bound(weights, inputs[row], *checking.tolerance_bits);
        }
      }
    });
  }
  if (launch.op.kind != PG_LM_HEAD) return;
  Buffer& best = launch.expected.back().bytes;
  best.resize(4 * rows);
  for (std::size_t row = 0; row < rows; ++row) {
    store(&best[4 * row], oracle::argmax(elements<float>(launch.expected[kFirstProduct].bytes)
                                             .subspan(row * op.outputs[0], op.outputs[0])));
  }
}

Floats row_of(const Launch& launch, std::size_t array, std::size_t row) {
  const Floats all = elements<float>(launch.arrays[array]);
  return all.subspan(row * all.size() / launch.op.rows, all.size() / launch.op.rows);
}

// The row's ancestors and then itself.
std::vector<std::size_t> path_to(const Launch& launch, std::size_t row) {
  std::vector<std::size_t> path;
  for (auto at = static_cast<std::int32_t>(row); at >= 0;
       at = elements<std::int32_t>(launch.arrays[kParents])[at])
    path.push_back(at);
  std::reverse(path.begin(), path.end());
  return path;
}

bool continues(const Launch& launch, std::size_t row) {
  return elements<std::int32_t>(launch.arrays[kParents])[row] == static_cast<std::int32_t>(row) - 1;
}

double largest(Floats values) {
  double top = 0;
  for (const float value : values) top = std::max<double>(top, std::abs(value));
  return top;
}

void set_step_output(Launch& launch, const Vector& out, std::optional<int> bits,
                     double bound_in_units) {
  Expected& expected = launch.expected[kStepOutput];
  expected.bytes.assign(bytes_of(out).begin(), bytes_of(out).end());
  if (bits)
    expected.bounds.assign(out.size(), static_cast<float>(std::min(
                                           std::ldexp(bound_in_units, -*bits) + 0x1p-126, 3e38)));
}

void add_attention_bounds(const pg_attn& op, const oracle::KvCache& cache, Floats queries, int bits,
                          std::vector<double>& bounds) {
  const FloatType type{bits, bits == 11 ? 0x1p-14 : 0x1p-126};
  for (std::size_t head = 0; head < op.heads; ++head) {
    const std::size_t column = head / (op.heads / op.kv_heads) * op.head_dim;
    const Bounded own = bounded_attention(
        queries.subspan(head * op.head_dim, op.head_dim),
        {&cache.keys[column], &cache.values[column], cache.width, cache.keys.size() / cache.width},
        {type, type, false});
    bounds.insert(bounds.end(), own.bounds.begin(), own.bounds.end());
  }
}

void expect_attention(Launch& launch, const Checking& checking) {
  const pg_attn& op = launch.op.attn;
  const CacheShape shape(op);
  const std::size_t past = op.sequence.past;
  oracle::KvCache cache{static_cast<KvType>(op.kv_type), op.kv_heads, op.head_dim};
  // Gives byte offsets: in the position's row, and of its key and its value in the state.
  const auto for_each_slot = [&](std::size_t position, const auto& visit) {
    for (std::size_t head = 0; head < shape.kv_heads; ++head) {
      for (std::size_t d = 0; d < shape.dim; ++d)
        visit((head * shape.dim + d) * shape.element, shape.key(head, position, d) * shape.element,
              shape.value(head, position, d) * shape.element);
    }
  };
  Buffer keys(shape.kv_heads * shape.dim * shape.element);
  Buffer values(keys.size());
  for (std::size_t position = 0; position < past; ++position) {
    for_each_slot(position, [&](std::size_t at, std::size_t key, std::size_t value) {
      copy_element(&launch.state[key], shape.element, &keys[at]);
      copy_element(&launch.state[value], shape.element, &values[at]);
    });
    cache.append_stored(keys, values);
  }

  Vector out;
  std::vector<double> bounds;
  for (std::size_t row = 0; row < launch.op.rows; ++row) {
    if (!continues(launch, row)) cache.truncate(past);
    for (const std::size_t at : continues(launch, row) ? std::vector{row} : path_to(launch, row))
      cache.append(row_of(launch, kStepInputs + 1, at), row_of(launch, kStepInputs + 2, at));
    if (launch.arrays[kStepOutput].empty()) continue;
    const Vector part =
        oracle::attend({.heads = op.heads, .kv_heads = op.kv_heads, .head_dim = op.head_dim}, cache,
                       cache.keys.size() / cache.width, row_of(launch, kStepInputs, row));
    out.insert(out.end(), part.begin(), part.end());
    if (checking.tolerance_bits)
      add_attention_bounds(op, cache, row_of(launch, kStepInputs, row), *checking.tolerance_bits,
                           bounds);
  }
  // This holds whatever the values: an output is a mean of them, whose weights err by as much as
  // the scores do.
  const auto input = [&](std::size_t i) {
    return largest(elements<float>(launch.arrays[kStepInputs + i]));
  };
  const auto units = [&] {
    const double score =
        input(0) * std::max(largest(cache.keys), input(1)) * std::sqrt(op.head_dim);
    return std::max(largest(cache.values), input(2)) *
           (16 + 2.0 * (op.sequence.past + launch.op.rows) + 4 * score * (op.head_dim + 2));
  };
  set_step_output(launch, out, checking.tolerance_bits, checking.tolerance_bits ? units() : 0);
  // Twice, since the oracle rounds too.
  for (std::size_t i = 0; i < bounds.size(); ++i) {
    float& bound = launch.expected[kStepOutput].bounds[i];
    bound = static_cast<float>(std::fmin(bound, 2 * bounds[i]));
  }

  launch.expected_state = launch.state;
  if (op.sequence.commit == 0) return;
  for (std::size_t position = past; position < past + launch.op.rows; ++position) {
    for_each_slot(position, [&](std::size_t at, std::size_t key, std::size_t value) {
      const std::size_t from = position * keys.size() + at;
      std::copy_n(&cache.stored_keys[from], shape.element, &launch.expected_state[key]);
      std::copy_n(&cache.stored_values[from], shape.element, &launch.expected_state[value]);
    });
  }
}

void expect_delta_net(Launch& launch, const Checking& checking) {
  const pg_gdn& op = launch.op.gdn;
  const GdnConfig config{op.key_heads, op.value_heads, op.key_dim, op.value_dim, op.taps};
  const oracle::DeltaWeights weights{launch.weights[0]->view.floats(),
                                     launch.weights[1]->view.floats(),
                                     launch.weights[2]->view.floats()};
  oracle::DeltaState start(config);
  if (op.sequence.past != 0) {
    const Floats stored = elements<float>(launch.state);
    std::ranges::copy(stored.first(start.matrix.size()), start.matrix.begin());
    std::ranges::copy(stored.subspan(start.matrix.size()), start.history.begin());
  }
  oracle::DeltaState state = start;
  Vector out;
  for (std::size_t row = 0; row < launch.op.rows; ++row) {
    if (!continues(launch, row)) state = start;
    Vector part;
    for (const std::size_t at : continues(launch, row) ? std::vector{row} : path_to(launch, row)) {
      part = oracle::delta_step(config, weights, state, row_of(launch, kStepInputs, at),
                                row_of(launch, kStepInputs + 1, at),
                                row_of(launch, kStepInputs + 2, at));
    }
    out.insert(out.end(), part.begin(), part.end());
  }
  // Keys have unit length and the update contracts, so each row adds one chain's worth of error.
  const double mixed =
      op.taps * largest(weights.conv) *
      std::max(largest(start.history), largest(elements<float>(launch.arrays[kStepInputs])));
  const double units = std::max({mixed, largest(start.matrix), largest(state.matrix)}) *
                       launch.op.rows * 8 * (op.key_dim + op.taps + 16);
  set_step_output(launch, out, checking.tolerance_bits, units);
  if (checking.tolerance_bits) launch.state_bound = launch.expected[kStepOutput].bounds.front();

  launch.expected_state = launch.state;
  if (op.sequence.commit == 0) return;
  std::ranges::copy(
      state.history,
      std::ranges::copy(state.matrix, elements<float>(launch.expected_state).begin()).out);
}

}  // namespace

void fill_expected(Launch& launch, const Checking& checking, ThreadPool& pool) {
  launch.expected.assign(launch.arrays.size(), {});
  if (is_product(launch.op)) return expect_product(launch, checking, pool);
  launch.op.kind == PG_ATTN_STEP ? expect_attention(launch, checking)
                                 : expect_delta_net(launch, checking);
}

}  // namespace plangate::gates
