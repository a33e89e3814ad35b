// SPDX-License-Identifier: Apache-2.0
// Running a graph's checkpoints: their metrics, and their speed.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <map>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "bench/statistics.h"
#include "engine/base/progress.h"
#include "engine/graph/pack.h"
#include "gates/experiments/graph/steps.h"
#include "gates/report/metrics.h"
#include "targets/cpu/cpu_target.h"
#include "targets/registry/table.h"

namespace plangate::experiments {
namespace {

constexpr std::size_t kRounds = 3;

// Gives whether the sample has labels. A pair's own score is on the diagonal, unless they say
// otherwise.
bool classify(const graph::Model& model, const graph::Component& component, const Dataset& data,
              std::size_t sample, Metric metric, graph::Floats scores, Classification& into) {
  const std::size_t width = graph::last_extent(component.shape(component.outputs.front()));
  std::vector<float> labels = data.labels(model, component, sample, scores.size() / width);
  if (labels.empty() && metric == Metric::kPairAccuracy && scores.size() == width * width) {
    labels.resize(width);
    std::iota(labels.begin(), labels.end(), 0.0F);
  }
  for (std::size_t row = 0; row < labels.size(); ++row) {
    if (!(labels[row] >= 0 && labels[row] < static_cast<float>(width)) ||
        labels[row] != std::floor(labels[row]))
      refuse(Reason::kInputInvalid,
             fmt::format("{} has the label {}, and there are {} classes", data.name(), labels[row],
                         width),
             "number the classes from 0");
    into.add_row(scores.subspan(row * width, width), static_cast<std::size_t>(labels[row]));
  }
  return !labels.empty();
}

std::size_t score_component(const Setup& setup, const std::map<Stage, graph::Model>& models,
                            const std::string& name, const Dataset& data,
                            std::vector<Score>& scores) {
  const std::vector<Evaluation>& asked = setup.settings.evaluate;
  const graph::Model& model = models.begin()->second;
  const graph::Component& component = model.component(name);
  std::map<Stage, CpuGraph> runners;
  for (const auto& [stage, own] : models)
    runners.try_emplace(stage, own.component(name), setup.pool);
  std::map<std::pair<Stage, Stage>, Comparison> comparisons;
  for (const Evaluation& each : asked) {
    if (is_comparison(each.metric)) comparisons[{each.baseline.stage, each.model.stage}];
  }
  std::vector<Classification> counts(asked.size());
  std::vector<bool> labelled(asked.size());
  const std::vector<std::size_t> samples = data.choose(component, setup.settings.evaluation);
  Progress progress("evaluating " + name);
  for (std::size_t done = 0; const std::size_t sample : samples) {
    const graph::Tensors inputs = data.inputs(model, component, sample);
    std::map<Stage, graph::Tensors> outputs;
    for (auto& [stage, runner] : runners) outputs[stage] = runner.run(inputs);
    for (auto& [pair, comparison] : comparisons)
      compare_outputs(component, outputs.at(pair.first), outputs.at(pair.second), comparison,
                      setup.pool);
    for (std::size_t i = 0; i < asked.size(); ++i) {
      if (!is_comparison(asked[i].metric))
        labelled[i] = classify(model, component, data, sample, asked[i].metric,
                               outputs.at(asked[i].model.stage).front(), counts[i]);
    }
    progress.update(++done, samples.size());
  }
  for (std::size_t i = 0; i < asked.size(); ++i) {
    if (is_comparison(asked[i].metric))
      scores.push_back(
          {i, name,
           comparisons.at({asked[i].baseline.stage, asked[i].model.stage}).value(asked[i].metric)});
    if (labelled[i]) scores.push_back({i, name, counts[i].value(asked[i].metric)});
  }
  return samples.size();
}

std::vector<Product> products_in(const graph::Component& component, std::size_t max_rows) {
  std::vector<Product> products;
  for (const graph::Node& node : component.nodes) {
    if (node.op != graph::Op::kMatrix || !component.values[node.inputs[1]].is_quantised()) continue;
    const TensorInfo& info = component.values[node.inputs[1]].stored->info;
    const std::size_t rows = graph::elements(component.shape(node.output)) / info.shape.front();
    for (std::size_t first = 0; first < rows; first += max_rows)
      products.push_back({info.layout(), std::min(max_rows, rows - first), info.input.planes()});
  }
  return products;
}

}  // namespace

CpuGraph::CpuGraph(const graph::Component& own, ThreadPool& pool)
    : component(own),
      target(cpu::open_target(best_isa(), pool)),
      session(own, {}, *target, pool, graph::Model().max_rows) {}

graph::Tensors CpuGraph::run(const graph::Tensors& inputs) {
  return copy_of(session.run(graph::spans_of(inputs)));
}

void compare_outputs(const graph::Component& component, const graph::Tensors& reference,
                     const graph::Tensors& outputs, Comparison& into, ThreadPool& pool) {
  for (std::size_t i = 0; i < outputs.size(); ++i)
    into.add_rows(reference[i], outputs[i],
                  graph::last_extent(component.shape(component.outputs[i])), pool);
}

std::vector<Score> score_graphs(const Setup& setup, const Dataset& data, Json& facts) {
  const std::vector<Evaluation>& asked = setup.settings.evaluate;
  std::map<Stage, graph::Model> models;
  for (const Evaluation& each : asked) {
    for (const Stage stage :
         {each.model.stage, is_comparison(each.metric) ? each.baseline.stage : each.model.stage}) {
      if (!models.contains(stage))
        models.emplace(stage, graph::load_graph_pack(setup.checkpoint(stage)));
    }
  }
  std::vector<Score> scores;
  std::size_t samples = 0;
  for (const std::string& name : setup.meta.components)
    samples = score_component(setup, models, name, data, scores);
  for (std::size_t i = 0; i < asked.size(); ++i) {
    if (std::ranges::count(scores, i, &Score::evaluation) == 0)
      refuse(Reason::kTensorMissing,
             fmt::format("{} needs labels, and {} has none", name_of(asked[i].metric), data.name()),
             "set `evaluation` in meta.json to safetensors with a tensor `labels`, or to a folder "
             "with one folder of images for each class");
  }
  std::ranges::stable_sort(scores, {}, &Score::evaluation);
  facts = Json::object(
      {{"samples", samples}, {"summary", fmt::format("{} samples of {}", samples, data.name())}});
  return scores;
}

Json::Array profile_graphs(const graph::Model& model, const Dataset& data, ThreadPool& pool) {
  Json::Array rows;
  for (const graph::Component& component : model.components) {
    const auto add = [&](const std::string& target, Basis basis,
                         const std::function<double()>& seconds) {
      Json row = Json::object(
          {{"target", target},
           {"basis", basis},
           {"test", component.name + (basis == Basis::kModelled ? ", products only" : "")},
           {"unit", "runs"}});
      try {
        if (basis == Basis::kModelled && !component.is_quantised()) {
          row["reason"] = "float matrices run on the host";
        } else {
          const double rate = 1 / seconds();
          row["per_second"] = rate;
        }
      } catch (const Refusal& refusal) {
        row["reason"] = refusal.detail();
      }
      rows.push_back(row);
    };
    CpuGraph cpu(component, pool);
    const graph::Tensors inputs = data.inputs(model, component, 0);
    add(cpu.target->name(), Basis::kMeasured, [&] {
      std::vector<double> rounds;
      for (std::size_t round = 0; round <= kRounds; ++round) {
        const Stopwatch clock;
        static_cast<void>(cpu.run(inputs));
        if (round != 0) rounds.push_back(clock.seconds());
      }
      return bench::median(rounds);
    });
    const std::vector<Product> products = products_in(component, model.max_rows);
    for (const BuiltInTarget& target : built_in_targets()) {
      if (target.seconds_for != nullptr)
        add(std::string(target.name), Basis::kModelled,
            [&] { return target.seconds_for(products, {}); });
    }
  }
  return rows;
}

}  // namespace plangate::experiments
