// SPDX-License-Identifier: Apache-2.0
#include "engine/cli/graph_text.h"

#include <fmt/core.h>

#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "engine/base/escape.h"
#include "engine/cli/command.h"
#include "engine/graph/plan_json.h"

namespace plangate {

using namespace graph;

std::string graph_summary(const Model& model) {
  std::string text;
  for (const graph::Component& component : model.components) {
    std::vector<std::vector<std::string>> ports{
        {"", "name", "shape", "layout", "buffer", "converted by"}};
    for (const auto& [what, list] : {std::pair{"input", &component.inputs},
                                     {"input edge", &component.input_edges},
                                     {"output edge", &component.output_edges},
                                     {"output", &component.outputs}}) {
      const bool is_edge = list == &component.input_edges || list == &component.output_edges;
      for (const Port& port : *list) {
        Json edge = edge_json(component, port, list == &component.input_edges);
        ports.push_back({what, port.name, show(component.shape(port)),
                         is_edge && port.nhwc ? "nhwc" : "as exported",
                         std::string(name_of(is_edge ? port.buffer : BufferType::kFloat32)),
                         is_edge ? *edge["converted_by"].get<std::string>() : "-"});
      }
    }
    std::map<std::tuple<Part, Op, bool>, std::size_t> counts;
    for (const Node& node : component.nodes)
      ++counts[{node.part, node.op,
                node.op == Op::kMatrix && component.values[node.inputs[1]].is_quantised()}];
    std::vector<std::vector<std::string>> ops{{"part", "op", "executor", "nodes"}};
    for (const auto& [key, count] : counts)
      ops.push_back({std::string(name_of(std::get<0>(key))), std::string(name_of(std::get<1>(key))),
                     std::get<2>(key) ? "target" : "host", std::to_string(count)});
    text += fmt::format("{}component {}: {} nodes, up to {} rows a launch\n\n{}\n{}",
                        text.empty() ? "" : "\n", one_line(component.name), component.nodes.size(),
                        model.max_rows, format_table(ports), format_table(ops));
  }
  return text;
}

Json::Array quant_parameters(const Model& model) {
  Json::Array rows;
  for (const graph::Component& component : model.components) {
    std::set<std::size_t> shown;
    const auto add = [&](const std::string& name, std::size_t id) {
      const std::optional<Quant>& quant = component.values[id].quant;
      if (quant && shown.insert(id).second)
        rows.push_back(Json::object({{"component", component.name},
                                     {"tensor", name},
                                     {"scale", quant->scale},
                                     {"zero_point", quant->zero_point}}));
    };
    for (const auto* edges : {&component.input_edges, &component.output_edges}) {
      for (const Port& edge : *edges) add(edge.name, edge.value);
    }
    for (std::size_t id = 0; id < component.values.size(); ++id) add(component.values[id].name, id);
  }
  return rows;
}

std::string quant_table(const Model& model) {
  std::vector<std::vector<std::string>> table{{"component", "tensor", "scale", "zero point"}};
  for (Json& row : quant_parameters(model))
    table.push_back({*row["component"].get<std::string>(), *row["tensor"].get<std::string>(),
                     row["scale"].dump_compact(), row["zero_point"].dump_compact()});
  return table.size() == 1 ? "no tensor has a scale and zero point: the graph is not quantised\n"
                           : format_table(table);
}

TensorFiles graph_tensors(const Model& model, const std::string& origin) {
  TensorFiles files{.origin = origin};
  for (const graph::Component& component : model.components) {
    for (std::size_t id = 0; id < component.values.size(); ++id) {
      const Value& value = component.values[id];
      if (value.data)
        files.tensors.emplace_back(
            tensor_name(component, id),
            float_tensor(value.shape, Kind::kF32, bytes_of(*value.data), value.data));
    }
  }
  return files;
}

}  // namespace plangate
