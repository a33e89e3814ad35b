// SPDX-License-Identifier: Apache-2.0
// The lock and the finished jobs of a run that is not yet whole.
#pragma once

#include <optional>
#include <string>

#include "engine/base/files.h"

namespace plangate::gates {

class WorkFolder {
 public:
  // Refuses a folder that another process holds.
  explicit WorkFolder(Path folder);
  WorkFolder(const WorkFolder&) = delete;
  WorkFolder& operator=(const WorkFolder&) = delete;
  // Removes a folder that it made and that has kept nothing.
  ~WorkFolder();

  // `inputs` is all that the job depends on. Nothing for a job that is not kept, or is damaged.
  [[nodiscard]] std::optional<Json> find(const std::string& inputs) const;
  void keep(const std::string& inputs, const Json& job);
  // From now on the folder outlives a refusal, as the sign that the work is unfinished.
  void stay() { stays_ = true; }
  void finish();

 private:
  [[nodiscard]] Path file_of(const std::string& inputs) const;

  Path folder_;
  bool stays_;
  std::optional<Descriptor> lock_;
};

}  // namespace plangate::gates
