// SPDX-License-Identifier: Apache-2.0
// Runs a policy's jobs: one gate, on one model and target, each.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gates/release/policy.h"
#include "gates/release/report_folder.h"

namespace plangate::gates {

// The jobs whose number is `index` modulo `count`, both counted from 1.
struct Shard {
  std::size_t index = 1;
  std::size_t count = 1;
};

class Matrix {
 public:
  using Say = std::function<void(const std::string&)>;

  // Opens the models. With a policy, a target that is refused skips its gates, so that they can be
  // waived; with none, the refusal is the caller's.
  Matrix(ReleasePolicy policy, const Services& services);

  // Rows of `shard`, `model`, `target` and `gate`.
  [[nodiscard]] Json::Array list() const;
  // Gives the report. With a folder, also writes it there, and resumes what a killed run left.
  // `since` is null, or what since_record gave.
  [[nodiscard]] Json run(const Shard& shard, ReportFolder* folder, const Say& say,
                         const Json& since = {});

 private:
  struct Job {
    std::size_t subject;
    std::string gate;
  };

  // Gives why the target was refused, if it was.
  [[nodiscard]] std::optional<std::string> open_target(std::size_t subject);
  [[nodiscard]] Json header(std::size_t subject, bool opened, bool hashed) const;
  // `run` and `inputs` are what a kept job must share with this one. `work` may be null.
  void run_jobs(const Shard& shard, WorkFolder* work, const std::string& run, const Say& say,
                Json& report);
  [[nodiscard]] Json run_job(std::size_t subject, const std::string& gate,
                             const std::string& inputs, WorkFolder* work);

  ReleasePolicy policy_;
  std::vector<std::unique_ptr<ReportSubject>> subjects_;
  std::vector<Job> jobs_;
};

// The options that decide a pack and its plan, as a report records them.
[[nodiscard]] Json model_options_json(const ModelOptions& options);
void take_model_options(const Field& recorded, ModelOptions& options);

}  // namespace plangate::gates
