// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/graph/pack.h"
#include "gates/experiments/graph/steps.h"
#include "gates/report/metrics.h"

namespace plangate::experiments {
namespace {

using graph::BufferType;
using graph::Node;
using graph::Op;
using graph::Port;

constexpr std::size_t kProbedSamples = 2;
constexpr std::size_t kCheckedSamples = 8;
constexpr float kLargestOrdinary = 1e8;  // Masks use -1e9 and beyond for minus infinity.

// A component with its ranges found, and its edges set.
class Calibrated {
 public:
  Calibrated(const graph::Model& model, const graph::Component& floats, const Mixing& mixing,
             const Dataset& data, ThreadPool& pool)
      : component(floats), floats_(floats), ranges_(floats.values.size()) {
    CpuGraph cpu(floats, pool);
    cpu.session.executor().observer = [&](const Node& node, graph::Floats values) {
      cover(node.output, values);
    };
    const std::vector<std::size_t> samples = data.choose(floats, mixing.calibration);
    Progress progress("calibrating " + floats.name);
    for (std::size_t done = 0; const std::size_t sample : samples) {
      const graph::Tensors inputs = data.inputs(model, floats, sample);
      for (std::size_t i = 0; i < inputs.size(); ++i) cover(floats.inputs[i].value, inputs[i]);
      static_cast<void>(cpu.run(inputs));
      progress.update(++done, samples.size());
    }
    for (std::size_t id = 0; id < ranges_.size(); ++id) {
      if (floats.values[id].data && !floats.values[id].is_matrix)
        ranges_[id].cover(*floats.values[id].data);
    }
    for (const Node& node : floats.nodes) {
      if (node.op == Op::kMatrix && is_static(mixing.scheme))
        embed(node.inputs[0], input_of(mixing.scheme));
    }
    for (const auto& [edges, buffer] : {std::pair{&component.input_edges, mixing.input_buffer},
                                        {&component.output_edges, mixing.output_buffer}}) {
      for (Port& edge : *edges) {
        edge.buffer = floats.values[edge.value].integer ? BufferType::kFloat32 : buffer;
        if (edge.buffer == BufferType::kInt8 && is_like_a_mask(edge.value)) {
          notice(
              fmt::format("warning: the edge {} of {} stays in float32, as int8 would not hold a "
                          "mask or a constant",
                          edge.name, floats.name));
          edge.buffer = BufferType::kFloat32;
        }
        if (edge.buffer == BufferType::kInt8) embed(edge.value, InputScheme::kI8Static);
      }
    }
  }

  // An integer runtime needs a scale for every value. One that only a ReLU reads has none, as the
  // two are fused.
  void embed_all(Scheme scheme) {
    std::vector<bool> needs_one(component.values.size());
    for (const Node& node : floats_.nodes) {
      for (const std::size_t id : node.inputs)
        needs_one[id] = needs_one[id] || node.op != Op::kUnary || node.fn != graph::Fn::kRelu;
    }
    for (const Port& port : floats_.outputs) needs_one[port.value] = true;
    for (std::size_t id = 0; id < needs_one.size() && is_static(scheme); ++id) {
      const graph::Value& value = component.values[id];
      if (needs_one[id] && !value.quant && !value.integer && !value.is_constant() &&
          !is_like_a_mask(id))
        embed(id, input_of(scheme));
    }
  }

  // An integer runtime holds a bias in steps of its sums. A channel whose weights are so nearly
  // zero that the bias would not fit loses them.
  void drop_dead_channels(Scheme scheme) {
    for (const Node& node : component.nodes) {
      if (node.op != Op::kMatrix || !is_static(scheme)) continue;
      const graph::Data bias = component.values[node.inputs[2]].data;
      const InputFormat input = format(node.inputs[0], input_of(scheme));
      const float most_steps = input.planes() == 2 ? 0x1p37F : 0x1p29F;
      graph::Value& matrix = component.values[node.inputs[1]];
      std::vector<float> weights = *data_of(matrix);
      for (std::size_t n = 0; bias && n < bias->size(); ++n) {
        const std::span row = std::span(weights).subspan(n * matrix.shape[1], matrix.shape[1]);
        const float least = std::abs((*bias)[n]) / most_steps / input.scale * 127;
        if (std::ranges::all_of(row, [&](float weight) { return std::abs(weight) < least; }))
          std::ranges::fill(row, 0.0F);
      }
      matrix.data = std::make_shared<const std::vector<float>>(std::move(weights));
      matrix.stored = nullptr;
    }
  }

  [[nodiscard]] graph::Storage storage(const Node& node, Scheme scheme) const {
    return {kind_of(scheme), format(node.inputs[0], input_of(scheme))};
  }
  // Shows what a widened layer's input really gets, unless an edge or a narrow layer has the same
  // value.
  void widen(const Node& node, Scheme scheme, const Mix& mix) {
    for (const Node& other : component.nodes) {
      if (other.op == Op::kMatrix && other.inputs[0] == node.inputs[0] &&
          !mix.widened.contains(component.values[other.inputs[1]].name))
        return;
    }
    const auto is_edge = [&](const std::vector<Port>& edges) {
      return std::ranges::count(edges, node.inputs[0], &Port::value) != 0;
    };
    if (is_edge(component.input_edges) || is_edge(component.output_edges)) return;
    component.values[node.inputs[0]].quant.reset();
    if (is_static(scheme)) embed(node.inputs[0], input_of(scheme));
  }

  graph::Component component;

 private:
  void cover(std::size_t id, graph::Floats values) {
    ranges_[id].cover(values);
    if (!std::ranges::all_of(values,
                             [](float value) { return std::abs(value) <= kLargestOrdinary; }))
      unbounded_.insert(id);
  }
  // Whether calibration says nothing of its range: it was infinite, or always zero. A mask is one
  // or the other, as the samples are padded or not.
  [[nodiscard]] bool is_like_a_mask(std::size_t id) const {
    return !floats_.values[id].quant &&
           (unbounded_.contains(id) || ranges_[id].low == ranges_[id].high);
  }

  // Parameters that the source graph came with are kept.
  [[nodiscard]] InputFormat format(std::size_t id, InputScheme scheme) const {
    const std::optional<graph::Quant>& given = floats_.values[id].quant;
    return given && scheme == InputScheme::kI8Static
               ? InputFormat{scheme, given->scale, given->zero_point}
               : ranges_[id].format(scheme);
  }
  void embed(std::size_t id, InputScheme scheme) {
    component.values[id].quant = {format(id, scheme).scale, format(id, scheme).zero_point};
  }

  const graph::Component& floats_;
  std::vector<Range> ranges_;
  std::set<std::size_t> unbounded_;
};

// Any mix takes each matrix from one of two packs.
class MixedGraph final : public MixedModel {
 public:
  MixedGraph(const Setup& setup, const graph::Model& model, const graph::Component& floats,
             const Calibrated& calibrated, const Mixing& mixing, const Dataset& data)
      : pool_(setup.pool), folder_(setup.folder / "mixed") {
    for (const Scheme scheme : {mixing.scheme, widened(mixing.scheme)}) {
      const Path pack = folder_.path() / std::to_string(variants_.size());
      make_folders(pack);
      graph::write_graph_pack(
          {{calibrated.component}},
          [&](const graph::Component& /*component*/, const Node& node) {
            return calibrated.storage(node, scheme);
          },
          pack, pool_);
      variants_.push_back(graph::load_graph_pack(pack).components.front());
    }
    for (std::size_t id = 0; id < floats.values.size(); ++id) {
      const graph::Value& value = variants_[0].values[id];
      if (value.data) other_bytes += value.data->size() * sizeof(float);
      if (!value.is_matrix) continue;
      matrices_.push_back(id);
      layers.push_back(
          {value.name, value.stored->bytes.size(), variants_[1].values[id].stored->bytes.size()});
    }
    const std::vector<std::size_t> samples = data.choose(
        floats, {std::min<std::int64_t>(kProbedSamples + kCheckedSamples,
                                        std::ssize(data.choose(floats, mixing.calibration)))});
    for (const std::size_t sample : samples)
      (probed_.size() < kProbedSamples ? probed_ : checked_)
          .push_back(data.inputs(model, floats, sample));
    if (checked_.empty()) checked_ = probed_;
    widest_ = outputs(mixed(std::vector<bool>(layers.size(), true), false), probed_);
    original_ = outputs(floats, checked_);
  }

  Quality probe(const std::vector<bool>& wide) override {
    return compare(widest_, outputs(mixed(wide, false), probed_));
  }
  Quality check(const std::vector<bool>& wide) override {
    return compare(original_, outputs(mixed(wide, true), checked_));
  }

 private:
  using Samples = std::vector<graph::Tensors>;

  // An output edge's rounding would hide what one layer changes.
  [[nodiscard]] graph::Component mixed(const std::vector<bool>& wide, bool with_edges) const {
    graph::Component own = variants_[0];
    for (std::size_t i = 0; i < wide.size(); ++i)
      own.values[matrices_[i]] = variants_[wide[i] ? 1 : 0].values[matrices_[i]];
    for (Port& edge : own.output_edges)
      edge.buffer = with_edges ? edge.buffer : BufferType::kFloat32;
    return own;
  }
  [[nodiscard]] Samples outputs(const graph::Component& component, const Samples& inputs) const {
    CpuGraph cpu(component, pool_);
    return collect(inputs, [&](const graph::Tensors& sample) { return cpu.run(sample); });
  }
  [[nodiscard]] Quality compare(const Samples& reference, const Samples& found) const {
    Comparison comparison;
    for (std::size_t i = 0; i < found.size(); ++i)
      compare_outputs(variants_[0], reference[i], found[i], comparison, pool_);
    return {comparison.value(Metric::kKld), comparison.value(Metric::kSnr)};
  }

  ThreadPool& pool_;
  TempFolder folder_;
  std::vector<graph::Component> variants_;  // Narrow, and wide.
  std::vector<std::size_t> matrices_;       // Each layer's value.
  Samples probed_, checked_, widest_, original_;
};

}  // namespace

Mix mix_graph(const Setup& setup, const graph::Model& floats, const graph::Component& component,
              const Mixing& mixing, const Dataset& data) {
  MixedGraph mixed(setup, floats, component,
                   Calibrated(floats, component, mixing, data, setup.pool), mixing, data);
  return choose_mix(mixed, mixing);
}

Json quantize_graphs(const Setup& setup, const graph::Model& floats, const Dataset& data,
                     const Path& pack) {
  graph::Model result = floats;
  std::map<std::pair<std::string, std::size_t>, graph::Storage>
      storages;  // By component and matrix.
  Json mixes = Json::object();
  for (std::size_t i = 0; i < floats.components.size(); ++i) {
    const graph::Component& component = floats.components[i];
    const Mixing& mixing = setup.settings.mixing.at(component.name);
    Calibrated calibrated(floats, component, mixing, data, setup.pool);
    if (setup.settings.backend && !mixing.greedy) {
      calibrated.embed_all(mixing.scheme);
      calibrated.drop_dead_channels(mixing.scheme);
    }
    Mix mix;
    if (mixing.greedy) {
      MixedGraph mixed(setup, floats, component, calibrated, mixing, data);
      mix = choose_mix(mixed, mixing);
      mixes[component.name] = mix.facts;
    }
    for (const Node& node : component.nodes) {
      if (node.op != Op::kMatrix) continue;
      const bool wide = mix.widened.contains(component.values[node.inputs[1]].name);
      storages[{component.name, node.inputs[1]}] =
          calibrated.storage(node, wide ? widened(mixing.scheme) : mixing.scheme);
      storages.at({component.name, node.inputs[1]}).for_xnnpack =
          setup.settings.backend == graph::Runtime::kXnnpack;
      if (wide) calibrated.widen(node, widened(mixing.scheme), mix);
    }
    result.components[i] = calibrated.component;
  }
  write_graph_pack(
      result,
      [&](const graph::Component& component, const Node& node) {
        return storages.at({component.name, node.inputs[1]});
      },
      pack, setup.pool);
  return mixes;
}

}  // namespace plangate::experiments
