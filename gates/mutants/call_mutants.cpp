// SPDX-License-Identifier: Apache-2.0
// Faults that need a rare meeting of a caller's freedoms, or that leave every result right.
#include <cfenv>
#include <cstdint>
#include <set>
#include <vector>

#include "gates/mutants/catalogue.h"

namespace plangate::gates {
namespace {

// Runs the op, and then hands it to `Spoil`.
template <void (*Spoil)(const pg_op&)>
void afterwards(Tamperer& target, pg_op op) {
  target.inner().submit(op);
  Spoil(op);
}

void flip_first_bit(void* output) {
  if (output != nullptr) *static_cast<std::uint8_t*>(output) ^= 1U;
}

void prefill_half_step(const pg_op& op) {
  if (op.kind == PG_GEMV && op.component == PG_PREFILL && op.gemv.cols % kColStep == 16)
    flip_first_bit(op.gemv.out[0]);
}

void narrow_best(const pg_op& op) {
  for (std::size_t row = 0; op.kind == PG_LM_HEAD && row < op.rows; ++row)
    op.gemv.best[row] &= 0xffffU;
}

void whole_last_vector(const pg_op& op) {
  if (!is_product(op)) return;
  const std::size_t width = round_up(op.gemv.cols, kColStep);
  static_cast<void>(*static_cast<const volatile std::int8_t*>(
      op.gemv.codes + (op.rows - 1) * width + round_up(width, kVectorBytes) - 1));
}

void rounding_left_changed(const pg_op& op) {
  if (op.kind == PG_GEMV && op.rows == 3) std::fesetround(FE_TOWARDZERO);
}

void wide_heads_far_on(const pg_op& op) {
  if (op.kind == PG_ATTN_STEP && op.attn.heads >= 16 && op.attn.head_dim == 128 &&
      op.attn.sequence.past >= 4096)
    flip_first_bit(op.attn.out);
}

// A launch's ticket is 16 bits, and the launch that gets 0 is taken to be done already.
struct WrappingTicket : Tamperer {
  using Tamperer::Tamperer;
  void launch(pg_op op, pg_receipt& /*receipt*/) override {
    if (op.kind != PG_GEMV || ++ticket != 0) inner().submit(op);
  }
  std::uint16_t ticket = 0;
};

// Takes a buffer that was only ever copied into for one that is still empty.
struct CopiesForgotten : Tamperer {
  using Tamperer::Tamperer;
  void write(pg_handle buffer, std::size_t offset, Bytes from) override {
    copied.erase(buffer);
    inner().write(buffer, offset, from);
  }
  void copy(pg_handle to, std::size_t to_offset, pg_handle from, std::size_t from_offset,
            std::size_t bytes) override {
    copied.insert(to);
    inner().copy(to, to_offset, from, from_offset, bytes);
  }
  void launch(pg_op op, pg_receipt& /*receipt*/) override {
    if (op.kind == PG_GDN_STEP && op.gdn.taps == 2 && copied.contains(op.gdn.sequence.buffer))
      op.gdn.sequence.past = 0;
    inner().submit(op);
  }
  std::set<pg_handle> copied;
};

}  // namespace

std::vector<Mutant> call_mutants() {
  return {
      {"F27", "", "the prefill kernel is wrong when K mod 32 is 16",
       wrap_in<Tamperer, afterwards<prefill_half_step>>},
      {"F28", "", "the best logit's index has 16 bits", wrap_in<Tamperer, afterwards<narrow_best>>},
      {"F29", "", "a load runs past the end of an input",
       wrap_in<Tamperer, afterwards<whole_last_vector>>},
      {"F30", "", "the caller's rounding mode is left changed",
       wrap_in<Tamperer, afterwards<rounding_left_changed>>},
      {"F31", "", "a count of launches wraps at 16 bits", wrap_in<WrappingTicket>},
      {"F32", "", "a real model's heads go wrong past 4,096",
       wrap_in<Tamperer, afterwards<wide_heads_far_on>>},
      {"F33", "", "state that came by a copy is ignored", wrap_in<CopiesForgotten>},
  };
}

}  // namespace plangate::gates
