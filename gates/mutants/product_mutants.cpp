// SPDX-License-Identifier: Apache-2.0
// Faults of arithmetic, layout, launches and limits.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <numeric>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "gates/mutants/catalogue.h"

namespace plangate::gates {
namespace {

// Leaves the steps alone.
struct ProductFault : Tamperer {
  using Tamperer::Tamperer;
  void launch(pg_op op, pg_receipt& /*receipt*/) final {
    is_product(op) ? product(op) : static_cast<void>(inner().submit(op));
  }
  virtual void product(pg_op op) { fault_(*this, op); }
};

void saturating_sum(Tamperer& target, pg_op op) {
  target.multiply(op, [](const GroupTerm& term) {
    if (term.kind != Kind::kT2) return plain_dot(term);
    int sum = 0;
    for (std::size_t k = 0; k < term.inputs.size(); ++k)
      sum = std::clamp(sum + (term.weights[k] + 8) * term.inputs[k], -32768, 32767);
    return sum - 8 * std::accumulate(term.inputs.begin(), term.inputs.end(), 0);
  });
}

void wrapping_negation(Tamperer& target, pg_op op) {
  target.multiply(op, [](const GroupTerm& term) {
    int sum = 0;
    for (std::size_t k = 0; k < term.inputs.size(); ++k)
      sum += term.weights[k] == -1 ? static_cast<std::int8_t>(-term.inputs[k])
                                   : term.weights[k] * term.inputs[k];
    return sum;
  });
}

void underflowing_scales(Tamperer& target, pg_op op) {
  target.multiply(op, [&](const GroupTerm& term) {
    return op.rows < 32 && std::abs(term.scale) < 0x1p-24F ? 0 : plain_dot(term);
  });
}

void rounding_down(Tamperer& target, pg_op op) {
  target.multiply(op, plain_dot, [](std::int64_t sum) {
    const auto nearest = static_cast<float>(sum);
    return static_cast<long double>(nearest) > static_cast<long double>(sum)
               ? std::nextafter(nearest, -INFINITY)
               : nearest;
  });
}

void reversed_fields(Tamperer& target, pg_op op) {
  target.multiply(op, [](const GroupTerm& term) {
    int sum = 0;
    for (std::size_t k = 0; k < term.inputs.size(); ++k)
      sum += term.weights[term.kind == Kind::kT2 ? k ^ 12 : k] * term.inputs[k];
    return sum;
  });
}

// Loads a copy of each matrix, whose last tile loses its last codes if it is partial.
struct DamagedLastTile : Tamperer {
  using Tamperer::Tamperer;
  void load_block(const pg_block& block, std::span<pg_handle> handles) override {
    for (std::size_t i = 0; i < handles.size(); ++i) {
      pg_tensor tensor = block.tensors[i];
      const MatrixView view{layout_of(tensor), block.base + tensor.offset};
      Buffer copy(view.data, view.data + tensor.bytes);
      if (!view.layout.is_plain() && tensor.cols % kTileCols != 0) {
        copy = encode_matrix(view.layout, [&](std::size_t row, CodeRow& out) {
          get_codes(view, row, out);
          out.codes[tensor.cols - 1] = 0;
        });
      }
      tensor.offset = 0;
      inner().load_block({copy.data(), -1, 1, &tensor}, handles.subspan(i, 1));
      copies[handles[i]] = std::move(copy);
    }
  }
  std::map<pg_handle, Buffer> copies;
};

// Changes what the real kernel wrote, knowing what was there before.
struct OutputFault : ProductFault {
  using ProductFault::ProductFault;
  void product(pg_op op) final {
    const std::vector<OpArray> arrays = arrays_of(op);
    const OpArray& out = arrays[kFirstProduct];
    const Buffer before(out.data(), out.data() == nullptr ? nullptr : out.data() + out.bytes());
    inner().submit(op);
    if (out.data() != nullptr) spoil(out, before);
  }
  virtual void spoil(const OpArray& out, const Buffer& before) = 0;
};

struct UnwrittenTail : OutputFault {
  using OutputFault::OutputFault;
  void spoil(const OpArray& out, const Buffer& before) override {
    const std::size_t tail = out.cols % kPanelRows * element_bytes(out.type);
    for (std::size_t row = 1; row <= out.rows; ++row)
      std::copy_n(before.data() + out.bytes() / out.rows * row - tail, tail,
                  out.data() + out.bytes() / out.rows * row - tail);
  }
};

struct StaleLine : OutputFault {
  using OutputFault::OutputFault;
  void spoil(const OpArray& out, const Buffer& /*before*/) override {
    const Buffer stale = std::exchange(
        last, Buffer(out.data(), out.data() + std::min<std::size_t>(64, out.bytes())));
    if (++launches % 100 == 0)
      std::copy_n(stale.begin(), std::min(stale.size(), last.size()), out.data());
  }
  Buffer last;
  std::size_t launches = 0;
};

struct NothingWritten : OutputFault {
  using OutputFault::OutputFault;
  void spoil(const OpArray& out, const Buffer& before) override {
    std::ranges::copy(before, out.data());
  }
};

// Odd rows are stored as if they were one longer. Rows finish in order, so only the last one's
// extra element is not written over.
struct OverrunningStore : OutputFault {
  using OutputFault::OutputFault;
  void spoil(const OpArray& out, const Buffer& /*before*/) override {
    if (out.cols % 2 != 0) std::fill_n(out.data() + out.bytes(), element_bytes(out.type), 0);
  }
};

void shared_row_scale(Tamperer& target, pg_op op) {
  const std::vector<float> scales(op.rows, op.gemv.scales[0]);
  if (op.rows >= 32) op.gemv.scales = scales.data();
  target.inner().submit(op);
}

struct WrappingOffset : Tamperer {
  using Tamperer::Tamperer;
  void load_block(const pg_block& block, std::span<pg_handle> handles) override {
    std::vector<pg_tensor> tensors(block.tensors, block.tensors + block.tensor_count);
    for (pg_tensor& tensor : tensors) tensor.offset &= 0xffffffff;
    inner().load_block({block.base, block.fd, block.tensor_count, tensors.data()}, handles);
  }
};

// Remembers the rows of the last launch on these weights and this input, and runs no more.
struct ReplayedShape : ProductFault {
  using ProductFault::ProductFault;
  void product(pg_op op) override {
    const auto key = std::tuple(op.gemv.codes, op.gemv.matrices[0], op.gemv.cols);
    op.rows = std::min(op.rows, recorded.emplace(key, op.rows).first->second);
    inner().submit(op);
  }
  std::map<std::tuple<const std::int8_t*, pg_handle, std::uint32_t>, std::uint32_t> recorded;
};

// Claims 1024 rows, and has room for 512.
void overstated_rows(Tamperer& target, pg_op op) {
  const std::size_t width = round_up(op.gemv.cols, kColStep);
  std::vector<std::int8_t> codes(op.rows * width);
  for (std::size_t row = 0; row < op.rows; ++row)
    std::copy_n(op.gemv.codes + row % 512 * width, width, &codes[row * width]);
  op.gemv.codes = codes.data();
  target.inner().submit(op);
}

struct PrefillKernelForDecode : Tamperer {
  using Tamperer::Tamperer;
  void launch(pg_op op, pg_receipt& receipt) override {
    inner().submit(op);
    if (op.kind == PG_GEMV) receipt.kernel_rows = round_up(op.rows, 128);
  }
};

float unguarded_quantize(const float* x, std::size_t n, std::int8_t* codes,
                         std::int32_t* multipliers) {
  const float scale = host_kernels(best_isa()).quantize(x, n, codes, multipliers);
  return scale == 0 ? NAN : scale;
}

void overflowing_silu_gate(const float* gate, const float* x, float* out, std::size_t n) {
  const std::vector<float> gates(gate, gate + n);
  host_kernels(best_isa()).silu_gate(gate, x, out, n);
  // e^x / (1 + e^x) is infinity over infinity.
  for (std::size_t i = 0; i < n; ++i) out[i] = std::isinf(std::exp(gates[i])) ? NAN : out[i];
}

void decline_gdn(Plan& plan) {
  for (Step& step : plan.ops)
    step.executor = step.op == OpKind::kGdnStep ? Executor::kHost : step.executor;
}

// Remembers a kernel by the matrix's shape, so a later one that differs only in its scales' type
// gets the first one's.
struct KernelByShapeAlone : Tamperer {
  using Tamperer::Tamperer;
  void load_block(const pg_block& block, std::span<pg_handle> handles) override {
    std::vector<pg_tensor> tensors(block.tensors, block.tensors + block.tensor_count);
    for (pg_tensor& tensor : tensors)
      tensor.scale_type =
          chosen.try_emplace({tensor.kind, tensor.rows, tensor.cols}, tensor.scale_type)
              .first->second;
    inner().load_block({block.base, block.fd, block.tensor_count, tensors.data()}, handles);
  }
  std::map<std::array<std::uint32_t, 3>, std::uint32_t> chosen;
};

}  // namespace

std::vector<Mutant> product_mutants() {
  return {
      {"F01", "", "a 16-bit partial sum saturates", wrap_in<ProductFault, saturating_sum>},
      {"F02", "", "negating -128 wraps", wrap_in<ProductFault, wrapping_negation>},
      {"F03", "", "small scales underflow in fp16", wrap_in<ProductFault, underflowing_scales>},
      {"F04", "", "narrowing rounds down", wrap_in<ProductFault, rounding_down>},
      {.id = "F05",
       .fault = "an all-zero block gives 0/0",
       .spoil_host_math = [](HostKernels& kernels) { kernels.quantize = unguarded_quantize; }},
      {.id = "F06",
       .fault = "a fast exponential overflows",
       .spoil_host_math = [](HostKernels& kernels) { kernels.silu_gate = overflowing_silu_gate; }},
      {"F07", "", "codes are unpacked in the wrong order", wrap_in<ProductFault, reversed_fields>},
      {"F08", "a", "loading damages a partial tile", wrap_in<DamagedLastTile>},
      {"F08", "b", "the last N mod 32 outputs are unwritten", wrap_in<UnwrittenTail>},
      {"F09", "", "the kernel for 32 rows or more is wrong",
       wrap_in<ProductFault, shared_row_scale>},
      {"F10", "", "an offset wraps at 32 bits", wrap_in<WrappingOffset>},
      {"F13", "a", "one launch in 100 leaves stale output", wrap_in<StaleLine>},
      {"F13", "b", "success, with nothing written", wrap_in<NothingWritten>},
      {"F14", "", "a store overruns its row", wrap_in<OverrunningStore>},
      {"F15", "", "a launch is replayed for another shape", wrap_in<ReplayedShape>},
      {"F24", "", "a limit is overstated, and indices wrap",
       wrap_in<ProductFault, overstated_rows>},
      {"F16", "", "a kernel is chosen by an incomplete key", wrap_in<KernelByShapeAlone>},
      {"F25", "a", "one role moves to the host", {}, {}, decline_gdn},
      {"F25", "b", "decode runs on the 128-row kernel", wrap_in<PrefillKernelForDecode>},
  };
}

}  // namespace plangate::gates
