// SPDX-License-Identifier: Apache-2.0
#include "engine/target/listed.h"

#include <algorithm>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "engine/target/forwarding.h"
#include "engine/target/instruction.h"

namespace plangate {
namespace {

class ListedTarget final : public ForwardingTarget {
 public:
  ListedTarget(std::unique_ptr<Target> target, TargetCode code, std::shared_ptr<const void> held)
      : ForwardingTarget(std::move(target)),
        code_(std::move(code)),
        caps_(code_.table ? listed_caps(inner().caps(), *code_.table) : inner().caps()),
        held_(std::move(held)) {}

  [[nodiscard]] const pg_caps& caps() const override { return caps_; }
  [[nodiscard]] const TargetCode& code() const override { return code_; }

  void load_block(const pg_block& block, std::span<pg_handle> handles) override {
    inner().load_block(block, handles);
    for (std::size_t i = 0; i < handles.size(); ++i)
      layouts_[handles[i]] = layout_of(block.tensors[i]);
  }
  void release(pg_handle handle) noexcept override {
    inner().release(handle);
    layouts_.erase(handle);
  }
  // A set lists the ops that have single steps. Any other is in whatever holds those.
  bool supports(const pg_instruction& instruction) override {
    const bool must_be_listed = code_.table && (is_step(instruction) || reads_codes(instruction));
    return (!must_be_listed || code_.table->serves(kind_of(instruction))) &&
           inner().supports(instruction);
  }

 private:
  void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) override {
    for (const pg_op& op : ops) {
      if (!code_.table) break;
      std::vector<Layout> layouts;
      if (is_product(op))
        for_each_weight(op, [&](pg_handle handle) { layouts.push_back(layouts_.at(handle)); });
      for (const KernelNeed& need : needs_of(kind_of(op), op.rows, layouts))
        static_cast<void>(code_.table->choose(need));
    }
    inner().submit(ops, receipts);
  }

  TargetCode code_;
  pg_caps caps_;
  std::shared_ptr<const void> held_;
  std::map<pg_handle, Layout> layouts_;
};

}  // namespace

pg_caps listed_caps(pg_caps caps, const KernelTable& table) {
  std::uint32_t ops = 0;
  std::uint32_t kinds = 0;
  std::size_t rows = 0;
  for (const KernelEntry& entry : table.entries) {
    ops |= PG_BIT(abi_kind(entry.op));
    if (entry.op == OpKind::kGemv)
      kinds |= entry.kind ? PG_BIT(static_cast<unsigned>(*entry.kind)) : ~0U;
    rows = std::max(rows, entry.rows);
  }
  if (table.expands_t2 && (kinds & PG_BIT(PG_I4)) != 0) kinds |= PG_BIT(PG_T2);
  caps.ops &= ops;
  caps.kinds &= kinds;
  caps.max_rows = std::min<std::size_t>(caps.max_rows, rows);
  return caps;
}

std::unique_ptr<Target> with_code(std::unique_ptr<Target> target, TargetCode code,
                                  std::shared_ptr<const void> held) {
  return std::make_unique<ListedTarget>(std::move(target), std::move(code), std::move(held));
}

}  // namespace plangate
