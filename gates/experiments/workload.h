// SPDX-License-Identifier: Apache-2.0
// What an experiment's steps mean for one kind of model. Each checkpoint is a pack.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "gates/experiments/folder.h"
#include "gates/experiments/greedy.h"

namespace plangate::experiments {

// All of these must outlive a workload.
struct Setup {
  Path folder;
  Meta meta;
  Settings settings;
  const Services& services;
  ThreadPool& pool;

  // "02_graph_optimize". Requires a stage of this run.
  [[nodiscard]] Path job(Stage stage) const;
  [[nodiscard]] Path checkpoint(Stage stage) const { return job(stage) / "artifacts"; }
  // The stage before. Requires a step.
  [[nodiscard]] Stage before(Stage step) const;
};

struct Score {
  std::size_t evaluation;  // Which of the settings'.
  std::string component;   // Empty if it holds for the whole model.
  double value;
};

class Workload {
 public:
  virtual ~Workload() = default;

  // These change when the model, or that data, does.
  [[nodiscard]] virtual std::string model_stamp() const = 0;
  [[nodiscard]] virtual std::string calibration_stamp() const = 0;
  [[nodiscard]] virtual std::string evaluation_stamp() const = 0;
  // What a reader of the figures should know of the data.
  [[nodiscard]] virtual std::vector<std::string> remarks() const = 0;

  // Writes the stage's pack into an empty folder, and gives facts for the report. Every earlier
  // stage has been adopted. Work that can be resumed is kept in the job's folder.
  virtual Json make(Stage stage, const Path& pack) = 0;
  // Takes up a stage that has been made, in this process or another.
  virtual void adopt(Stage stage) = 0;
  // Refuses a damaged pack. Gives `bytes`, `components_differ`, and each component's `layers`.
  [[nodiscard]] virtual Json describe(const Path& pack) const = 0;

  // Also says, in `data`, what the scores are of.
  [[nodiscard]] virtual std::vector<Score> evaluate(Json& data) const = 0;
  // Rows of `target`, `basis`, `test`, and `per_second` or the reason for none.
  [[nodiscard]] virtual Json::Array profile(const Path& pack) const = 0;
  // Requires every stage before graph_quantize to have been adopted.
  [[nodiscard]] virtual Mix mix(const std::string& component, const Mixing& mixing) = 0;
};

[[nodiscard]] std::unique_ptr<Workload> language_model_workload(const Setup& setup);
[[nodiscard]] std::unique_ptr<Workload> graph_workload(const Setup& setup);

}  // namespace plangate::experiments
