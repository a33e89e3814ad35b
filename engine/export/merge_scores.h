// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <optional>
#include <vector>

#include "engine/text/spec.h"

namespace plangate {

struct MergeScores {
  std::vector<float> scores;  // By id.
  // A piece that scores would make, and the merges never do. Without one, the two always agree.
  std::optional<Token> unmerged;
};

// SentencePiece joins any two neighbours that make a piece, best score first. This gives the scores
// under which it does what a list of merges does. Requires an alphabet of characters.
[[nodiscard]] MergeScores scores_from_merges(const TokenizerSpec& spec);

}  // namespace plangate
