// SPDX-License-Identifier: Apache-2.0
#include "targets/cpu/cpu_target.h"

#include <fmt/core.h>

#include <array>
#include <cstddef>
#include <span>
#include <string>

#include "engine/host/programs.h"
#include "engine/target/op.h"
#include "targets/cpu/gemv.h"

namespace plangate::cpu {
namespace {

class CpuTarget final : public HostPrograms {
 public:
  CpuTarget(Isa isa, ThreadPool& pool)
      : HostPrograms(host_kernels(isa), pool), isa_(isa), pool_(pool), gemv_(isa, pool) {
    caps_.ops |= PG_BIT(PG_GEMV) | PG_BIT(PG_LM_HEAD);
    caps_.kinds = PG_BIT(PG_T2) | PG_BIT(PG_I4) | PG_BIT(PG_I4_OFFSET) | PG_BIT(PG_I8);
    caps_.max_inputs = contract::kMaxInputs;
    caps_.max_outputs = kMaxVocabulary;
  }

  [[nodiscard]] std::string name() const override { return fmt::format("cpu:{}", name_of(isa_)); }
  [[nodiscard]] Isa host_isa() const override { return isa_; }
  [[nodiscard]] const TargetCode& code() const override {
    static const TargetCode own{.signing = Signing::kBuiltIn, .table = universal_table(kTargetOps)};
    return own;
  }

  void release(pg_handle handle) noexcept override {
    gemv_.forget(handle);
    HostTarget::release(handle);
  }

 private:
  pg_receipt launch(const pg_op& op) override {
    if (!is_product(op)) return HostTarget::launch(op);
    op.kind == PG_GEMV ? multiply(op.gemv, op.rows) : lm_head(op.gemv, op.rows);
    return {};
  }

  void multiply(const pg_gemv& op, std::size_t rows) {
    std::array<const MatrixView*, PG_MAX_MATRICES> matrices{};
    for (std::size_t i = 0; i < op.matrix_count; ++i) matrices[i] = &tensor(op.matrices[i]);
    gemv_.run(op, rows, std::span(matrices).first(op.matrix_count));
  }

  void lm_head(pg_gemv op, std::size_t rows) {
    const std::size_t words = op.outputs[0];
    if (op.out[0] == nullptr) op.out[0] = logits_.reserve(rows * words);
    multiply(op, rows);
    pool_.for_each(rows, [&](std::size_t row, std::size_t /*thread*/) {
      op.best[row] =
          host_kernels(isa_).argmax(static_cast<const float*>(op.out[0]) + row * words, words);
    });
  }

  Isa isa_;
  ThreadPool& pool_;
  Gemv gemv_;
  Scratch<float> logits_;
};

}  // namespace

std::unique_ptr<Target> open_target(Isa isa, ThreadPool& pool) {
  require_isa(isa);
  return std::make_unique<CpuTarget>(isa, pool);
}

std::optional<Isa> isa_named_by(std::string_view spec) {
  if (spec == "cpu") return best_isa();
  return spec.starts_with("cpu:") ? parse_enum<Isa>(spec.substr(4)) : std::nullopt;
}

}  // namespace plangate::cpu
