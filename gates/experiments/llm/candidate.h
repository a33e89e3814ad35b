// SPDX-License-Identifier: Apache-2.0
// A language model on its way through an experiment's steps.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "engine/import/packer.h"
#include "gates/experiments/llm/folds.h"
#include "gates/experiments/llm/grid.h"

namespace plangate::experiments {

// What a step did to some tensors.
struct Changes {
  struct Factors {
    std::vector<float> rows;  // Empty for ones.
    std::vector<float> cols;
  };

  // Divides the site's producer by `scales`, and multiplies its consumers.
  void fold(const FoldSite& site, std::span<const float> scales);
  void save(const Path& file) const;

  std::map<std::string, Factors> factors;
  std::map<std::string, Rounded> rounded;
};

struct Candidate {
  // Takes changes that were saved, and rounded on `grid`. The codes stay in the file.
  void apply(const Path& file, const Grid& grid);
  void scale(const std::map<std::string, Changes::Factors>& factors);
  // Rounds every matrix that takes a scheme to nearest, as it is read.
  void round(const Grid& grid);
  // With the values that the codes stand for, if it has any.
  [[nodiscard]] SourceTensor decoded(const std::string& name) const;

  Source floats;                         // With every fold applied.
  std::map<std::string, Attempt> codes;  // Of the matrices that an algorithm has rounded.
};

}  // namespace plangate::experiments
