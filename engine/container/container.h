// SPDX-License-Identifier: Apache-2.0
// Reads model.q4nx in place.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/thread_pool.h"
#include "engine/container/format.h"
#include "engine/container/safetensors.h"

namespace plangate {

inline constexpr std::string_view kContainerFormat = "plangate.container";
inline constexpr std::size_t kContainerVersion = 1;
inline constexpr std::string_view kExperimentRecipe = "experiment";

// A twin is a tensor that prefill reads in place of the one named by the rest of its name.
inline constexpr std::string_view kTwinPrefix = "prefill/";
[[nodiscard]] inline std::string twin_name(std::string_view name) {
  return std::string(kTwinPrefix).append(name);
}

// How a stored tensor relates to its source.
struct Fidelity {
  bool exact = true;                 // It decodes to the source's values.
  double error = 0;                  // Otherwise: RMS error over RMS value.
  std::size_t truncated_scales = 0;  // Scales that kernels cannot apply in full.

  [[nodiscard]] bool lossless() const { return exact && truncated_scales == 0; }
};

struct StoredTensor {
  TensorInfo info;
  Fidelity fidelity;
  std::string checksum;
  Bytes bytes;
  bool shared = false;  // Its bytes are another tensor's.

  [[nodiscard]] MatrixView view() const { return {info.layout(), bytes.data()}; }
};

[[nodiscard]] Json to_json(const TensorInfo& info);
[[nodiscard]] TensorInfo tensor_info_from(const Field& field);

class Container {
 public:
  // Checks the index, and reads no tensor.
  explicit Container(const Path& path);
  // With no twins: those of the names that `take_twin` accepts stand in for their tensors.
  Container(const Path& path, const std::function<bool(std::string_view)>& take_twin);

  [[nodiscard]] const MappedFile& file() const { return file_.file(); }
  [[nodiscard]] const std::vector<StoredTensor>& tensors() const { return tensors_; }
  [[nodiscard]] std::vector<TensorInfo> index() const;
  [[nodiscard]] const StoredTensor* find(std::string_view name) const;
  [[nodiscard]] const StoredTensor& at(std::string_view name) const;
  [[nodiscard]] bool lossless() const;
  // The --weights and --group that made it, such as "i4/64".
  [[nodiscard]] std::string recipe() const { return file_.metadata("recipe"); }

  // An experiment moves scales between tensors, so they no longer answer to the source's.
  [[nodiscard]] bool is_from_experiment() const { return recipe().starts_with(kExperimentRecipe); }

  // The settings behind the rope's frequencies, as JSON, or empty. Only exporting needs them.
  [[nodiscard]] std::string rope() const { return file_.metadata("rope"); }

  // Reads every byte, and refuses a tensor that has changed.
  void verify(ThreadPool& pool) const;

 private:
  SafetensorsFile file_;
  std::vector<StoredTensor> tensors_;
  std::map<std::string, std::size_t, std::less<>> by_name_;
};

}  // namespace plangate
