// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/passes.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

namespace plangate::graph {
namespace {

constexpr std::size_t kNone = std::numeric_limits<std::size_t>::max();

std::vector<std::size_t> count_uses(const Component& component) {
  std::vector<std::size_t> uses(component.values.size());
  for (const Node& node : component.nodes) {
    for (const std::size_t id : node.inputs) ++uses[id];
  }
  for (const Port& port : component.outputs) ++uses[port.value];
  return uses;
}

// Offers absorb(matrix op, node, the node's other input or kNone) each node that alone reads a
// matrix op with no activation yet. One that is absorbed gives its place and output to the op.
std::size_t absorb_into_matrices(
    Component& component, const std::function<bool(Node&, const Node&, std::size_t)>& absorb) {
  const std::vector<std::size_t> uses = count_uses(component);
  std::map<std::size_t, std::size_t> open;  // The index of the matrix op that makes a value.
  std::size_t places = 0;
  for (std::size_t i = 0; i < component.nodes.size(); ++i) {
    Node& node = component.nodes[i];
    for (std::size_t side = 0;
         (node.op == Op::kUnary || node.op == Op::kBinary) && side < node.inputs.size(); ++side) {
      const std::size_t id = node.inputs[side];
      if (!open.contains(id) || uses[id] != 1 ||
          component.shape(id) != component.shape(node.output) ||
          (side == 1 && node.fn != Fn::kAdd && node.fn != Fn::kMul))
        continue;
      Node matrix = component.nodes[open.at(id)];
      if (!absorb(matrix, node, node.op == Op::kBinary ? node.inputs[1 - side] : kNone)) continue;
      matrix.output = node.output;
      node = matrix;
      ++places;
    }
    if (node.op == Op::kMatrix && node.fn == Fn::kIdentity) open[node.output] = i;
  }
  drop_unused(component);
  return places;
}

// A grouped convolution ends in a concat of its parts' channels. An op on that is moved onto each
// part, whose matrix op can then absorb it.
void move_onto_parts(Component& component, const std::function<bool(const Node&)>& absorbable) {
  const std::vector<std::size_t> uses = count_uses(component);
  std::set<std::size_t> products;
  std::map<std::size_t, Node> joins;  // By output.
  std::vector<Node> nodes;
  for (Node node : component.nodes) {
    const auto is_product = [&](std::size_t id) { return products.contains(id) && uses[id] == 1; };
    const std::size_t channels = last_extent(component.shape(node.output));
    const Data by = node.op == Op::kBinary ? component.values[node.inputs[1]].data : nullptr;
    const bool by_channel =
        by && by->size() == channels && last_extent(component.shape(node.inputs[1])) == channels;
    if (node.op == Op::kMatrix) products.insert(node.output);
    if (node.op == Op::kConcat && node.axis + 1 == component.shape(node.output).size() &&
        std::ranges::all_of(node.inputs, is_product))
      joins.emplace(node.output, node);
    if ((node.op == Op::kUnary || by_channel) && absorbable(node) &&
        joins.contains(node.inputs[0]) && uses[node.inputs[0]] == 1 &&
        component.shape(node.inputs[0]) == component.shape(node.output)) {
      Node join = joins.at(node.inputs[0]);
      for (std::size_t first = 0; std::size_t & part : join.inputs) {
        const Shape shape = component.shape(part);
        const std::string name = fmt::format("{}[{}:]", component.values[node.output].name, first);
        Node& own = nodes.emplace_back(node);
        own.inputs[0] = part;
        if (by) {
          own.inputs[1] = component.values.size();
          component.values.push_back({.name = name + ":by",
                                      .shape = {shape.back()},
                                      .data = std::make_shared<const std::vector<float>>(
                                          by->data() + first, by->data() + first + shape.back())});
        }
        first += shape.back();
        own.output = component.values.size();
        component.values.push_back(
            {.name = name, .shape = shape, .channels_last = component.values[part].channels_last});
        part = own.output;
      }
      join.output = node.output;
      node = joins[node.output] = join;
    }
    nodes.push_back(node);
  }
  component.nodes = std::move(nodes);
  drop_unused(component);
}

// A copy of a constant, each of whose rows is changed by its channel's number. One that several
// layers share is named after `user`.
std::size_t add_changed(Component& component, std::size_t id, std::size_t user, Floats by,
                        const std::function<float(float, float)>& change) {
  Value value = component.values[id];
  if (count_uses(component)[id] > 1) value.name += "@" + component.values[user].name;
  std::vector<float> data = *data_of(value);
  const std::size_t width = data.size() / value.shape.front();
  for (std::size_t i = 0; i < data.size(); ++i)
    data[i] = change(data[i], by[i / width % by.size()]);
  value.data = std::make_shared<const std::vector<float>>(std::move(data));
  value.stored = nullptr;
  component.values.push_back(std::move(value));
  return component.values.size() - 1;
}

// Whether an NPU would run it. What follows the last of these is the postamble.
bool is_anchor(const Component& component, const Node& node) {
  const bool joins = node.op == Op::kBinary && node.fn == Fn::kAdd &&
                     std::ranges::none_of(node.inputs, [&](std::size_t id) {
                       return component.values[id].is_constant();
                     });
  return joins || node.op == Op::kMatrix || node.op == Op::kLayerNorm || node.op == Op::kPool ||
         node.op == Op::kMatMul || (node.op == Op::kUnary && node.fn == Fn::kRelu);
}

// The last float value through which all of an input passes before it meets an anchor, another
// input or an output. The nodes up to it are marked.
std::size_t cut_preamble(Component& component, std::size_t input, std::vector<std::size_t> uses,
                         const std::vector<bool>& varies) {
  std::set<std::size_t> live{input};
  std::vector<Node*> passed;
  std::size_t cut = input;
  for (Node& node : component.nodes) {
    if (std::ranges::none_of(node.inputs, [&](std::size_t id) { return live.contains(id); }))
      continue;
    if (is_anchor(component, node) || std::ranges::any_of(node.inputs, [&](std::size_t id) {
          return varies[id] && !live.contains(id);
        }))
      break;
    for (const std::size_t id : node.inputs) {
      if (--uses[id] == 0) live.erase(id);
    }
    live.insert(node.output);
    passed.push_back(&node);
    const Value& made = component.values[node.output];
    if (live.size() != 1 || made.integer || node.op == Op::kView || node.op == Op::kReshape)
      continue;
    cut = node.output;
    for (Node* each : passed) each->part = Part::kPreamble;
  }
  return cut;
}

}  // namespace

void drop_unused(Component& component) {
  std::vector<bool> needed(component.values.size());
  for (const auto* ports : {&component.inputs, &component.outputs}) {
    for (const Port& port : *ports) needed[port.value] = true;
  }
  for (auto node = component.nodes.rbegin(); node != component.nodes.rend(); ++node) {
    for (const std::size_t id : node->inputs) needed[id] = needed[id] || needed[node->output];
  }
  std::erase_if(component.nodes, [&](const Node& node) { return !needed[node.output]; });
  std::vector<Value> kept;
  std::vector<std::size_t> renumbered;
  for (std::size_t id = 0; id < needed.size(); ++id) {
    renumbered.push_back(kept.size());
    if (needed[id]) kept.push_back(std::move(component.values[id]));
  }
  component.values = std::move(kept);
  for (Node& node : component.nodes) {
    for (std::size_t& id : node.inputs) id = renumbered[id];
    node.output = renumbered[node.output];
  }
  for (auto* ports : {&component.inputs, &component.outputs}) {
    for (Port& port : *ports) port.value = renumbered[port.value];
  }
  find_edges(component);
}

void find_edges(Component& component) {
  std::vector<bool> varies(component.values.size());
  for (const Port& port : component.inputs) varies[port.value] = true;
  for (Node& node : component.nodes) {
    varies[node.output] =
        std::ranges::any_of(node.inputs, [&](std::size_t id) { return varies[id]; });
    node.part = Part::kBody;
  }
  component.input_edges.clear();
  const std::vector<std::size_t> uses = count_uses(component);
  for (const Port& port : component.inputs) {
    const std::size_t cut = cut_preamble(component, port.value, uses, varies);
    component.input_edges.push_back({cut == port.value ? port.name : component.values[cut].name,
                                     cut, component.values[cut].channels_last});
  }
  std::vector<bool> feeds_body(component.values.size());
  for (auto node = component.nodes.rbegin(); node != component.nodes.rend(); ++node) {
    if (node->part == Part::kBody && varies[node->output] && !feeds_body[node->output] &&
        !is_anchor(component, *node))
      node->part = Part::kPostamble;
    for (const std::size_t id : node->inputs)
      feeds_body[id] = feeds_body[id] || node->part == Part::kBody;
  }
  // What follows from constants alone comes first, for every part to read.
  std::ranges::stable_sort(component.nodes, {}, [&](const Node& node) {
    return varies[node.output] ? static_cast<int>(node.part) : -1;
  });
  std::vector<bool> late(component.values.size());
  std::vector<Port>& edges = component.output_edges;
  edges.clear();
  const auto add_edge = [&](std::size_t id) {
    if (!varies[id] || late[id] || std::ranges::count(edges, id, &Port::value) != 0) return;
    const auto output = std::ranges::find(component.outputs, id, &Port::value);
    edges.push_back(output != component.outputs.end()
                        ? *output
                        : Port{component.values[id].name, id, component.values[id].channels_last});
  };
  for (Node& node : component.nodes) {
    if (!varies[node.output]) node.part = Part::kPreamble;
    if (node.part != Part::kPostamble) continue;
    std::ranges::for_each(node.inputs, add_edge);
    late[node.output] = true;
  }
  for (const Port& port : component.outputs) add_edge(port.value);
}

std::size_t fold_constants(Component& component, const HostOps& host) {
  const std::size_t places = std::erase_if(component.nodes, [&](const Node& node) {
    std::vector<const float*> in;
    for (const std::size_t id : node.inputs) {
      if (node.op == Op::kMatrix || !component.values[id].data) return false;
      in.push_back(component.values[id].data->data());
    }
    std::vector<float> out(elements(component.shape(node.output)));
    host.run(component, node, in, out.data());
    component.values[node.output].data = std::make_shared<const std::vector<float>>(std::move(out));
    return true;
  });
  drop_unused(component);
  return places;
}

std::size_t fold_batch_norms(Component& component, const HostOps& /*host*/) {
  move_onto_parts(component,
                  [](const Node& node) { return node.fn >= Fn::kAdd && node.fn <= Fn::kDiv; });
  return absorb_into_matrices(component, [&](Node& matrix, const Node& node, std::size_t other) {
    if (other == kNone || matrix.inputs.size() > 3 || node.fn > Fn::kDiv ||
        !component.values[matrix.inputs[2]].data)
      return false;
    const Data by = component.values[other].data;
    if (!by || by->size() != last_extent(component.shape(other)) ||
        !std::ranges::all_of(*by, [&](float value) {
          return std::isfinite(node.fn == Fn::kDiv ? 1 / value : value);
        }))
      return false;
    const auto change = [fn = node.fn](float a, float b) {
      return fn == Fn::kAdd ? a + b : fn == Fn::kSub ? a - b : fn == Fn::kMul ? a * b : a / b;
    };
    if (node.fn >= Fn::kMul)
      matrix.inputs[1] = add_changed(component, matrix.inputs[1], node.output, *by, change);
    matrix.inputs[2] = add_changed(component, matrix.inputs[2], node.output, *by, change);
    return true;
  });
}

std::size_t fuse_residuals(Component& component, const HostOps& /*host*/) {
  return absorb_into_matrices(component, [&](Node& matrix, const Node& node, std::size_t other) {
    if (node.fn != Fn::kAdd || matrix.inputs.size() > 3 ||
        component.shape(other) != component.shape(node.output))
      return false;
    matrix.inputs.push_back(other);
    return true;
  });
}

// A sigmoid is left for the postamble, where its input would otherwise be rounded after it.
std::size_t fuse_activations(Component& component, const HostOps& /*host*/) {
  const auto fusable = [](const Node& node) {
    return node.fn == Fn::kRelu || node.fn == Fn::kGelu || node.fn == Fn::kSilu;
  };
  move_onto_parts(component, fusable);
  return absorb_into_matrices(component,
                              [&](Node& matrix, const Node& node, std::size_t /*other*/) {
                                matrix.fn = node.fn;
                                return fusable(node);
                              });
}

}  // namespace plangate::graph
