// SPDX-License-Identifier: Apache-2.0
// Named tensors, from safetensors or NumPy's files.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/npy.h"
#include "engine/container/safetensors.h"

namespace plangate::graph {

// The kind of file follows from what it holds. The one array of a .npy file is called `input`, and
// so is the first that numpy.savez was given with no name.
class TensorFile {
 public:
  explicit TensorFile(const Path& path);

  [[nodiscard]] const MappedFile& file() const { return file_; }
  [[nodiscard]] const std::vector<SafeTensor>& tensors() const { return tensors_; }
  [[nodiscard]] const SafeTensor* find(std::string_view name) const;

 private:
  void add(const std::string& name, Bytes npy);

  MappedFile file_;
  std::optional<SafetensorsFile> safetensors_;
  std::deque<Npy> arrays_;
  std::vector<SafeTensor> tensors_;
};

}  // namespace plangate::graph
