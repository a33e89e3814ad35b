// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/graph.h"

#include <fmt/core.h>

#include <numeric>
#include <utility>

#include "engine/container/tiles.h"

namespace plangate::graph {

std::size_t elements(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::size_t{1}, saturating_product);
}

Strides strides_of(const Shape& shape) {
  Strides strides(shape.size(), 1);
  for (std::size_t i = shape.size(); i > 1; --i)
    strides[i - 2] =
        static_cast<std::int64_t>(static_cast<std::size_t>(strides[i - 1]) * shape[i - 1]);
  return strides;
}

std::optional<Shape> broadcast(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Shape result = a;
  for (std::size_t i = 0; i < b.size(); ++i) {
    std::size_t& extent = result[a.size() - b.size() + i];
    if (extent == 1) extent = b[i];
    if (extent != b[i] && b[i] != 1) return std::nullopt;
  }
  return result;
}

std::string show(const Shape& shape) { return "[" + join(shape) + "]"; }

Shape Component::shape(const Port& port) const {
  const Shape& own = shape(port.value);
  return port.nhwc ? Shape{own[0], own[3], own[1], own[2]} : own;
}

Quant Component::quant_of(std::string_view tensor) const {
  std::vector<std::string> known;
  for (const std::vector<Port>* edges : {&input_edges, &output_edges}) {
    for (const Port& edge : *edges) {
      const std::optional<Quant>& quant = values[edge.value].quant;
      if (quant && edge.name == tensor) return *quant;
      if (quant) known.push_back(edge.name);
    }
  }
  for (const Value& value : values) {
    if (value.quant && value.name == tensor) return *value.quant;
  }
  refuse(Reason::kQuantParamsMissing,
         fmt::format("{} has no scale and zero point for \"{}\"", name, tensor),
         known.empty()
             ? "quantise the graph with `plangate experiment`"
             : "the edges that have them are " + join(known) + "; `plangate inspect` lists all");
}

std::vector<std::string> Model::component_names() const {
  return collect(components, &Component::name);
}

const Component& Model::component(std::string_view name) const {
  const auto found = std::ranges::find(components, name, &Component::name);
  if (found != components.end()) return *found;
  if (name.empty() && components.size() == 1) return components.front();
  refuse(Reason::kUsage,
         name.empty() ? "the model has several components"
                      : fmt::format("the model has no component \"{}\"", name),
         "give --component with one of " + join(component_names()));
}

Data data_of(const Value& value) {
  if (value.data) return value.data;
  const MatrixView view = value.stored->view();
  std::vector<float> values(view.layout.rows * view.layout.cols);
  CodeRow scratch;
  for (std::size_t row = 0; row < view.layout.rows; ++row)
    get_floats(view, row, std::span(values).subspan(row * view.layout.cols, view.layout.cols),
               scratch);
  return std::make_shared<const std::vector<float>>(std::move(values));
}

}  // namespace plangate::graph
