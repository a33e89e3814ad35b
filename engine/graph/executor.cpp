// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/executor.h"

#include <limits>

namespace plangate::graph {

Executor::Executor(const Component& component, Target& target, ThreadPool& pool,
                   std::size_t max_rows)
    : component_(component),
      host_(host_kernels(target.host_isa()), pool),
      matrices_(component, host_, target, max_rows),
      slots_(component.values.size()) {
  plan_memory();
}

void Executor::plan_memory() {
  constexpr std::size_t kForever = std::numeric_limits<std::size_t>::max();
  std::vector<std::size_t> last_use(slots_.size());
  for (std::size_t i = 0; i < component_.nodes.size(); ++i) {
    for (const std::size_t id : component_.nodes[i].inputs) last_use[id] = i;
  }
  const auto fresh = [&](std::size_t id) {
    return reinterpret_cast<float*>(
        buffers_.emplace_back(elements(component_.shape(id)) * sizeof(float)).data());
  };
  for (const auto* ports : {&component_.inputs, &component_.outputs, &component_.input_edges,
                            &component_.output_edges}) {
    for (const Port& port : *ports) {
      last_use[port.value] = kForever;
      if (slots_[port.value] == nullptr) slots_[port.value] = fresh(port.value);
    }
  }
  std::multimap<std::size_t, float*> unused;  // By elements.
  for (std::size_t i = 0; i < component_.nodes.size(); ++i) {
    const Node& node = component_.nodes[i];
    if (slots_[node.output] == nullptr) {
      const auto found = unused.find(elements(component_.shape(node.output)));
      slots_[node.output] =
          found == unused.end() ? fresh(node.output) : unused.extract(found).mapped();
    }
    for (const std::size_t id : node.inputs) {
      if (last_use[id] != i || slots_[id] == nullptr) continue;
      unused.emplace(elements(component_.shape(id)), slots_[id]);
      last_use[id] = kForever;
    }
  }
}

Floats Executor::read(std::size_t value) const {
  const Value& own = component_.values[value];
  return own.data ? Floats(*own.data)
                  : Floats(slots_[value], own.is_matrix ? 0 : elements(own.shape));
}

void Executor::run(Part part) {
  std::vector<const float*> in;
  for (const Node& node : component_.nodes) {
    if (node.part != part) continue;
    in.clear();
    for (const std::size_t id : node.inputs) in.push_back(read(id).data());
    node.op == Op::kMatrix ? matrices_.run(node, in, slots_[node.output])
                           : host_.run(component_, node, in, slots_[node.output]);
    if (observer) observer(node, read(node.output));
  }
}

}  // namespace plangate::graph
