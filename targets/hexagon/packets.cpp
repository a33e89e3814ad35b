// SPDX-License-Identifier: Apache-2.0
#include "targets/hexagon/packets.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <fstream>
#include <utility>
#include <vector>

#include "engine/base/output.h"
#include "engine/target/instruction.h"

namespace plangate::hexagon {
namespace {

// Zeros would take the short ways through division and conversion.
constexpr float kOrdinary = 0.37F;

// Points the op's arrays at memory, and submits it.
void run_on_ordinary_values(Target& target, pg_op op) {
  std::deque<std::vector<std::int32_t>> memory;
  for (const OpArray& array : arrays_of(op)) {
    const std::int32_t value = array.type == Element::kF32 ? std::bit_cast<std::int32_t>(kOrdinary)
                               : array.name == "parents"   ? -1
                               : array.name == "positions"
                                   ? static_cast<std::int32_t>(sequence_of(op).past)
                                   : 1;
    array.point_at(memory.emplace_back(ceil_div(array.bytes(), sizeof value), value).data());
  }
  target.submit(op);
}

Owned load_ordinary(Target& target, const Layout& layout) {
  const std::vector<float> values(ceil_div(layout.bytes(), sizeof(float)), kOrdinary);
  const pg_tensor tensor = describe_tensor("weights", layout, 0);
  return std::move(load_tensors(target, bytes_of(values).data(), -1, {&tensor, 1}).front());
}

Owned ordinary_state(Target& target, const pg_op& op) {
  Owned buffer(target, target.alloc(state_bytes(op)));
  // An ordinary number as f32, and as two f16s.
  target.write(buffer.get(), 0, std::vector<std::uint8_t>(state_bytes(op), 0x38));
  return buffer;
}

}  // namespace

double PacketCounter::count(const std::function<void(Target&)>& work) const {
  const TempFolder folder;
  const Path trace = folder.path() / "trace";
  ThreadPool pool(1);
  work(*kernels_.open({pool}, false, trace));
  // Each line ends with its function's name. The protocol's own copies are no kernel's work either.
  std::ifstream lines(trace);
  double packets = 0;
  for (std::string line; std::getline(lines, line);) {
    const bool copying = line.find("dma_wait") != std::string::npos || line.ends_with(" memcpy");
    packets += line.starts_with("Trace") && !copying ? 1 : 0;
  }
  if (packets == 0)
    refuse(Reason::kTargetFailed, "qemu-hexagon wrote no trace", "use a QEMU from 7.2 to 10");
  return packets;
}

double PacketCounter::count_product(OpKind op, const Layout& layout, std::size_t rows) const {
  return count([&](Target& target) {
    const Owned matrix = load_ordinary(target, layout);
    pg_op launch = make_op(op, rows, Component::kDecode, Role::kHead, 0);
    launch.gemv = {.cols = static_cast<std::uint32_t>(layout.cols),
                   .matrix_count = 1,
                   .outputs = {static_cast<std::uint32_t>(layout.rows)},
                   .matrices = {matrix.get()}};
    run_on_ordinary_values(target, launch);
  });
}

const ProductPackets& PacketCounter::product(const Format& format, std::size_t rows) {
  const std::string key = fmt::format("{} {}", describe(format), rows);
  if (products_.contains(key)) return products_.at(key);
  const auto at = [&](std::size_t panels, std::size_t blocks) {
    return count_product(OpKind::kGemv,
                         {format, panels * kPanelRows, blocks * contract::kActivationGroup}, rows);
  };
  const double least = at(1, 4);
  const double more_inputs = (at(1, 8) - least) / 4;
  const double more_outputs = at(2, 4) - least;
  const double per_block = (at(2, 8) - least - more_outputs) / 4 - more_inputs;
  ProductPackets packets{0, more_inputs - per_block, more_outputs - 4 * per_block, per_block};
  const double idle = count([&](Target& target) {
    load_ordinary(target, {format, kPanelRows, 4 * contract::kActivationGroup});
  });
  packets.fixed = least - idle - packets.total(1, 4);
  return products_[key] = packets;
}

double PacketCounter::search() {
  const auto added = [&](std::size_t logits) {
    const Layout layout{{Kind::kT2, 128}, logits, kColStep};
    return count_product(OpKind::kLmHead, layout, 1) - count_product(OpKind::kGemv, layout, 1);
  };
  return (added(512) - added(256)) / 256;
}

double PacketCounter::attention(std::size_t head_dim, KvType type) {
  const auto after = [&](std::uint32_t past) {
    return count([&](Target& target) {
      pg_op op = make_op(OpKind::kAttnStep, 1, Component::kDecode, Role::kAttn, 0);
      set_shape(op.attn, {.heads = 1, .kv_heads = 1, .head_dim = head_dim}, type, PG_KEY_PAGE);
      const Owned state = ordinary_state(target, op);
      op.attn.sequence = {.buffer = state.get(), .past = past, .commit = 1};
      run_on_ordinary_values(target, op);
    });
  };
  return (after(47) - after(15)) / 32;
}

// One key head with its value heads, less a run that only sets them up.
double PacketCounter::delta_net(const GdnConfig& config) {
  const GdnConfig part{1, config.value_heads / config.key_heads, config.key_dim, config.value_dim,
                       config.conv_taps};
  const auto with_steps = [&](bool step) {
    return count([&](Target& target) {
      pg_op op = make_op(OpKind::kGdnStep, 1, Component::kDecode, Role::kGdn, 0);
      set_shape(op.gdn, part);
      const Owned conv = load_ordinary(target, {kPlainFloats, part.conv_taps, part.channels()});
      const Owned gates = load_ordinary(target, {kPlainFloats, 1, part.value_heads});
      const Owned state = ordinary_state(target, op);
      op.gdn.conv = conv.get();
      op.gdn.decay_rate = op.gdn.decay_bias = gates.get();
      op.gdn.sequence = {.buffer = state.get(), .past = 1, .commit = 1};
      if (step) run_on_ordinary_values(target, op);
    });
  };
  return (with_steps(true) - with_steps(false)) / static_cast<double>(part.value_heads);
}

// One row of 256, less a run that only sets it up. Every operand is the same buffer of ordinary
// numbers.
double PacketCounter::element(pg_instruction instruction) {
  constexpr std::uint32_t kCols = 256;
  // These two read numbers that must be real choices. They cost about what a copy and an add do.
  if (instruction.op == PG_DO_GATHER) return 0;
  if (instruction.op == PG_DO_MIX)
    return instruction.inputs[0].cols *
           element({.op = PG_DO_ADD, .input_count = 2, .output_count = 1});
  const std::string key = fmt::format("{} {} {} {}", instruction.op, instruction.scheme,
                                      instruction.activation, instruction.weights[0].kind);
  if (elements_.contains(key)) return elements_.at(key);
  const bool multiplies = instruction.op == PG_DO_FLOAT_GEMV || instruction.op == PG_DO_LM_HEAD;
  instruction.group = PG_ALL_ROWS;
  instruction.table = {};
  instruction.block = std::min(instruction.block, kCols);
  if (multiplies) {
    instruction.op = PG_DO_FLOAT_GEMV;
    instruction.weight_count = instruction.output_count = 1;
  }
  const auto with_run = [&](bool runs) {
    return count([&](Target& target) {
      const std::vector<float> values(std::size_t{8} * kCols, kOrdinary);
      std::vector<Owned> owned;
      for_each_operand(instruction, [&](pg_operand& operand) {
        operand = {owned.emplace_back(target, target.alloc(bytes_of(values).size())).get(), 0,
                   kCols};
        target.write(operand.buffer, 0, bytes_of(values));
      });
      for (pg_weight& weight : std::span(instruction.weights, instruction.weight_count)) {
        weight.rows = 1;
        weight.cols =
            instruction.op == PG_DO_ROPE ? std::min(weight.cols, instruction.block / 2) : kCols;
        if (instruction.op == PG_DO_RESCALE) weight.rows = kCols;
        weight.handle = owned.emplace_back(load_ordinary(target, layout_of(weight))).get();
      }
      const Arguments run{{0}, {instruction.op == PG_DO_ROPE ? 100 : 0}, {-1}, {{0, 1, 0, 1}}};
      pg_receipt receipt{};
      const pg_handle prepared = target.prepare({&instruction, 1, 1});
      if (runs) target.execute(prepared, run.view(), {&receipt, 1});
    });
  };
  return elements_[key] = (with_run(true) - with_run(false)) / kCols;
}

}  // namespace plangate::hexagon
