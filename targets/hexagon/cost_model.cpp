// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <string>

#include "engine/contract/contract.h"
#include "engine/program/encode.h"
#include "engine/target/state.h"
#include "targets/hexagon/hexagon_target.h"
#include "targets/hexagon/packets.h"
#include "targets/profiles/device_profile.h"

namespace plangate::hexagon {
namespace {

constexpr std::size_t kResidentBytes = std::size_t{3} << 30;  // As the worker's caps say.

struct Chip {
  explicit Chip(const std::string& name)
      : profile(name, "hexagon",
                {"threads", "packets_per_second", "bytes_per_second", "submission_seconds",
                 "launch_seconds", "host_products_per_second"}) {}

  // DMA runs beside the kernel, so the slower of the two counts.
  [[nodiscard]] double seconds(double packets, double bytes) const {
    return launch_seconds + std::max(packets / packets_per_second, bytes / bytes_per_second);
  }

  DeviceProfile profile;
  double packets_per_second =
      profile.figure("threads", 1, 64) * profile.figure("packets_per_second", 1, 1e12);
  double bytes_per_second = profile.figure("bytes_per_second", 1, 1e15);
  double submission_seconds = profile.figure("submission_seconds", 0, 10);
  double launch_seconds = profile.figure("launch_seconds", 0, 10);
  double host_products_per_second = profile.figure("host_products_per_second", 1, 1e15);
};

// One call of an optional op.
struct Step {
  Role role;
  OpKind op;
  double calls;
  double packets;
  double products;
  double bytes;
};

class Modeller {
 public:
  Modeller(const Plan& plan, std::size_t rows, const TargetOptions& options)
      : plan_(plan),
        rows_(rows),
        chip_(options.device),
        counter_(options),
        estimate_{.device = chip_.profile.name(),
                  .seconds_per_submission = chip_.submission_seconds} {}

  Estimate run(std::size_t depth) {
    const EstimatedPass pass(plan_, rows_, kResidentBytes);
    estimate_.submissions = static_cast<double>(pass.program.submissions());
    for (const auto [launch, share] : pass.products) add_product(*launch, share);
    std::map<Role, Step> steps;
    for (const StateSpec& state : pass.program.states) {
      if (!state.in_draft_head)
        steps.try_emplace(state.role, step_of(state, depth)).first->second.calls += 1;
    }
    for (const auto& [role, step] : steps) add_step(step);
    if (!pass.products.empty() && pass.products.back().instruction->role == Role::kHead) {
      const auto logits = static_cast<double>(head_rows() * plan_.model.vocabulary);
      add_step({Role::kHead, OpKind::kLmHead, 1, logits * counter_.search(), logits,
                logits * sizeof(float)});
    }
    add_programs(pass, steps);
    return estimate_;
  }

 private:
  // A prompt needs only its last row's logits.
  [[nodiscard]] std::size_t head_rows() const {
    return plan_.component_for(rows_) == Component::kDecode ? rows_ : 1;
  }

  // With no call counted yet.
  [[nodiscard]] Step step_of(const StateSpec& state, std::size_t depth) {
    const auto rows = static_cast<double>(rows_);
    const pg_op shape = step_shape(state, PG_KEY_PAGE);
    const auto bytes = static_cast<double>(state_bytes(shape));
    if (state.op == OpKind::kGdnStep) {
      const GdnConfig& g = state.gdn;
      return {state.role,
              state.op,
              0,
              rows * static_cast<double>(g.value_heads) * counter_.delta_net(g),
              4 * rows * static_cast<double>(g.key_dim * g.value_width()),
              bytes};
    }
    const AttentionConfig& a = state.attention;
    const double positions =
        std::min(static_cast<double>(depth) + (rows + 1) / 2,
                 static_cast<double>(state.window != 0 ? state.window : kMaxContext));
    const double visits = rows * positions * static_cast<double>(a.heads);
    return {state.role,
            state.op,
            0,
            visits * counter_.attention(a.head_dim, state.kv),
            visits * 2 * static_cast<double>(a.head_dim),
            positions * bytes / PG_KEY_PAGE};
  }

  void add_product(const Instruction& launch, double share) {
    Estimate::Line& line = estimate_.line(launch.role, OpKind::kGemv);
    double packets = 0;
    double bytes = 0;
    for (const std::size_t weight : launch.weights) {
      const Layout layout = plan_.tensors[weight].layout();
      const ProductPackets& counts =
          counter_.product(layout.format, launch.role == Role::kHead ? head_rows() : rows_);
      const auto panels = static_cast<double>(layout.panels());
      const double blocks = static_cast<double>(layout.padded_cols()) / contract::kActivationGroup;
      packets += counts.total(panels, blocks);
      bytes += static_cast<double>(layout.bytes());
      line.tile_packets += share * counts.per_block * panels * blocks;
      line.tiles += share * panels * blocks / 2;
    }
    line.calls += share;
    line.packets += share * packets;
    line.bytes += share * bytes;
    line.seconds += share * chip_.seconds(packets, bytes);
  }

  // Every step is then on the core, unless the plan says otherwise, and so is all the work on rows.
  void add_programs(const EstimatedPass& pass, const std::map<Role, Step>& steps) {
    if (plan_.version == 1) return;
    const auto submissions = static_cast<double>(pass.whole.submissions());
    double seconds = submissions * chip_.submission_seconds;
    for (const Estimate::Line& line : estimate_.lines) {
      const bool moves = steps.contains(line.role) && line.op != OpKind::kGemv &&
                         plan_.find_step(line.role, line.op)->executor != Executor::kHost;
      seconds +=
          moves ? line.calls * chip_.seconds(steps.at(line.role).packets, steps.at(line.role).bytes)
                : line.seconds;
    }
    for (const auto [each, share] : pass.others) {
      if (each->state) continue;
      double elements = 0;
      for (const std::size_t weight : each->weights) {
        const Layout layout = plan_.tensors[weight].layout();
        elements +=
            facts_of(each->op).is_launch ? static_cast<double>(layout.rows * layout.cols) : 0;
      }
      elements = std::max(elements, static_cast<double>(each->outputs.front().cols)) *
                 static_cast<double>(each->predicts ? head_rows() : rows_);
      seconds +=
          share * chip_.seconds(elements * counter_.element(encode(plan_, pass.whole, *each)),
                                elements * sizeof(float));
    }
    estimate_.programs = {submissions, seconds};
  }

  // The search shares the head's submission; any other step has its own.
  void add_step(const Step& step) {
    const double submissions = step.op == OpKind::kLmHead ? 0 : step.calls;
    const double device = step.calls * chip_.seconds(step.packets, step.bytes);
    const double there = device + submissions * chip_.submission_seconds;
    const double here = step.calls * std::max(step.products / chip_.host_products_per_second,
                                              step.bytes / chip_.bytes_per_second);
    const bool on_host = plan_.find_step(step.role, step.op)->executor == Executor::kHost ||
                         step.role == Role::kLocalAttn;
    estimate_.line(step.role, step.op) = {step.role,
                                          step.op,
                                          on_host ? Executor::kHost : Executor::kTarget,
                                          step.calls,
                                          step.calls * step.bytes,
                                          on_host ? here : device,
                                          on_host ? 0 : step.calls * step.packets};
    estimate_.submissions += on_host ? 0 : submissions;
    if (step.role == Role::kLocalAttn) return;  // As a single step, only the host can run it.
    estimate_.advice.push_back(fmt::format(
        "{} is faster on the {}: {:.3g} ms a pass against {:.3g}{}", name_of(step.op),
        here < there ? "host" : "target", 1e3 * std::min(here, there), 1e3 * std::max(here, there),
        on_host == (here < there)
            ? ""
            : fmt::format("; {} --on-host {}", on_host ? "leave out" : "give", name_of(step.op))));
  }

  const Plan& plan_;
  std::size_t rows_;
  Chip chip_;
  PacketCounter counter_;
  Estimate estimate_;
};

}  // namespace

Estimate estimate(const Plan& plan, std::size_t rows, std::size_t depth,
                  const TargetOptions& options) {
  return Modeller(plan, rows, options).run(depth);
}

double seconds_for(std::span<const Product> products, const TargetOptions& options) {
  const Chip chip(options.device);
  PacketCounter counter(options);
  double seconds = 0;
  for (const auto& [layout, rows, planes] : products) {
    const double packets =
        counter.product(layout.format, rows)
            .total(static_cast<double>(layout.panels()),
                   static_cast<double>(layout.padded_cols()) / contract::kActivationGroup);
    seconds +=
        chip.submission_seconds +
        static_cast<double>(planes) * chip.seconds(packets, static_cast<double>(layout.bytes()));
  }
  return seconds;
}

}  // namespace plangate::hexagon
