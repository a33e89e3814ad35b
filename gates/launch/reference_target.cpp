// SPDX-License-Identifier: Apache-2.0
#include "gates/launch/reference_target.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>
#include <vector>

#include "engine/host/programs.h"
#include "gates/launch/launch.h"
#include "oracle/exact/matrix.h"
#include "oracle/exact/steps.h"

namespace plangate::gates {
namespace {

// One instruction, whose operands are in memory.
class Reference {
 public:
  explicit Reference(const Bound& bound)
      : bound_(bound), op_(bound.instruction), run_(bound.arguments) {}

  void on_rows() const {
    if (reads_codes(op_)) multiply();
    if (op_.op == PG_DO_FLOAT_GEMV || (op_.op == PG_DO_LM_HEAD && op_.input_count == 1))
      multiply_floats();
    for (std::size_t row = 0; row < bound_.rows; ++row) {
      if (op_.op == PG_DO_QUANTIZE) {
        quantize(row);
      } else if (op_.op == PG_DO_LM_HEAD) {
        *out<std::uint32_t>(1, row) = oracle::argmax({out(0, row), op_.outputs[0].cols});
      } else if (op_.op != PG_DO_GEMV && op_.op != PG_DO_FLOAT_GEMV) {
        std::ranges::copy(result_for(row), out(0, row));
      }
    }
  }

  void attend(const pg_slice& slice, const pg_op& shape, std::uint8_t* state) const {
    const CacheShape slots(shape.attn);
    const auto for_each_element = [&](std::size_t position, const auto& visit) {
      for (std::size_t at = 0; at < slots.kv_heads * slots.dim; ++at)
        visit(at * slots.element,
              state + slots.key(at / slots.dim, position % slots.capacity, at % slots.dim) *
                          slots.element,
              state + slots.value(at / slots.dim, position % slots.capacity, at % slots.dim) *
                          slots.element);
    };
    oracle::KvCache cache{static_cast<KvType>(op_.kv_type), op_.kv_heads, op_.head_dim};
    Buffer keys(slots.kv_heads * slots.dim * slots.element);
    Buffer values(keys.size());
    // Under a window, what a slot holds of a later position is never seen.
    for (std::size_t position = 0; position < slice.past; ++position) {
      for_each_element(position,
                       [&](std::size_t at, const std::uint8_t* key, const std::uint8_t* value) {
                         copy_element(key, slots.element, &keys[at]);
                         copy_element(value, slots.element, &values[at]);
                       });
      cache.append_stored(keys, values);
    }
    for (std::size_t row = slice.first_row; row < slice.first_row + slice.rows; ++row) {
      const std::vector<std::size_t> path = new_path_to(slice, row);
      cache.truncate(run_.positions[path.front()]);
      for (const std::size_t at : path) cache.append(in(1, at), in(2, at));
      if (op_.output_count != 0)
        std::ranges::copy(
            oracle::attend({.heads = op_.heads, .kv_heads = op_.kv_heads, .head_dim = op_.head_dim},
                           cache, run_.positions[row] + 1, in(0, row), op_.window),
            out(0, row));
    }
    for (std::size_t position = slice.past; slice.commit != 0 && position < slice.past + slice.rows;
         ++position) {
      for_each_element(position, [&](std::size_t at, std::uint8_t* key, std::uint8_t* value) {
        copy_element(&cache.stored_keys[position * keys.size() + at], slots.element, key);
        copy_element(&cache.stored_values[position * keys.size() + at], slots.element, value);
      });
    }
  }

  void delta_net(const pg_slice& slice, float* state) const {
    const GdnConfig config{op_.key_heads, op_.value_heads, op_.key_dim, op_.value_dim, op_.taps};
    oracle::DeltaState committed(config);
    if (slice.past != 0) {
      std::copy_n(state, committed.matrix.size(), committed.matrix.begin());
      std::copy_n(state + committed.matrix.size(), committed.history.size(),
                  committed.history.begin());
    }
    oracle::DeltaState now = committed;
    for (std::size_t row = slice.first_row; row < slice.first_row + slice.rows; ++row) {
      for (const std::size_t at : new_path_to(slice, row)) {
        if (run_.parents[at] < 0) now = committed;
        const oracle::Vector result = oracle::delta_step(config, {floats(0), floats(1), floats(2)},
                                                         now, in(0, at), in(1, at), in(2, at));
        if (op_.output_count != 0) std::ranges::copy(result, out(0, at));
      }
    }
    if (slice.commit != 0) std::ranges::copy(now.history, std::ranges::copy(now.matrix, state).out);
  }

 private:
  template <class T = float>
  [[nodiscard]] std::span<const T> in(std::size_t i, std::size_t row) const {
    return {reinterpret_cast<const T*>(bound_.inputs[i]) + row * op_.inputs[i].cols,
            op_.inputs[i].cols};
  }
  template <class T = float>
  [[nodiscard]] T* out(std::size_t i, std::size_t row) const {
    return reinterpret_cast<T*>(bound_.outputs[i]) + row * op_.outputs[i].cols;
  }
  [[nodiscard]] oracle::Floats floats(std::size_t i) const { return bound_.weights[i]->floats(); }

  // The row alone if it continues the one before it, and otherwise its ancestors too.
  [[nodiscard]] std::vector<std::size_t> new_path_to(const pg_slice& slice, std::size_t row) const {
    std::vector<std::size_t> path{row};
    if (slice.first_row + run_.parents[row] + 1 == row) return path;
    while (run_.parents[path.front()] >= 0)
      path.insert(path.begin(), slice.first_row + run_.parents[path.front()]);
    return path;
  }

  void multiply() const {
    const std::size_t cols = op_.inputs[0].cols;
    std::vector<oracle::Activations> rows;
    for (std::size_t row = 0; row < bound_.rows; ++row) {
      const auto* codes =
          reinterpret_cast<const std::int8_t*>(bound_.inputs[0]) + row * round_up(cols, kColStep);
      const std::span multipliers = in<std::int32_t>(1, row);
      rows.push_back(
          {{codes, codes + cols}, {multipliers.begin(), multipliers.end()}, in(2, row)[0]});
    }
    for (std::size_t i = 0; i < op_.weight_count; ++i) {
      for (std::size_t n = 0; n < op_.outputs[i].cols; ++n) {
        const oracle::WeightRow weights = oracle::read_codes(*bound_.weights[i], n);
        for (std::size_t row = 0; row < rows.size(); ++row)
          op_.scheme == PG_I8_DYNAMIC
              ? store(out(i, row) + n, oracle::product(weights, rows[row]))
              : store(out<std::int64_t>(i, row) + n, oracle::exact_sum(weights, rows[row]));
      }
    }
  }

  void multiply_floats() const {
    for (std::size_t i = 0; i < op_.weight_count; ++i) {
      for (std::size_t n = 0; n < op_.outputs[i].cols; ++n) {
        const oracle::Vector weights = oracle::read_floats(*bound_.weights[i], n);
        for (std::size_t row = 0; row < bound_.rows; ++row)
          out(i, row)[n] = oracle::chain(in(0, row), weights.data());
      }
    }
  }

  void quantize(std::size_t row) const {
    const InputFormat format = input_format(op_);
    const oracle::Activations x = oracle::quantize_as(in(0, row), format);
    const std::size_t padded = round_up(x.codes.size(), kColStep);
    std::uint8_t* codes = bound_.outputs[0] + row * padded;
    for (std::size_t k = 0; k < padded; ++k) {
      const int code = k < x.codes.size() ? x.codes[k] + format.zero_point : 0;
      if (format.planes() == 2) codes[k] = (code + 128) >> 8;
      codes[(format.planes() - 1) * bound_.rows * padded + k] = code;
    }
    std::ranges::copy(x.multipliers, out<std::int32_t>(1, row));
    *out(2, row) = x.scale;
  }

  [[nodiscard]] oracle::Vector rescale(std::size_t row) const {
    oracle::Vector y(op_.outputs[0].cols);
    for (std::size_t n = 0; n < y.size(); ++n) {
      std::int64_t sum = in<std::int64_t>(0, row)[n];
      if (input_format(op_).planes() == 2)
        sum = 256 * sum + in<std::int64_t>(0, bound_.rows + row)[n];
      if (bound_.table != nullptr) sum -= load<std::int64_t>(bound_.table + 8 * n);
      const int exponent = oracle::read_codes(*bound_.weights[0], n).exponent;
      y[n] = static_cast<float>(sum) *
             (oracle::power_of_two(exponent - contract::kScaleBits) * in(1, row)[0]);
    }
    return y;
  }

  [[nodiscard]] oracle::Vector mix(std::size_t row) const {
    oracle::Vector sum(op_.outputs[0].cols);
    for (std::size_t choice = 0; choice < op_.inputs[0].cols; ++choice) {
      const auto expert = static_cast<std::size_t>(in(0, row)[choice]);
      const std::span members = members_of(run_, expert);
      const oracle::Floats result =
          expert + 1 == run_.group_count
              ? in(3, row)
              : oracle::Floats(in(2, std::ranges::find(members, row) - members.begin()).data() +
                                   std::size_t{run_.group_starts[expert]} *
                                       op_.inputs[2].group_stride / sizeof(float),
                               sum.size());
      sum = oracle::mix(sum, in(1, row)[choice], result);
    }
    return sum;
  }

  [[nodiscard]] oracle::Vector gather(std::size_t row) const {
    const std::size_t from = op_.group < 0 ? row : members_of(run_, op_.group)[row];
    oracle::Vector y(op_.outputs[0].cols);
    for (std::size_t i = 0; i < y.size(); ++i) {
      const std::size_t at =
          std::size_t{load<std::uint32_t>(bound_.table + i / op_.block * 4)} * op_.block +
          i % op_.block;
      y[i] = in(at / op_.inputs[0].cols, from)[at % op_.inputs[0].cols];
    }
    return y;
  }

  [[nodiscard]] oracle::Vector hadamard(oracle::Floats x) const {
    if (op_.weight_count == 0) return oracle::hadamard(x, op_.block);
    return op_.signs_last != 0 ? oracle::multiply(oracle::hadamard(x, op_.block), floats(0))
                               : oracle::hadamard(oracle::multiply(x, floats(0)), op_.block);
  }

  [[nodiscard]] oracle::Vector result_for(std::size_t row) const {
    switch (op_.op) {
      case PG_DO_EMBED:
        return oracle::read_floats(*bound_.weights[0], run_.tokens[row]);
      case PG_DO_RMS_NORM:
        return oracle::rms_norm(in(0, row), floats(0), op_.constant);
      case PG_DO_LAYER_NORM:
        return oracle::layer_norm(in(0, row), floats(0), floats(1), op_.constant);
      case PG_DO_ADD:
        return oracle::add(in(0, row), op_.weight_count != 0 ? floats(0) : in(1, row));
      case PG_DO_ADD_POSITION:
        return oracle::add(in(0, row), floats(0).subspan(run_.positions[row] * in(0, row).size(),
                                                         in(0, row).size()));
      case PG_DO_ROPE:
        return oracle::rope(in(0, row), op_.block, run_.positions[row], floats(0), op_.constant);
      case PG_DO_SIGMOID_GATE:
        return oracle::sigmoid_gate(in(0, row), in(1, row));
      case PG_DO_SILU_GATE:
        return oracle::silu_gate(in(0, row), in(1, row));
      case PG_DO_ACTIVATE:
        return oracle::activate(static_cast<Nonlinearity>(op_.activation), in(0, row),
                                op_.input_count == 2 ? in(1, row) : oracle::Floats());
      case PG_DO_SCALE:
        return oracle::scale(in(0, row), op_.constant);
      case PG_DO_HADAMARD:
        return hadamard(in(0, row));
      case PG_DO_MIX:
        return mix(row);
      case PG_DO_GATHER:
        return gather(row);
      default:
        return rescale(row);
    }
  }

  const Bound& bound_;
  const pg_instruction& op_;
  const pg_arguments& run_;
};

// It takes only its memory and its walk through a segment from the host.
class ReferenceTarget final : public HostPrograms {
 public:
  explicit ReferenceTarget(ThreadPool& pool) : HostPrograms(host_kernels(Isa::kScalar), pool) {}

 private:
  pg_receipt run_instruction(const pg_instruction& instruction,
                             const pg_arguments& arguments) override {
    Bound bound(instruction, arguments, [this](const OperandRange& range) {
      return address(range.buffer, range.offset, range.bytes());
    });
    for (std::size_t i = 0; i < instruction.weight_count; ++i)
      bound.weights[i] = &tensor(instruction.weights[i].handle);
    const Reference reference(bound);
    if (!is_step(instruction)) reference.on_rows();
    for (std::size_t i = 0; is_step(instruction) && i < arguments.sequence_count; ++i) {
      const pg_op shape =
          step_shape(instruction, arguments.states[i * arguments.state_count + instruction.state]);
      std::uint8_t* state = address(sequence_of(shape).buffer, 0, state_bytes(shape));
      shape.kind == PG_ATTN_STEP
          ? reference.attend(arguments.sequences[i], shape, state)
          : reference.delta_net(arguments.sequences[i], reinterpret_cast<float*>(state));
    }
    return {};
  }
};

}  // namespace

std::unique_ptr<Target> reference_target(ThreadPool& pool) {
  return std::make_unique<ReferenceTarget>(pool);
}

}  // namespace plangate::gates
