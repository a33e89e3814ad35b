// SPDX-License-Identifier: Apache-2.0
#include "gates/checks/graph/graph_gates.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <set>

#include "engine/base/hash.h"
#include "engine/base/output.h"
#include "engine/graph/pack.h"
#include "engine/graph/plan_json.h"
#include "engine/plan/pack.h"
#include "engine/target/guarded.h"
#include "gates/checks/codec_gate.h"
#include "gates/launch/auditor.h"
#include "gates/runner/witness.h"
#include "oracle/exact/graph.h"

namespace plangate::gates {
namespace {

using graph::Node;
using graph::Tensors;

constexpr double kOracleProducts = 1e10;

double products_in(const graph::Component& component) {
  double total = 1;
  for (const Node& node : component.nodes) {
    if (node.op == graph::Op::kMatrix)
      total += static_cast<double>(graph::elements(component.shape(node.output)) *
                                   component.shape(node.inputs[1]).back());
  }
  return total;
}

// Runs the node's launches again under audit, to catch the wrong one whole.
void attach_launch(const GraphContext& context, const graph::Component& component,
                   const Tensors& inputs, std::size_t node, Failure& failure) {
  Auditor auditor(
      context.target(), [=](const pg_op& op) { return op.layer == static_cast<int>(node); }, {},
      context.pool);
  static_cast<void>(graph::Session(component, {}, auditor, context.pool, context.model.max_rows)
                        .run(graph::spans_of(inputs)));
  if (auditor.finding())
    attach_replay(context.options, context.open_target, context.pool, {auditor.finding()->launch},
                  failure);
}

bool expect_outputs(const std::string& place, const graph::Component& component,
                    const Tensors& expected, const Tensors& actual, Result& result) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (!expect_equal(place + ", " + component.outputs[i].name,
                      component.shape(component.outputs[i]), expected[i], actual.at(i), result))
      return false;
  }
  return true;
}

bool has_a_number(const Tensors& outputs) {
  return std::ranges::any_of(outputs, [](const std::vector<float>& values) {
    return std::ranges::any_of(values, [](float value) { return std::isfinite(value); });
  });
}

// One sample, node by node. A node whose bits differ from the oracle's run is checked there and
// then on the engine's own inputs, so the first wrong one is the one at fault, even if it never
// recurs. Gives whether a wrong target would have shown.
bool check_sample(const GraphContext& context, const graph::Component& component,
                  const Tensors& inputs, const std::string& place, Result& result) {
  const auto number = [&](const Node& node) { return &node - component.nodes.data(); };
  std::vector<std::uint64_t> digests(component.nodes.size());
  bool telling = false;
  const Tensors expected = oracle::run_graph(component, inputs, context.pool,
                                             [&](const Node& node, graph::Floats values) {
                                               digests[number(node)] = hash_bytes(bytes_of(values));
                                               telling = telling || is_telling(values);
                                             });
  std::optional<std::size_t> wrong;
  std::set<std::size_t> seen;
  Tensors actual;
  {
    const auto target = context.target();
    graph::Session session(component, {}, *target, context.pool, context.model.max_rows);
    graph::Executor& executor = session.executor();
    executor.observer = [&](const Node& node, graph::Floats values) {
      seen.insert(number(node));
      if (wrong || digests[number(node)] == hash_bytes(bytes_of(values))) return;
      std::vector<graph::Floats> in;
      in.reserve(node.inputs.size());
      for (const std::size_t id : node.inputs) in.push_back(executor.read(id));
      const graph::Value& made = component.values[node.output];
      if (!expect_equal(
              fmt::format("{}, node {} ({}), {}", place, number(node), made.name, name_of(node.op)),
              made.shape, oracle::graph_op(component, node, in, context.pool), values, result))
        wrong = number(node);
    };
    actual = copy_of(session.run(graph::spans_of(inputs)));
  }
  if (wrong) {
    result.failures.back().where["layer"] = *wrong;
    result.failures.back().where["op"] = component.nodes[*wrong].op;
    attach_launch(context, component, inputs, *wrong, result.failures.back());
  } else if (seen.size() != component.nodes.size()) {
    result.fail(place, fmt::format("the engine traced {} of the {} nodes", seen.size(),
                                   component.nodes.size()));
  } else {
    expect_outputs(place, component, expected, actual, result);
  }
  return telling && has_a_number(expected);
}

Tensors run_once(const graph::Component& component, Target& target, ThreadPool& pool,
                 std::size_t max_rows, const Tensors& inputs) {
  return copy_of(
      graph::Session(component, {}, target, pool, max_rows).run(graph::spans_of(inputs)));
}

}  // namespace

std::unique_ptr<Target> GraphContext::target() const {
  return with_guards(open_target({pool, nullptr, path / "kernels"}));
}

bool expect_equal(const std::string& place, const graph::Shape& shape, graph::Floats expected,
                  graph::Floats actual, Result& result) {
  if (expected.size() != actual.size()) {
    result.fail(
        place, fmt::format("it has {} values, and should have {}", actual.size(), expected.size()));
    return false;
  }
  const auto found = compare_exactly("its result", Element::kF32, graph::last_extent(shape),
                                     bytes_of(expected), bytes_of(actual));
  if (found) result.fail(place, *found);
  return !found;
}

void graph_plan_gate(const GraphContext& context, Result& result) {
  const TempFolder folder;
  const bool packed = graph::is_graph_pack(context.path);
  if (!packed) write_graph_pack(context.model, {}, folder.path(), context.pool);
  const Json plan = to_json(context.model);
  const auto container =
      std::make_shared<const Container>((packed ? context.path : folder.path()) / kContainerFile);
  result.count("written and read back");
  if (const auto difference = first_difference(
          plan,
          to_json(graph::model_from(Json::parse(plan.dump(), "the plan"), "the plan", container))))
    result.fail("the plan, written and read back", *difference);
  std::size_t on_target = 0;
  std::size_t nodes = 0;
  for (const graph::Component& component : context.model.components) {
    result.count("components that the target can run");
    const auto target = context.target();
    const graph::Session session(component, {}, *target, context.pool, context.model.max_rows);
    on_target += std::ranges::count_if(component.values, &graph::Value::is_quantised);
    nodes += component.nodes.size();
  }
  result.summary = fmt::format("{} nodes, {} of them on the target", nodes, on_target);
  if (on_target == 0)
    result.notes.emplace_back("the graph is not quantised, so it runs in float on the host");
}

void graph_codec_gate(const GraphContext& context, Result& result) {
  const TempFolder folder;
  const bool packed = graph::is_graph_pack(context.path);
  if (!packed) write_graph_pack(context.model, {}, folder.path(), context.pool);
  check_container(Container((packed ? context.path : folder.path()) / kContainerFile), nullptr,
                  context.pool, result);
}

void graph_forward_gate(const GraphContext& context, Result& result) {
  for (const graph::Component& component : context.model.components) {
    const auto samples = static_cast<std::size_t>(std::max(
        std::min(kOracleProducts / products_in(component), 4.0) * context.options.budget, 1.0));
    for (std::size_t sample = 0; sample < samples && result.failures.empty(); ++sample) {
      const std::string place = fmt::format("{}, sample {}", component.name, sample);
      result.count("every node and output");
      if (!check_sample(context, component,
                        random_inputs(component, context.options.seed * 1000 + sample), place,
                        result))
        result.undecided =
            place + " gives only NaN or a constant, which a wrong target could match";
    }
  }
  result.summary =
      fmt::format("{} samples: every node and output equals the oracle's", result.cases());
}

void graph_invariance_gate(const GraphContext& context, Result& result) {
  const std::size_t max_rows = context.model.max_rows;
  for (const graph::Component& component : context.model.components) {
    const Tensors inputs = random_inputs(component, context.options.seed);
    const auto target = context.target();
    graph::Session session(component, {}, *target, context.pool, max_rows);
    const Tensors expected = copy_of(session.run(graph::spans_of(inputs)));
    if (!has_a_number(expected))
      result.undecided = component.name + " gives only NaN, which a wrong target could match";
    const auto check = [&](const std::string& family, const std::string& way,
                           const Tensors& actual) {
      result.count(family);
      expect_outputs(fmt::format("{}, {}", component.name, way), component, expected, actual,
                     result);
    };
    static_cast<void>(
        session.run(graph::spans_of(random_inputs(component, context.options.seed + 1))));
    check("earlier requests", "after another input", copy_of(session.run(graph::spans_of(inputs))));
    for (const std::size_t rows :
         {std::min<std::size_t>(max_rows, 13), std::max<std::size_t>(max_rows - 1, 1)})
      check("rows in a launch", fmt::format("{} rows a launch", rows),
            run_once(component, *context.target(), context.pool, rows, inputs));
    for (const std::size_t threads : {1, 3}) {
      ThreadPool pool(threads);
      check("thread counts", fmt::format("{} threads", threads),
            run_once(component, *context.open_target({pool, nullptr, context.path / "kernels"}),
                     pool, max_rows, inputs));
    }
    for (const TargetOpener& open : context.variants) {
      const auto variant = open({context.pool});
      check("instruction sets", variant->name(),
            run_once(component, *variant, context.pool, max_rows, inputs));
    }
  }
  result.summary = "the same bits in every way";
}

void graph_launches_gate(const GraphContext& context, Result& result) {
  std::size_t launches = 0;
  for (const graph::Component& component : context.model.components) {
    const auto target = context.target();
    const std::optional<KernelTable>& table = target->code().table;
    const std::size_t most = context.model.max_rows;
    LedgerCounts planned;
    for (const Node& node : component.nodes) {
      if (node.op != graph::Op::kMatrix || !component.values[node.inputs[1]].is_quantised())
        continue;
      const TensorInfo& info = component.values[node.inputs[1]].stored->info;
      const Layout layout = info.layout();
      for (std::size_t left = graph::elements(component.shape(node.output)) / layout.rows; left > 0;
           left -= std::min(left, most)) {
        const std::size_t rows = std::min(left, most);
        const std::size_t padded =
            table
                ? table->choose(needs_of(OpKind::kGemv, rows, {&layout, 1}).front()).rows_for(rows)
            : rows <= kMaxDecodeRows ? kMaxDecodeRows
                                     : most;
        for (std::size_t plane = 0; plane < info.input.planes(); ++plane)
          planned += {1, rows, layout.bytes(), padded};
      }
    }
    graph::Session session(component, {}, *target, context.pool, most);
    static_cast<void>(session.run(graph::spans_of(random_inputs(component, context.options.seed))));
    const LedgerCounts found = session.executor().take_counts();
    const auto show = [](const LedgerCounts& counts) {
      return fmt::format("{} launches, {} rows and {} bytes", counts.launches, counts.rows,
                         counts.weight_bytes);
    };
    result.count("components");
    if (show(found) != show(planned)) {
      result.fail(component.name, fmt::format("the plan calls for {} on the target, and it ran {}",
                                              show(planned), show(found)));
    } else if (found.kernel_rows > planned.kernel_rows ||
               found.kernel_rows < (table ? planned.kernel_rows : found.rows)) {
      result.fail(component.name,
                  fmt::format("kernels computed {} rows for {} useful ones, and the plan allows {}",
                              found.kernel_rows, found.rows, planned.kernel_rows));
    }
    launches += found.launches;
    result.claims = receipt_claims(*target);
  }
  result.figures["launches"] = launches;
  result.summary = fmt::format("{} launches, as planned", launches);
}

Result run_graph_gate(const Gate& gate, GraphContext context) {
  return run_witnessed(gate, context.open_target, [&](Result& result) {
    if (gate.run_on_graph != nullptr) return gate.run_on_graph(context, result);
    result.summary = "it is only for language models";
  });
}

}  // namespace plangate::gates
