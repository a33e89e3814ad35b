// SPDX-License-Identifier: Apache-2.0
// Streams a matrix's panels through the scratch area, and rounds their sums on the scalar unit.
#include "targets/hexagon/device/dma.h"
#include "targets/hexagon/device/panel.h"
#include "targets/hexagon/device/scalar_math.h"

namespace hexagon {
namespace {

constexpr size_t kChunkBytes = 256 << 10;
constexpr size_t kActivationSteps = 4;
static_assert(kMaxInputs / kStep * (bits_of(PG_I8) + 1) * sizeof(Vector) <= kVtcmHalfBytes);

Arena terms_memory;
Arena logits_memory;

using Kernel = void (*)(const PanelJob&, Sums*);

template <uint32_t Kind, size_t Rows>
void run_panel(const PanelJob& job, Sums* out) {
  Panel<Kind, Rows>(job).run(out);
}

template <uint32_t Kind>
constexpr Kernel kByRows[kKernelRows] = {run_panel<Kind, 1>, run_panel<Kind, 2>, run_panel<Kind, 3>,
                                         run_panel<Kind, 4>, run_panel<Kind, 5>, run_panel<Kind, 6>,
                                         run_panel<Kind, 7>, run_panel<Kind, 8>};
constexpr const Kernel* kKernels[] = {kByRows<PG_T2>, kByRows<PG_I4>, kByRows<PG_I4_OFFSET>,
                                      kByRows<PG_I8>};

int32_t sum_of_codes(const int8_t* codes, size_t steps) {
  using Eight = int64_t __attribute__((may_alias));
  int64_t halves = 0;
  for (size_t i = 0; i < steps * kStep / 8; ++i)
    halves = __builtin_HEXAGON_M5_vrmacbsu(halves, reinterpret_cast<const Eight*>(codes)[i],
                                           0x0101010101010101);
  return static_cast<int32_t>(halves) + static_cast<int32_t>(halves >> 32);
}

const Term* make_terms(const pg_gemv& op, size_t rows, const pg_tensor& matrix) {
  const size_t steps = round_up(op.cols, kStep) / kStep;
  const size_t blocks = round_up(steps, kActivationSteps) / kActivationSteps;
  auto* terms =
      reinterpret_cast<Term*>(terms_memory.reserve(uint64_t{steps} * rows * sizeof(Term)));
  const int32_t factor = matrix.kind == PG_I4_OFFSET ? 1
                         : matrix.kind == PG_T2      ? -1
                                                     : -(1 << (bits_of(matrix.kind) - 1));
  Term* next = terms;
  for (size_t first = 0; terms != nullptr && first < steps; first += matrix.group / kStep) {
    for (size_t row = 0; row < rows; ++row) {
      const int32_t multiplier = op.multipliers[row * blocks + first / kActivationSteps];
      const int32_t sum = sum_of_codes(op.codes + (row * steps + first) * kStep,
                                       least(matrix.group / kStep, steps - first));
      *next++ = {sum * factor * multiplier, multiplier * 0x10001};
    }
  }
  return terms;
}

size_t panel_bytes_of(const pg_tensor& matrix) {
  const size_t steps = round_up(matrix.cols, kStep) / kStep;
  const size_t groups = (matrix.cols + matrix.group - 1) >> __builtin_ctz(matrix.group);
  const size_t scale_vectors = matrix.kind == PG_I4_OFFSET ? groups : (groups + 1) / 2;
  return (steps * bits_of(matrix.kind) + scale_vectors) * sizeof(Vector);
}

class Product {
 public:
  Product(const pg_gemv& op, size_t rows, const Object& matrix, void* out, const Term* terms)
      : op_(op),
        rows_(rows),
        matrix_(matrix.tensor),
        data_(matrix.data),
        out_(out),
        terms_(terms),
        panels_(round_up(matrix_.rows, kPanelRows) / kPanelRows),
        panel_bytes_(panel_bytes_of(matrix_)) {}

  // Each chunk is multiplied while the next is on its way.
  void run() {
    const size_t chunk = panel_bytes_ < kChunkBytes ? kChunkBytes / panel_bytes_ : 1;
    const auto fetch = [&](size_t half, size_t first) {
      if (first < panels_)
        dma_start(half, data_ + first * panel_bytes_, least(chunk, panels_ - first) * panel_bytes_);
    };
    fetch(0, 0);
    for (size_t first = 0, half = 0; first < panels_; first += chunk, half ^= 1) {
      const uint8_t* tiles = dma_wait();
      fetch(half ^ 1, first + chunk);
      for (size_t i = 0; i < least(chunk, panels_ - first); ++i)
        multiply(first + i, tiles + i * panel_bytes_);
    }
  }

 private:
  void multiply(size_t panel, const uint8_t* tiles) {
    const uint8_t* all_exponents = data_ + panels_ * panel_bytes_;
    const Vector bytes = Q6_V_vror_VR(reinterpret_cast<const Vector*>(all_exponents)[panel / 4],
                                      panel % 4 * kPanelRows);
    const Vector exponents = Q6_V_lo_W(Q6_Ww_vunpack_Vh(Q6_V_lo_W(Q6_Wh_vunpack_Vb(bytes))));
    const bool bf16 = matrix_.scale_type == PG_SCALE_BF16;
    PanelJob job{.tiles = reinterpret_cast<const Vector*>(tiles),
                 .steps = round_up(op_.cols, kStep) / kStep,
                 .group_steps = matrix_.group / kStep,
                 .fraction_bits = bf16 ? 7 : 10,
                 .shift_bias = Q6_Vh_vsub_VhVh(Q6_Vh_vsplat_R(bf16 ? -110 : -1),
                                               Q6_Vh_vshuffe_VhVh(exponents, exponents)),
                 .all_rows = rows_};
    const Vector units = Q6_Vw_vasl_VwR(Q6_Vw_vadd_VwVw(exponents, Q6_V_vsplat_R(127 - 23)), 23);
    for (size_t first = 0; first < rows_; first += kKernelRows) {
      const size_t count = least(kKernelRows, rows_ - first);
      job.codes = op_.codes + first * job.steps * kStep;
      job.terms = terms_ + first;
      Sums sums[kKernelRows];
      kKernels[matrix_.kind][count - 1](job, sums);
      for (size_t i = 0; i < count; ++i) write_row(sums[i], units, first + i, panel * kPanelRows);
    }
  }

  // `units` holds 2^(E - 23) for each lane, as floats.
  void write_row(const Sums& sums, const Vector& units, size_t row, size_t first) const {
    using Wide = int64_t __attribute__((may_alias));
    using Float = float __attribute__((may_alias));
    const HVX_VectorPair joined = Q6_W_vshuff_VVR(sums.high, sums.low, -4);
    const Wide* wide = reinterpret_cast<const Wide*>(&joined);
    const size_t at = row * matrix_.rows + first;
    const size_t count = least(kPanelRows, matrix_.rows - first);
    if (op_.exact != 0)
      return static_cast<void>(
          memcpy(static_cast<int64_t*>(out_) + at, wide, count * sizeof(Wide)));
    float* __restrict out = static_cast<float*>(out_) + at;
    const float scale = op_.scales[row];
    for (size_t n = 0; n < count; ++n)
      out[n] = static_cast<float>(wide[n]) * (reinterpret_cast<const Float*>(&units)[n] * scale);
  }

  const pg_gemv& op_;
  size_t rows_;
  const pg_tensor& matrix_;
  const uint8_t* data_;
  void* out_;
  const Term* terms_;
  size_t panels_;
  size_t panel_bytes_;
};

}  // namespace

bool gemv(const pg_gemv& op, size_t rows) {
  const Term* terms = nullptr;
  const pg_tensor* last = nullptr;
  for (size_t i = 0; i < op.matrix_count; ++i) {
    const Object& matrix = object_of(op.matrices[i]);
    if (last == nullptr || last->kind != matrix.tensor.kind || last->group != matrix.tensor.group)
      terms = make_terms(op, rows, matrix.tensor);
    if (terms == nullptr) return false;
    last = &matrix.tensor;
    Product(op, rows, matrix, op.out[i], terms).run();
  }
  return true;
}

bool lm_head(pg_gemv op, size_t rows) {
  const size_t words = op.outputs[0];
  if (op.out[0] == nullptr)
    op.out[0] = logits_memory.reserve(uint64_t{rows} * words * sizeof(float));
  if (op.out[0] == nullptr || !gemv(op, rows)) return false;
  for (size_t row = 0; row < rows; ++row) {
    const float* logits = static_cast<const float*>(op.out[0]) + row * words;
    float top = -kInfinity;
    size_t best = 0;
    for (size_t i = 0; i < words; ++i) {
      best = logits[i] > top ? i : best;
      top = logits[i] > top ? logits[i] : top;
    }
    op.best[row] = best;
  }
  return true;
}

}  // namespace hexagon
