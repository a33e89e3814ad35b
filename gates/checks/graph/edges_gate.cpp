// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <set>
#include <string>
#include <vector>

#include "gates/checks/graph/graph_gates.h"
#include "oracle/exact/graph.h"

namespace plangate::gates {
namespace {

using graph::Tensors;

// Does for itself whatever the flags leave to it.
Tensors run_as_a_caller(const GraphContext& context, const graph::Component& component,
                        const graph::Inference& settings, const Tensors& inputs) {
  const auto target = context.target();
  graph::Session session(component, settings, *target, context.pool, context.model.max_rows);
  const Tensors given = settings.preamble ? inputs : session.preamble(graph::spans_of(inputs));
  std::vector<graph::Delivered> delivered = session.run(graph::spans_of(given));
  if (context.spoil_delivery) std::ranges::for_each(delivered, context.spoil_delivery);
  if (settings.postamble) return copy_of(delivered);
  Tensors edges;
  std::ranges::transform(delivered, std::back_inserter(edges), decode);
  return session.postamble(graph::spans_of(edges));
}

// Holds a session with the pack's own preamble and postamble to the oracle's runs of those graphs,
// on either side of the body.
void check_users_graphs(const GraphContext& context, const graph::Component& component,
                        Result& result) {
  const graph::Inference packed = graph::read_inference({}, context.model.inference, context.path);
  if (packed.preamble_graph.empty() && packed.postamble_graph.empty()) return;
  const auto by_oracle = [&](const Path& file, const Tensors& inputs) {
    return oracle::run_graph(graph::open_graph(file).component(""), inputs, context.pool);
  };
  const bool has_preamble = !packed.preamble_graph.empty();
  const Tensors inputs = random_inputs(
      has_preamble ? graph::open_graph(packed.preamble_graph).component("") : component,
      context.options.seed);
  const auto target = context.target();
  graph::Session whole(
      component,
      {.preamble_graph = packed.preamble_graph, .postamble_graph = packed.postamble_graph}, *target,
      context.pool, context.model.max_rows);
  std::vector<graph::Delivered> delivered = whole.run(graph::spans_of(inputs));
  if (context.spoil_delivery) std::ranges::for_each(delivered, context.spoil_delivery);
  const Tensors actual = copy_of(delivered);

  graph::Session body(component,
                      {.postamble = packed.postamble_graph.empty(), .preamble = !has_preamble},
                      *target, context.pool, context.model.max_rows);
  Tensors expected = copy_of(
      body.run(graph::spans_of(has_preamble ? by_oracle(packed.preamble_graph, inputs) : inputs)));
  if (!packed.postamble_graph.empty()) expected = by_oracle(packed.postamble_graph, expected);
  result.count("the user's preamble and postamble");
  for (std::size_t i = 0; i < expected.size(); ++i)
    expect_equal(
        fmt::format("{}, {}, with the user's graphs", component.name, delivered.at(i).name),
        delivered.at(i).shape, expected[i], actual.at(i), result);
}

}  // namespace

std::vector<float> decode(const graph::Delivered& tensor) {
  graph::Shape real = tensor.shape;
  real.at(tensor.channel_axis) = tensor.channels;
  const graph::Strides strides = graph::strides_of(tensor.shape);
  graph::Shape order(real.size());
  std::iota(order.begin(), order.end(), 0);
  if (tensor.nhwc) order = {0, 3, 1, 2};
  std::vector<float> values(graph::elements(real));
  for (std::size_t i = 0; i < values.size(); ++i) {
    std::size_t at = 0;
    for (std::size_t axis = order.size(), rest = i; axis-- > 0; rest /= real[order[axis]])
      at += rest % real[order[axis]] * strides[order[axis]];
    values[i] =
        tensor.quant
            ? static_cast<float>(load<std::int8_t>(&tensor.bytes[at]) - tensor.quant->zero_point) *
                  tensor.quant->scale
        : tensor.type == graph::BufferType::kBf16
            ? from_bf16(load<std::uint16_t>(&tensor.bytes[2 * at]))
            : load<float>(&tensor.bytes[4 * at]);
  }
  return values;
}

void edges_gate(const GraphContext& context, Result& result) {
  constexpr auto kKeys = names("handle_dequantization_and_depadding", "handle_transpose",
                               "handle_postamble", "handle_preamble", "dequantize_using_lut");
  for (const graph::Component& component : context.model.components) {
    const Tensors inputs = random_inputs(component, context.options.seed);
    const Tensors expected = run_as_a_caller(context, component, {}, inputs);
    check_users_graphs(context, component, result);
    std::set<std::string> tried;
    for (unsigned bits = 0; bits < 1U << kKeys.size() && result.failures.empty(); ++bits) {
      Json block = Json::object();
      for (std::size_t i = 0; i < kKeys.size(); ++i) block[kKeys.at(i)] = (bits >> i & 1) == 0;
      const graph::Inference settings = graph::resolve_inference({&block, 1});
      if (!tried.insert(settings.to_json().dump_compact()).second ||
          (!settings.use_table && !(settings.postamble && settings.preamble)))
        continue;
      result.count(settings.use_table ? "combinations of flags" : "formula against table");
      const Tensors actual = run_as_a_caller(context, component, settings, inputs);
      for (std::size_t i = 0; i < expected.size(); ++i)
        expect_equal(fmt::format("{}, {}, with {}", component.name, component.outputs[i].name,
                                 block.dump_compact()),
                     component.shape(component.outputs[i]), expected[i], actual.at(i), result);
    }
  }
  result.summary = "all 10 combinations decode to the same bits, as do table and formula";
}

}  // namespace plangate::gates
