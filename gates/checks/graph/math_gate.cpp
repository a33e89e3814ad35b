// SPDX-License-Identifier: Apache-2.0
// The exact oracle against libtorch, on float weights.
#include <fmt/core.h>

#include <cstddef>
#include <string>
#include <vector>

#include "engine/base/output.h"
#include "engine/graph/import/open.h"
#include "engine/open/torch.h"
#include "gates/checks/graph/graph_gates.h"
#include "gates/report/metrics.h"
#include "oracle/exact/graph.h"

namespace plangate::gates {
namespace {

constexpr double kFloatPathSnr = 80;  // In dB.

graph::Component in_floats(graph::Component component) {
  for (graph::Value& value : component.values) {
    if (value.stored == nullptr) continue;
    value.data = data_of(value);
    value.stored = nullptr;
  }
  for (auto* edges : {&component.input_edges, &component.output_edges}) {
    for (graph::Port& edge : *edges) edge.buffer = graph::BufferType::kFloat32;
  }
  return component;
}

graph::Tensors in_torch(const Path& model, const graph::Component& component,
                        const graph::Tensors& inputs, std::size_t threads) {
  const TempFolder folder;
  std::vector<SafeTensor> tensors;
  tensors.reserve(component.inputs.size());
  for (const graph::Port& port : component.inputs)
    tensors.push_back(
        {port.name, "F32", component.shape(port), bytes_of(inputs.at(tensors.size()))});
  write_safetensors(folder.path() / "in", tensors, Json::object());
  run_torch(
      "graph", {.identity = model},
      {"--component", component.name, "--input", folder.path() / "in", "-o", folder.path() / "out"},
      threads);
  const SafetensorsFile written(folder.path() / "out");
  graph::Tensors outputs;
  while (const SafeTensor* tensor = written.find(std::to_string(outputs.size())))
    outputs.push_back(graph::to_floats(tensor->dtype, tensor->bytes, "libtorch"));
  return outputs;
}

}  // namespace

void graph_math_gate(const GraphContext& context, Result& result) {
  if (!torch_program()) {
    result.summary = "this build has no float oracle: install libtorch-dev, and build again";
    return;
  }
  const graph::Model source =
      context.source ? graph::open_graph(*context.source, sizes_of(context.model)) : context.model;
  std::vector<std::string> summaries;
  for (const graph::Component& component : context.model.components) {
    const graph::Component& original = source.component(component.name);
    const auto output_shapes = [](const graph::Component& of) {
      return collect(of.outputs, [&](const graph::Port& port) { return of.shape(port); });
    };
    if (inputs_of(original) != inputs_of(component) ||
        output_shapes(original) != output_shapes(component))
      return result.fail(component.name, "its inputs or outputs are not its source's");
    const graph::Tensors inputs = random_inputs(component, context.options.seed);
    const graph::Tensors reference =
        in_torch(context.source.value_or(context.path), original, inputs, context.pool.size());
    const auto snr_of = [&](const graph::Component& run) {
      Comparison comparison;
      const graph::Tensors outputs = oracle::run_graph(run, inputs, context.pool);
      for (std::size_t i = 0; i < outputs.size(); ++i)
        comparison.add_rows(reference.at(i), outputs[i], outputs[i].size(), context.pool);
      return comparison.value(Metric::kSnr);
    };
    Json& figures = result.figures[component.name] = Json::object();
    const double floats = snr_of(in_floats(original));
    const double packed = component.is_quantised() ? snr_of(component) : floats;
    put_figure(figures, "float_path_snr", floats);
    put_figure(figures, "packed_snr", packed);
    result.count("float path");
    if (!(floats >= kFloatPathSnr))
      result.fail(
          component.name + ", float path",
          fmt::format("its SNR against libtorch is {:.1f} dB, under {}", floats, kFloatPathSnr));
    summaries.push_back(fmt::format("{}: {:.0f} dB in floats, {:.1f} dB as packed", component.name,
                                    floats, packed));
  }
  result.summary = join(summaries, "; ");
  result.notes.emplace_back(
      "only the float path has a bound: the inputs are noise, which no range was calibrated for");
}

}  // namespace plangate::gates
