// SPDX-License-Identifier: Apache-2.0
// Faults that show only when sequences share a model.
#include <algorithm>
#include <set>
#include <span>
#include <vector>

#include "fixtures/models.h"
#include "gates/mutants/catalogue.h"

namespace plangate::gates {
namespace {

// Spoils a step that follows another sequence's in its submission.
class AmongOthers : public SingleSteps {
 public:
  using SingleSteps::SingleSteps;

 private:
  virtual void spoil(pg_op& op, const pg_op& other) = 0;
  void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) final {
    for (std::size_t i = 0; i < ops.size(); ++i) {
      pg_op op = ops[i];
      if (i != 0 && !is_product(op) && op.layer == ops[i - 1].layer) spoil(op, ops[i - 1]);
      receipts[i] = inner().submit(op);
    }
  }
};

struct OthersPosition final : AmongOthers {
  using AmongOthers::AmongOthers;
  void spoil(pg_op& op, const pg_op& other) override {
    if (op.kind != PG_ATTN_STEP || op.rows != 1 || other.attn.sequence.past == 0 ||
        other.attn.sequence.past > op.attn.sequence.past)
      return;
    op.attn.sequence.past = other.attn.sequence.past;
    op.attn.sequence.positions = other.attn.sequence.positions;
  }
};

struct OthersState final : AmongOthers {
  using AmongOthers::AmongOthers;
  void spoil(pg_op& op, const pg_op& other) override {
    if (op.kind == PG_GDN_STEP && op.gdn.sequence.past != 0)
      op.gdn.sequence.buffer = other.gdn.sequence.buffer;
  }
};

struct SlotNotReset final : AmongOthers {
  using AmongOthers::AmongOthers;
  void release(pg_handle handle) noexcept override {
    used.erase(handle);
    inner().release(handle);
  }
  void spoil(pg_op& op, const pg_op& /*other*/) override {
    if (op.kind == PG_GDN_STEP && !used.insert(op.gdn.sequence.buffer).second)
      op.gdn.sequence.past = std::max(op.gdn.sequence.past, 1U);
  }
  std::set<pg_handle> used;
};

void twins_by_rows(std::span<Feed> feeds, const Plan& plan) {
  std::size_t rows = 0;
  for (const Feed& feed : feeds) rows += feed.tokens.size();
  for (Feed& feed : feeds) feed.phase = phase_of(plan.component_for(rows));
}

}  // namespace

std::vector<Mutant> batch_mutants() {
  return {{.id = "F34",
           .variant = "a",
           .fault = "a row runs at another sequence's position",
           .wrap = wrap_in<OthersPosition>,
           .gate = "batch"},
          {.id = "F34",
           .variant = "b",
           .fault = "a row runs on another sequence's state",
           .wrap = wrap_in<OthersState>,
           .gate = "batch"},
          {.id = "F35",
           .fault = "a slot is reused without a reset",
           .wrap = wrap_in<SlotNotReset>,
           .gate = "batch"},
          {.id = "F36",
           .fault = "twins are chosen by the row count",
           .fixture = fixtures::kTwinned,
           .spoil_step = twins_by_rows,
           .gate = "batch"}};
}

}  // namespace plangate::gates
