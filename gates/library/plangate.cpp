// SPDX-License-Identifier: Apache-2.0
#include "engine/include/plangate/plangate.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/import/open.h"
#include "engine/graph/session/samples.h"
#include "gates/library/boundary.h"
#include "gates/release/facts.h"
#include "gates/release/matrix.h"
#include "gates/runner/services.h"

namespace plangate::api {

GateReport gate(const std::string& model, const Options& options,
                const std::vector<std::string>& only) {
  return gate_accepting(model, options, only, {});
}

GateReport gate_accepting(const std::string& model, const Options& options,
                          const std::vector<std::string>& only,
                          const std::vector<std::string>& accepted_keys) {
  return translated([&] {
    GateOptions own = options_for(model, options, accepted_keys);
    own.only = only;
    const Json json = gates::Matrix({.pairings = {{model, options.target, own}}}, all_services())
                          .run({}, nullptr, [](const std::string& /*line*/) {});
    const JsonOrigin origin = gates::report_origin("the report");
    const Field report(json, origin);
    return GateReport{report.at("verdict").string().starts_with("pass"),
                      gates::verdict_line(report), json.dump()};
  });
}

struct Graph::State {
  State(const ModelOptions& options, const GraphOptions& given)
      : model(graph::open_graph(options.model)),
        component(model.component(given.component)),
        settings(settings_for(given, options.model)),
        pool(options.threads),
        target(all_services().target(options.target, options.target_options())(
            {pool, nullptr, Path(options.model) / "kernels"})),
        session(component, settings, *target, pool, model.max_rows) {}

  [[nodiscard]] graph::Inference settings_for(const GraphOptions& given, const Path& pack) const {
    graph::Inference own = graph::read_inference(given.config, model.inference, pack);
    if (given.handle_all)
      own.dequantize = own.transpose = own.postamble = own.preamble = *given.handle_all;
    return own;
  }

  graph::Model model;
  const graph::Component& component;
  graph::Inference settings;
  ThreadPool pool;
  std::unique_ptr<Target> target;
  graph::Session session;
};

Graph::Graph(const std::string& model, const GraphOptions& options)
    : state_(translated(
          [&] { return std::make_unique<State>(options_for(model, options.run), options); })) {}
Graph::Graph(Graph&& other) noexcept = default;
Graph& Graph::operator=(Graph&& other) noexcept = default;
Graph::~Graph() = default;

std::vector<Graph::Input> Graph::inputs() const {
  std::vector<Input> all;
  for (const auto& [name, shape] : state_->session.inputs()) all.push_back({name, shape});
  return all;
}

std::vector<std::vector<float>> Graph::read_inputs(const std::string& file) const {
  return translated([&] {
    return graph::read_inputs(file, state_->model, state_->component.name,
                              state_->session.inputs());
  });
}

std::vector<Tensor> Graph::run(const std::vector<std::vector<float>>& inputs) {
  std::vector<Tensor> outputs;
  for (const graph::Delivered& own :
       translated([&] { return state_->session.run(graph::spans_of(inputs)); })) {
    outputs.push_back({own.name,
                       static_cast<ElementType>(own.type),
                       own.shape,
                       own.channel_axis,
                       own.channels,
                       own.nhwc,
                       {},
                       std::as_bytes(own.bytes)});
    if (own.quant) outputs.back().quant = {own.quant->scale, own.quant->zero_point};
  }
  return outputs;
}

QuantParameters Graph::quant_parameters(std::string_view tensor) const {
  const graph::Quant quant = translated([&] { return state_->component.quant_of(tensor); });
  return {quant.scale, quant.zero_point};
}

const std::vector<std::string>& Graph::labels() const { return state_->model.labels; }

std::vector<std::string> Graph::warnings() const {
  std::vector<std::string> all = state_->settings.warnings;
  for (const Json& row : state_->session.overrides())
    all.push_back("a scale is overridden: " + row.dump_compact());
  return all;
}

}  // namespace plangate::api
