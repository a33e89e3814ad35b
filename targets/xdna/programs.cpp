// SPDX-License-Identifier: Apache-2.0
#include "targets/xdna/programs.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "engine/host/programs.h"

namespace plangate::xdna {
namespace {

class ModelWithPrograms final : public HostPrograms {
 public:
  ModelWithPrograms(std::unique_ptr<Target> products, std::shared_ptr<const Device> device,
                    ThreadPool& pool)
      : HostPrograms(host_kernels(best_isa()), pool),
        products_(std::move(products)),
        device_(std::move(device)) {
    caps_ = products_->caps();
    caps_.max_context = kMaxContext;
    caps_.max_head_dim = kMaxHeadDim;
    caps_.max_buffer_bytes = caps_.max_resident_bytes;
  }

  [[nodiscard]] std::string name() const override { return products_->name(); }
  [[nodiscard]] const TargetCode& code() const override { return products_->code(); }
  [[nodiscard]] std::optional<double> modelled_seconds() const override {
    return products_->modelled_seconds().value_or(0) + difference_;
  }

  void load_block(const pg_block& block, std::span<pg_handle> handles) override {
    std::vector<pg_handle> theirs(handles.size());
    products_->load_block(block, theirs);
    HostPrograms::load_block(block, handles);
    for (std::size_t i = 0; i < handles.size(); ++i)
      matrices_[handles[i]] = Owned(*products_, theirs[i]);
  }
  void release(pg_handle handle) noexcept override {
    matrices_.erase(handle);
    HostPrograms::release(handle);
  }

  // The array has no search, so that is an instruction of its own.
  bool supports(const pg_instruction& instruction) override {
    return instruction.op != PG_DO_LM_HEAD || !reads_codes(instruction);
  }
  void execute(pg_handle prepared, const pg_arguments& arguments,
               std::span<pg_receipt> receipts) override {
    HostPrograms::execute(prepared, arguments, receipts);
    difference_ += device_->submission_seconds;
  }

 private:
  [[nodiscard]] pg_op on_array(pg_op op) const {
    for_each_weight(op, [&](pg_handle& handle) { handle = matrices_.at(handle).get(); });
    return op;
  }

  void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) override {
    products_->submit(collect(ops, [this](const pg_op& op) { return on_array(op); }), receipts);
  }

  pg_receipt launch(const pg_op& op) override {
    if (!is_product(op)) return HostPrograms::launch(op);
    const pg_receipt receipt = products_->submit(on_array(op));
    difference_ -= device_->submission_seconds;
    return receipt;
  }

  pg_receipt run_instruction(const pg_instruction& instruction,
                             const pg_arguments& arguments) override {
    if (!reads_codes(instruction)) difference_ += seconds_of(instruction, arguments, *device_);
    return HostPrograms::run_instruction(instruction, arguments);
  }

  std::unique_ptr<Target> products_;
  std::shared_ptr<const Device> device_;
  std::map<pg_handle, Owned> matrices_;
  double difference_ = 0;  // From the clock of single steps.
};

}  // namespace

std::unique_ptr<Target> with_programs(std::unique_ptr<Target> products,
                                      std::shared_ptr<const Device> device, ThreadPool& pool) {
  return std::make_unique<ModelWithPrograms>(std::move(products), std::move(device), pool);
}

double seconds_of(const pg_instruction& instruction, const pg_arguments& arguments,
                  const Device& device) {
  return device.launch_seconds +
         std::max(bytes_touched(instruction, arguments) / device.bytes_per_second,
                  products_in(instruction, arguments) / device.products_per_second);
}

}  // namespace plangate::xdna
