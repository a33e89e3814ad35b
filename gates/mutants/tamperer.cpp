// SPDX-License-Identifier: Apache-2.0
#include "gates/mutants/tamperer.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "oracle/exact/math.h"

namespace plangate::gates {

void Tamperer::load_block(const pg_block& block, std::span<pg_handle> handles) {
  inner().load_block(block, handles);
  for (std::size_t i = 0; i < handles.size(); ++i)
    tensors_[handles[i]] = {layout_of(block.tensors[i]), block.base + block.tensors[i].offset};
}

void Tamperer::run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) {
  for (std::size_t i = 0; i < ops.size(); ++i) launch(ops[i], receipts[i]);
}

std::int32_t plain_dot(const GroupTerm& term) {
  return std::inner_product(term.weights.begin(), term.weights.end(), term.inputs.begin(), 0);
}

void Tamperer::multiply(const pg_op& op, const std::function<std::int32_t(const GroupTerm&)>& dot,
                        const std::function<float(std::int64_t)>& to_float) const {
  const pg_gemv& gemv = op.gemv;
  const std::size_t padded = round_up(gemv.cols, kColStep);
  CodeRow weights;
  for (std::size_t i = 0; i < gemv.matrix_count; ++i) {
    const MatrixView& matrix = tensors_.at(gemv.matrices[i]);
    const Format& format = matrix.layout.format;
    const std::size_t outputs = gemv.outputs[i];
    std::vector<std::int64_t> sums(op.rows * outputs);
    std::vector<float> floats(sums.size());
    for (std::size_t n = 0; n < outputs; ++n) {
      get_codes(matrix, n, weights);
      const float unit =
          power_of_two(load<std::int8_t>(matrix.data + matrix.layout.exponents_offset() + n) -
                       contract::kScaleBits);
      const auto aligned = [&](std::uint16_t bits) {
        return static_cast<std::int64_t>(scale_value(bits, format.scale) / unit);
      };
      for (std::size_t row = 0, at = n; row < op.rows; ++row, at += outputs) {
        for (std::size_t g = 0, first = 0; first < padded; ++g, first += format.group) {
          const std::span inputs(gemv.codes + row * padded + first,
                                 std::min(format.group, padded - first));
          const std::int64_t multiplier =
              gemv.multipliers[row * ceil_div(gemv.cols, contract::kActivationGroup) +
                               first / contract::kActivationGroup];
          const float scale = scale_value(weights.scales[g], format.scale) *
                              static_cast<float>(multiplier) * gemv.scales[row];
          sums[at] += dot({{&weights.codes[first], inputs.size()}, inputs, format.kind, scale}) *
                      multiplier * aligned(weights.scales[g]);
          if (!weights.offsets.empty())
            sums[at] += std::accumulate(inputs.begin(), inputs.end(), 0) * multiplier *
                        aligned(weights.offsets[g]);
        }
        floats[at] = (to_float ? to_float(sums[at]) : static_cast<float>(sums[at])) *
                     (unit * gemv.scales[row]);
      }
    }
    if (gemv.out[i] != nullptr)
      std::ranges::copy(gemv.exact != 0 ? bytes_of(sums) : bytes_of(floats),
                        static_cast<std::uint8_t*>(gemv.out[i]));
    for (std::size_t row = 0; op.kind == PG_LM_HEAD && row < op.rows; ++row)
      gemv.best[row] = oracle::argmax(std::span(floats).subspan(row * outputs, outputs));
  }
}

Buffer Tamperer::read_state(const pg_op& op) {
  Buffer state(state_bytes(op));
  inner().read(sequence_of(op).buffer, sequence_of(op).offset, state);
  return state;
}

void Tamperer::write_state(const pg_op& op, const Buffer& state, std::size_t first,
                           std::size_t end) {
  inner().write(sequence_of(op).buffer, sequence_of(op).offset + first,
                Bytes(state).subspan(first, end - first));
}

}  // namespace plangate::gates
