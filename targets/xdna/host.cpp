// SPDX-License-Identifier: Apache-2.0
#include "targets/xdna/host.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "engine/contract/contract.h"
#include "engine/target/listed.h"
#include "targets/xdna/buffers.h"
#include "targets/xdna/model/program.h"

namespace plangate::xdna {
namespace {

constexpr std::size_t kMostLists = 1024;
// A row of sums must be within the stride of a shim's descriptor.
constexpr std::uint32_t kMostOutputs = 1 << 19;

// What the device may still be using after a list has failed or timed out, and so can never be
// freed.
struct Resources {
  std::unique_ptr<Driver> driver;
  std::map<std::vector<pg_handle>, std::unique_ptr<Driver::Buffer>> weights;
  // By the argument's place in a submission, and a size.
  std::map<std::pair<std::size_t, std::size_t>, std::unique_ptr<Driver::Buffer>> arguments;
  std::map<std::vector<const void*>, std::unique_ptr<Driver::List>> lists;
};

class XdnaTarget final : public Target {
 public:
  XdnaTarget(HostSetup setup, const Plan* plan)
      : setup_(std::move(setup)), table_(setup_.code.table.value()), has_plan_(plan != nullptr) {
    held_->driver = std::move(setup_.driver);
    caps_ = listed_caps(
        {.ops = PG_BIT(PG_GEMV),
         .kinds = PG_BIT(PG_T2) | PG_BIT(PG_I4) | PG_BIT(PG_I4_OFFSET) | PG_BIT(PG_I8),
         .basis = static_cast<std::uint32_t>(setup_.model ? Basis::kModelled : Basis::kMeasured),
         .max_rows = kMaxPrefillRows,
         .max_inputs = contract::kMaxInt8Inputs,
         .max_outputs = kMostOutputs,
         .max_resident_bytes = kResidentBytes},
        table_);
    if (plan == nullptr) return;
    table_.check(*plan);
    note_expansion(plan->head);
    for (const LayerPlan& layer : plan->layers) {
      for (const Fusion& launch : layer.launches) note_expansion(launch);
    }
  }

  [[nodiscard]] std::string name() const override { return setup_.name; }
  [[nodiscard]] const pg_caps& caps() const override { return caps_; }
  [[nodiscard]] const TargetCode& code() const override { return setup_.code; }
  [[nodiscard]] std::optional<double> modelled_seconds() const override {
    return setup_.model ? std::optional(clock_) : std::nullopt;
  }

  // Weights go to the device at their first launch, which shows how they are fused.
  void load_block(const pg_block& block, std::span<pg_handle> handles) override {
    for (std::size_t i = 0; i < handles.size(); ++i) {
      const pg_tensor& tensor = block.tensors[i];
      tensors_[handles[i] = ++last_handle_] = {{layout_of(tensor), block.base + tensor.offset},
                                               on_host_.contains(tensor.name)};
    }
  }

  void release(pg_handle handle) noexcept override {
    tensors_.erase(handle);
    if (!held_) return;
    const auto uses_it = [&](const auto& entry) {
      return std::ranges::count(entry.first, handle) != 0;
    };
    if (std::ranges::any_of(held_->weights, uses_it)) held_->lists.clear();
    std::erase_if(held_->weights, uses_it);
  }

  pg_handle alloc(std::size_t /*bytes*/) override { refuse_state(); }
  void read(pg_handle /*buffer*/, std::size_t /*offset*/, std::span<std::uint8_t> /*to*/) override {
    refuse_state();
  }
  void write(pg_handle /*buffer*/, std::size_t /*offset*/, Bytes /*from*/) override {
    refuse_state();
  }
  void copy(pg_handle /*to*/, std::size_t /*to_offset*/, pg_handle /*from*/,
            std::size_t /*from_offset*/, std::size_t /*bytes*/) override {
    refuse_state();
  }

 private:
  struct Tensor {
    MatrixView view;
    bool expanded_on_host;
  };

  // One kernel's share of a launch.
  struct Job {
    const pg_op* op;
    std::size_t first_matrix;
    std::vector<MatrixView> matrices;
    const KernelEntry* entry;
    Driver::Run run;
  };

  [[noreturn]] void refuse_state() const {
    refuse(Reason::kKernelMissing, fmt::format("target {} has no step that keeps state", name()),
           "leave those ops to the host");
  }

  void note_expansion(const Fusion& launch) {
    if (launch.expansion == Expansion::kHost)
      on_host_.insert(launch.tensors.begin(), launch.tensors.end());
  }

  void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) override {
    if (lost_) throw Refusal(*lost_);
    try {
      std::vector<Job> jobs;
      for (std::size_t i = 0; i < ops.size(); ++i) add_jobs(ops[i], jobs, receipts[i]);
      // A list belongs to one context.
      for (auto first = jobs.begin(); first != jobs.end();) {
        const auto end = std::find_if(first, jobs.end(), [&](const Job& job) {
          return job.entry->file != first->entry->file;
        });
        run_jobs({first, end});
        first = end;
      }
      for (const Job& job : jobs) {
        job.run.outputs->from_device(job.run.shape.output_bytes());
        read_outputs(job.run.shape, job.matrices, job.op->gemv, job.op->rows,
                     job.run.outputs->data(), job.op->gemv.out + job.first_matrix);
      }
    } catch (const Refusal&) {
      throw;
    } catch (const std::exception& error) {
      throw failure(error);
    }
  }

  void add_jobs(const pg_op& op, std::vector<Job>& jobs, pg_receipt& receipt) {
    std::vector<Layout> layouts;
    for (const pg_handle handle : std::span(op.gemv.matrices, op.gemv.matrix_count)) {
      Layout& layout = layouts.emplace_back(tensors_.at(handle).view.layout);
      if (layout.format.kind == Kind::kT2 && tensors_.at(handle).expanded_on_host)
        layout.format.kind = Kind::kI4;
    }
    std::size_t first = 0;
    for (KernelNeed need : needs_of(OpKind::kGemv, op.rows, layouts)) {
      // A gate's own launches have no plan to say where t2 is expanded.
      if (!has_plan_ && need.format.kind == Kind::kT2 && table_.find(need) == nullptr)
        need.format.kind = Kind::kI4;
      const KernelEntry& entry = table_.choose(need);
      const std::vector<pg_handle> handles(op.gemv.matrices + first,
                                           op.gemv.matrices + first + need.matrices);
      Job job{&op, first, {}, &entry, {entry.name, {need.format, entry.rows, need.inputs, 0}}};
      Shape& shape = job.run.shape;
      for (const pg_handle handle : handles)
        shape.panels += job.matrices.emplace_back(tensors_.at(handle).view).layout.panels();
      job.run.weights = resident(handles, job);
      job.run.inputs = argument(2 * jobs.size(), shape.input_bytes());
      job.run.outputs = argument(2 * jobs.size() + 1, shape.output_bytes());
      write_inputs(shape, op.gemv, op.rows, job.run.inputs->data());
      job.run.inputs->to_device(shape.input_bytes());
      receipt.kernel_rows = std::max<std::size_t>(receipt.kernel_rows, entry.rows);
      jobs.push_back(std::move(job));
      first += need.matrices;
    }
  }

  Driver::Buffer* resident(std::vector<pg_handle> handles, const Job& job) {
    // No handle is 0, so this tells an expanded copy from a plain one.
    if (job.run.shape.format != job.matrices.front().layout.format) handles.push_back(0);
    if (!held_->weights.contains(handles)) {
      const std::size_t bytes = job.run.shape.layout().bytes();
      std::unique_ptr<Driver::Buffer> buffer = held_->driver->buffer(bytes);
      write_weights(job.run.shape, job.matrices, buffer->data());
      buffer->to_device(bytes);
      held_->weights[handles] = std::move(buffer);
    }
    return held_->weights[handles].get();
  }

  Driver::Buffer* argument(std::size_t place, std::size_t bytes) {
    const std::size_t size = std::bit_ceil(std::max<std::size_t>(bytes, 1 << 16));
    std::unique_ptr<Driver::Buffer>& buffer = held_->arguments[{place, size}];
    if (!buffer) buffer = held_->driver->buffer(size);
    return buffer.get();
  }

  void run_jobs(std::span<const Job> jobs) {
    const std::string& file = jobs.front().entry->file;
    std::vector<const void*> key;
    std::vector<Driver::Run> runs;
    for (const Job& job : jobs) {
      key.insert(key.end(), {job.entry, job.run.weights, job.run.inputs, job.run.outputs});
      runs.push_back(job.run);
    }
    if (held_->lists.size() > kMostLists) held_->lists.clear();
    std::unique_ptr<Driver::List>& list = held_->lists[key];
    if (!list) list = held_->driver->list(setup_.path_of ? setup_.path_of(file) : file, runs);
    bool finished = false;
    try {
      finished =
          list->execute(std::chrono::milliseconds(std::llround(1000 * setup_.timeout_seconds)));
    } catch (const std::exception& error) {
      // The model has stopped by now. A device that reports an error may not have.
      if (setup_.model) throw;
      abandon(failure(error));
    }
    if (!finished) abandon(timeout());
    if (!setup_.model) return;
    const Device& device = *setup_.model;
    clock_ +=
        device.submission_seconds + (last_file_.value_or(file) != file ? device.switch_seconds : 0);
    last_file_ = file;
    for (const Driver::Run& each : runs) clock_ += Program(each.shape, device).seconds(device);
  }

  // Every later submission gets the same refusal.
  [[noreturn]] void abandon(const Refusal& why) {
    static auto& abandoned = *new std::vector<std::unique_ptr<Resources>>();
    abandoned.push_back(std::move(held_));
    lost_ = why;
    throw Refusal(why);
  }

  [[nodiscard]] Refusal failure(const std::exception& error) const {
    return {
        Reason::kTargetFailed,
        fmt::format("the device of target {} reported: {}", name(), error.what()),
        "see the kernel log (dmesg), and check each kernel's file and name against the manifest"};
  }

  [[nodiscard]] Refusal timeout() const {
    return {Reason::kDeviceTimeout,
            fmt::format("the device of target {} did not finish a list of launches in {} s", name(),
                        setup_.timeout_seconds),
            "look for a kernel that hangs, or raise --timeout"};
  }

  HostSetup setup_;
  const KernelTable& table_;
  bool has_plan_;
  pg_caps caps_{};
  std::set<std::string> on_host_;
  std::map<pg_handle, Tensor> tensors_;
  pg_handle last_handle_ = 0;
  std::unique_ptr<Resources> held_ = std::make_unique<Resources>();
  std::optional<Refusal> lost_;  // Once `held_` has been abandoned.
  double clock_ = 0;
  std::optional<std::string> last_file_;
};

}  // namespace

std::unique_ptr<Target> open_host(HostSetup setup, const Plan* plan) {
  return std::make_unique<XdnaTarget>(std::move(setup), plan);
}

}  // namespace plangate::xdna
