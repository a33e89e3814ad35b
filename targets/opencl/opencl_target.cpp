// SPDX-License-Identifier: Apache-2.0
#include "targets/opencl/opencl_target.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <span>

#include "engine/base/arguments.h"
#include "engine/base/progress.h"
#include "targets/opencl/launches.h"
#include "targets/opencl/probe.h"

namespace plangate::opencl {
namespace {

std::vector<Device> some_devices() {
  std::vector<Device> devices = all_devices();
  if (devices.empty()) refuse(Reason::kTargetUnavailable, "OpenCL finds no device", kInstallOpenCl);
  return devices;
}

// The shape of a single step, as an instruction with no operands yet.
pg_instruction instruction_like(const pg_op& op) {
  pg_instruction like{.op = static_cast<std::uint32_t>(kind_of(op)), .group = PG_ALL_ROWS};
  if (is_product(op)) {
    like.scheme = op.gemv.exact != 0 ? PG_I8_STATIC : PG_I8_DYNAMIC;
  } else if (op.kind == PG_ATTN_STEP) {
    like.heads = op.attn.heads;
    like.kv_heads = op.attn.kv_heads;
    like.head_dim = op.attn.head_dim;
    like.kv_type = op.attn.kv_type;
    like.scale = 1 / std::sqrt(static_cast<float>(like.head_dim));
  } else {
    like.key_heads = op.gdn.key_heads;
    like.value_heads = op.gdn.value_heads;
    like.key_dim = op.gdn.key_dim;
    like.value_dim = op.gdn.value_dim;
    like.taps = op.gdn.taps;
  }
  return like;
}

Arguments arguments_like(const pg_op& op) {
  Arguments like{.tokens = std::vector<std::uint32_t>(op.rows),
                 .positions = std::vector<std::int32_t>(op.rows),
                 .parents = std::vector<std::int32_t>(op.rows)};
  if (is_product(op)) return like;
  const pg_sequence& sequence = sequence_of(op);
  std::copy_n(sequence.positions, op.rows, like.positions.begin());
  std::copy_n(sequence.parents, op.rows, like.parents.begin());
  like.sequences = {{0, op.rows, sequence.past, sequence.commit}};
  like.states = {{sequence.buffer, op.kind == PG_ATTN_STEP ? op.attn.capacity : 0}};
  return like;
}

class OpenClTarget final : public Target {
 public:
  OpenClTarget(const Device& device, const Shape& shape, std::string name, double timeout_seconds)
      : name_(std::move(name)),
        caps_{.ops =
                  PG_BIT(PG_GEMV) | PG_BIT(PG_LM_HEAD) | PG_BIT(PG_ATTN_STEP) | PG_BIT(PG_GDN_STEP),
              .kinds = PG_BIT(PG_T2) | PG_BIT(PG_I4) | PG_BIT(PG_I4_OFFSET) | PG_BIT(PG_I8),
              .kv_types = PG_BIT(PG_KV_F16) | PG_BIT(PG_KV_F32) | PG_BIT(PG_KV_INT8),
              .basis = PG_MEASURED,
              .max_rows = kMaxPrefillRows,
              .max_inputs = contract::kMaxInputs,
              .max_outputs = kMaxVocabulary,
              .max_context = kMaxContext,
              .max_head_dim = kMaxHeadDim,
              .max_buffer_bytes = device.largest_buffer,
              // The rest is for caches and activations.
              .max_resident_bytes = device.memory_bytes / 4 * 3},
        queue_(device, shape, timeout_seconds),
        launcher_(queue_) {
    probe_arithmetic(device, queue_);
  }

  [[nodiscard]] std::string name() const override { return name_; }
  [[nodiscard]] const pg_caps& caps() const override { return caps_; }
  [[nodiscard]] const TargetCode& code() const override {
    static const TargetCode own{.signing = Signing::kBuiltIn, .table = universal_table(kTargetOps)};
    return own;
  }

  void load_block(const pg_block& block, std::span<pg_handle> handles) override {
    const std::span tensors(block.tensors, block.tensor_count);
    std::vector<Memory> loaded = collect(tensors, [&](const pg_tensor& each) {
      return queue_.allocate(each.bytes, block.base + each.offset);
    });
    for (std::size_t i = 0; i < tensors.size(); ++i)
      handles[i] = hold(std::move(loaded[i]), layout_of(tensors[i]));
  }
  pg_handle alloc(std::size_t bytes) override { return hold(queue_.allocate(bytes), {}); }
  void release(pg_handle handle) noexcept override { held_.erase(handle); }

  void read(pg_handle buffer, std::size_t offset, std::span<std::uint8_t> to) override {
    submission([&] {
      queue_.read(array_at(buffer, offset), to);
      return to.size();
    });
  }
  void write(pg_handle buffer, std::size_t offset, Bytes from) override {
    submission([&] {
      queue_.write(array_at(buffer, offset), from);
      return from.size();
    });
  }
  void copy(pg_handle to, std::size_t to_offset, pg_handle from, std::size_t from_offset,
            std::size_t bytes) override {
    submission([&] {
      queue_.copy(array_at(to, to_offset), array_at(from, from_offset), bytes);
      return bytes;
    });
  }

  [[nodiscard]] bool has_programs() const override { return true; }
  bool supports(const pg_instruction& /*instruction*/) override { return true; }
  pg_handle prepare(const pg_segment& segment) override {
    segments_[++last_prepared_].assign(segment.instructions, segment.instructions + segment.count);
    return last_prepared_;
  }
  void discard(pg_handle prepared) noexcept override { segments_.erase(prepared); }

  void execute(pg_handle prepared, const pg_arguments& arguments,
               std::span<pg_receipt> /*receipts*/) override {
    submission([&] { return enqueue(segments_.at(prepared), arguments, 0); });
  }

 private:
  struct Held {
    Memory memory;
    Layout layout;  // Of a tensor.
  };

  pg_handle hold(Memory memory, const Layout& layout) {
    const pg_handle handle = handle_of(memory.get());
    held_[handle] = {std::move(memory), layout};
    return handle;
  }

  // `fill` queues it all, and gives the work that it is. Then comes the one wait.
  void submission(const auto& fill) {
    queue_.abandon_reads();
    queue_.wait(static_cast<double>(fill()));
  }

  double enqueue(std::span<const pg_instruction> segment, const pg_arguments& arguments,
                 std::size_t state_offset) {
    launcher_.begin(arguments, state_offset);
    double products = 0;
    const auto transfer = [&](const pg_transfer& each, std::span<std::uint8_t> bytes) {
      each.to_host != 0 ? queue_.read(array_at(each.buffer, each.offset), bytes)
                        : queue_.write(array_at(each.buffer, each.offset), bytes);
    };
    for_each_step(segment.size(), arguments, transfer, [&](std::size_t at) {
      launcher_.enqueue(segment[at]);
      products += products_in(segment[at], arguments);
    });
    return products;
  }

  void run(std::span<const pg_op> ops, std::span<pg_receipt> /*receipts*/) override {
    submission([&] {
      double products = 0;
      for (const pg_op& op : ops) products += enqueue_single_step(op);
      return products;
    });
  }

  // As a segment of one instruction, whose operands all come and go.
  double enqueue_single_step(pg_op op) {
    pg_instruction instruction = instruction_like(op);
    Arguments arguments = arguments_like(op);
    for_each_weight(op, [&](pg_handle handle) {
      instruction.weights[instruction.weight_count++] =
          describe_weight(held_.at(handle).layout, handle);
    });
    std::vector<OpArray> arrays = arrays_of(op);
    arrays.erase(arrays.begin(), arrays.begin() + (is_product(op) ? 0 : 2));
    if (!is_product(op) && arrays.back().data() == nullptr) arrays.pop_back();
    std::size_t bytes = 0;
    for (const OpArray& array : arrays) bytes += round_up(array.bytes(), kVectorBytes);
    const pg_handle buffer = handle_of(operands_.reserve(queue_, bytes).memory);
    for (std::size_t offset = 0; const OpArray& array : arrays) {
      const std::uint32_t cols = array.type == Element::kI8 ? op.gemv.cols : array.cols;
      (array.is_output ? instruction.outputs[instruction.output_count++]
                       : instruction.inputs[instruction.input_count++]) = {buffer, offset, cols};
      const std::uint32_t is_output = array.is_output ? 1 : 0;
      if (array.data() != nullptr)
        arguments.transfers.push_back(
            {is_output, is_output, buffer, offset, array.bytes(), array.data()});
      offset += round_up(array.bytes(), kVectorBytes);
    }
    return enqueue({&instruction, 1}, arguments.view(),
                   is_product(op) ? 0 : sequence_of(op).offset);
  }

  std::string name_;
  pg_caps caps_;
  Queue queue_;
  Launcher launcher_;
  Room operands_;
  std::map<pg_handle, Held> held_;
  std::map<pg_handle, std::vector<pg_instruction>> segments_;
  pg_handle last_prepared_ = 0;
};

}  // namespace

TargetOpener target_for(const std::string& spec, double timeout_seconds, bool other_shape) {
  const std::size_t colon = spec.find(':');
  const std::size_t index =
      colon == std::string::npos
          ? 0
          : parse_size("the N of opencl:N", spec.substr(colon + 1), 0, 1'000'000);
  const std::vector<Device> devices = some_devices();
  if (index >= devices.size())
    refuse(Reason::kTargetUnavailable,
           fmt::format("there is no device {}: OpenCL has {}", spec, devices.size()),
           "`plangate targets` lists them");
  const Device& device = devices[index];
  const std::string name = fmt::format("opencl:{} ({}{})", index, device.name,
                                       other_shape ? ", in the other shape" : "");
  return [=](const TargetSetup& /*setup*/) {
    return std::make_unique<OpenClTarget>(
        device, device.is_processor != other_shape ? kForProcessors : kForGpus, name,
        timeout_seconds);
  };
}

std::vector<std::pair<std::string, std::string>> list_devices() {
  std::vector<std::pair<std::string, std::string>> all;
  for (const Device& device : some_devices())
    all.emplace_back(fmt::format("opencl:{}", all.size()),
                     fmt::format("{}, with {}; {}", device.name, format_bytes(device.memory_bytes),
                                 device.driver));
  return all;
}

}  // namespace plangate::opencl
