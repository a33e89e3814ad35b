// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/hash.h"
#include "engine/base/output.h"
#include "engine/graph/export/onnx_export.h"
#include "engine/graph/import/open.h"
#include "engine/graph/inference.h"
#include "engine/graph/pack.h"
#include "engine/graph/passes.h"
#include "engine/graph/plan_json.h"
#include "gates/experiments/graph/steps.h"
#include "gates/report/metrics.h"

namespace plangate::experiments {
namespace {

constexpr double kKeptOutputSnr = 80;  // In dB. Folding a scale moves every weight's last bit.

Json profile_on_ethos_u(const graph::Component& component, const std::string& npu) {
  Json row = Json::object({{"target", npu}, {"basis", "modelled"}, {"test", component.name}});
  if (!component.is_quantised()) {
    row["reason"] = "an Ethos-U runs only a quantised graph";
    return row;
  }
  const TempFolder folder;
  write_file(folder.path() / "model.onnx", export_onnx(component).bytes);
  for (Json facts = graph::run_vendor_tool({"profile", npu, folder.path()});
       const auto& [key, value] : facts.members())
    row[key] = value;
  return row;
}

class Graphs final : public Workload {
 public:
  explicit Graphs(const Setup& setup)
      : setup_(setup),
        source_(setup.folder / setup.meta.model),
        calibration_(setup.folder, setup.meta.calibration, 1),
        evaluation_(setup.folder, setup.meta.evaluation, 2) {}

  // Of what was imported, since a graph's weights may be in files of any name.
  [[nodiscard]] std::string model_stamp() const override {
    const graph::Model model = graph::open_graph(source_);
    Hasher hasher;
    hasher.add(bytes_of(to_json(model).dump_compact()));
    for (const graph::Component& component : model.components) {
      for (const graph::Value& value : component.values) {
        if (value.is_constant()) hasher.add(bytes_of(*data_of(value)));
      }
    }
    // By key, as in the stamps that experiments have stored.
    auto extra = graph::extra_graphs(setup_.settings.inference);
    std::ranges::sort(extra);
    for (const auto& entry : extra) hasher.add(MappedFile(entry.second).bytes());
    return to_hex(hasher.finish()) + setup_.settings.inference.dump_compact();
  }
  [[nodiscard]] std::string calibration_stamp() const override { return calibration_.stamp(); }
  [[nodiscard]] std::string evaluation_stamp() const override { return evaluation_.stamp(); }

  [[nodiscard]] std::vector<std::string> remarks() const override {
    if (setup_.settings.mixing.empty()) return {};
    if (calibration_.is_noise())
      return {
          "calibration is on noise, whose ranges are not those of real inputs; give `experiment "
          "create` --calibration"};
    if (calibration_.stamp() == evaluation_.stamp() && !setup_.settings.evaluate.empty())
      return {"evaluation is on the calibration data, which flatters the metrics"};
    return {};
  }

  Json make(Stage stage, const Path& pack) override {
    graph::Model model = stage == Stage::kInput
                             ? graph::open_graph(source_)
                             : graph::load_graph_pack(setup_.checkpoint(setup_.before(stage)));
    if (model.component_names() != setup_.meta.components)
      refuse(Reason::kExperimentInvalid,
             fmt::format("the model's components are now {}", join(model.component_names())),
             "create the experiment again");
    if (stage == Stage::kInput && setup_.settings.backend) {
      graph::Model optimised = model;
      static_cast<void>(optimize(optimised));
      for (const graph::Component& component : optimised.components)
        require_operators(component, *setup_.settings.backend);
    }
    model.inference = setup_.settings.inference;
    for (const auto& [key, file] : graph::extra_graphs(setup_.settings.inference)) {
      const Path name = Path(key.substr(0, key.find('_'))).replace_extension(file.extension());
      write_file(pack / name, MappedFile(file).bytes());
      static_cast<void>(graph::open_graph(pack / name));  // It must not need files beside it.
      model.inference[key] = name.string();
    }
    if (stage == Stage::kGraphQuantize)
      return Json::object({{"mixed", quantize_graphs(setup_, model, calibration_, pack)}});
    Json facts = stage == Stage::kGraphOptimize ? Json::object({{"rewrites", optimize(model)}})
                                                : Json::object();
    write_graph_pack(model, {}, pack, setup_.pool);
    return facts;
  }

  // Each stage is all in its pack.
  void adopt(Stage /*stage*/) override {}

  [[nodiscard]] Json describe(const Path& pack) const override {
    std::shared_ptr<const Container> container;
    const graph::Model model = graph::load_graph_pack(pack, &container);
    container->verify(setup_.pool);
    Json layers = Json::object();
    Json shapes = Json::object();
    Json edges = Json::object();
    for (const graph::Component& component : model.components) {
      Json::Array own;
      for (const graph::Value& value : component.values) {
        if (!value.is_matrix) continue;
        const TensorInfo& info = value.stored->info;
        own.push_back(Json::object(
            {{"name", value.name},
             {"shape", Json::array(value.shape)},
             {"kind", plangate::describe(info.format)},
             {"activations", value.is_quantised() ? name_of(info.input.scheme) : "f32"},
             {"bytes", value.stored->bytes.size()},
             {"error", value.stored->fidelity.error}}));
      }
      layers[component.name] = own;
      for (const auto* ports : {&component.inputs, &component.outputs}) {
        for (const graph::Port& port : *ports)
          shapes[component.name + "." + port.name] = Json::array(component.shape(port));
      }
      for (const auto* ports : {&component.input_edges, &component.output_edges}) {
        for (const graph::Port& port : *ports)
          edges[component.name + "." + port.name] = port.buffer;
      }
    }
    return Json::object({{"bytes", container->file().bytes().size()},
                         {"components_differ", model.components.size() > 1},
                         {"shapes", shapes},
                         {"edges", edges},
                         {"layers", layers}});
  }

  [[nodiscard]] std::vector<Score> evaluate(Json& data) const override {
    return score_graphs(setup_, evaluation_, data);
  }
  [[nodiscard]] Json::Array profile(const Path& pack) const override {
    const graph::Model model = graph::load_graph_pack(pack);
    Json::Array rows = profile_graphs(model, calibration_, setup_.pool);
    for (const graph::Component& component : model.components) {
      if (!setup_.settings.ethos_u.empty())
        rows.push_back(profile_on_ethos_u(component, setup_.settings.ethos_u));
    }
    return rows;
  }

  Mix mix(const std::string& component, const Mixing& mixing) override {
    const graph::Model model =
        graph::load_graph_pack(setup_.checkpoint(setup_.before(Stage::kGraphQuantize)));
    return mix_graph(setup_, model, model.component(component), mixing, calibration_);
  }

 private:
  Json::Array optimize(graph::Model& model) const {
    const graph::HostOps host(host_kernels(best_isa()), setup_.pool);
    Json::Array rewrites;
    for (graph::Component& component : model.components) {
      const graph::Tensors inputs = calibration_.inputs(model, component, 0);
      const graph::Tensors expected = CpuGraph(component, setup_.pool).run(inputs);
      for (const auto& [name, pass] : {std::pair{"fold_constants", &graph::fold_constants},
                                       {"fold_batch_norms", &graph::fold_batch_norms},
                                       {"fuse_residuals", &graph::fuse_residuals},
                                       {"fuse_activations", &graph::fuse_activations}}) {
        // Runtimes round a product before they add to it, so that sum needs a range of its own.
        if (setup_.settings.backend && pass == &graph::fuse_residuals) continue;
        graph::Component changed = component;
        const std::size_t places = pass(changed, host);
        Json& row = rewrites.emplace_back(Json::object(
            {{"name", model.components.size() == 1 ? name : component.name + ": " + name},
             {"places", places},
             {"result", "nothing to do"}}));
        if (places == 0) continue;
        Comparison comparison;
        compare_outputs(component, expected, CpuGraph(changed, setup_.pool).run(inputs), comparison,
                        setup_.pool);
        const double snr = comparison.value(Metric::kSnr);
        put_figure(row, "snr", snr);
        row["result"] = snr >= kKeptOutputSnr ? "applied" : "undone, as it changed the output";
        if (snr >= kKeptOutputSnr) component = std::move(changed);
      }
    }
    return rewrites;
  }

  const Setup& setup_;
  Path source_;
  Dataset calibration_;
  Dataset evaluation_;
};

}  // namespace

std::unique_ptr<Workload> graph_workload(const Setup& setup) {
  return std::make_unique<Graphs>(setup);
}

}  // namespace plangate::experiments
