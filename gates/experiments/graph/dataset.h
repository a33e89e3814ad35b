// SPDX-License-Identifier: Apache-2.0
// A graph's samples: safetensors whose tensors stack them, a folder of images, or seeded noise.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "engine/graph/session/samples.h"
#include "gates/experiments/settings.h"

namespace plangate::experiments {

class Dataset {
 public:
  // An empty `path` is noise. A relative one is taken from `folder`.
  Dataset(const Path& folder, const Path& path, std::uint64_t seed);

  // Some of them, spread evenly.
  [[nodiscard]] std::vector<std::size_t> choose(const graph::Component& component,
                                                const Sampling& sampling) const;
  [[nodiscard]] graph::Tensors inputs(const graph::Model& model, const graph::Component& component,
                                      std::size_t sample) const;
  // One for each of the `rows` rows of the first output. Empty if that component has none.
  [[nodiscard]] std::vector<float> labels(const graph::Model& model,
                                          const graph::Component& component, std::size_t sample,
                                          std::size_t rows) const;

  [[nodiscard]] bool is_noise() const {
    return path_.empty() || path_.stem().string().ends_with("_noise");
  }
  [[nodiscard]] std::string name() const {
    return is_noise() ? "noise" : path_.filename().string();
  }
  [[nodiscard]] std::string stamp() const;

 private:
  [[nodiscard]] std::size_t size(const graph::Component& component) const;
  [[nodiscard]] std::vector<float> part(const SafeTensor& tensor, std::size_t sample,
                                        std::size_t count) const;

  Path path_;
  std::uint64_t seed_;
  std::optional<graph::TensorFile> file_;
  std::vector<Path> images_;
  std::set<std::string> classes_;  // The names of the images' folders.
};

}  // namespace plangate::experiments
