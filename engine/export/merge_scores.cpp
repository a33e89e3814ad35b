// SPDX-License-Identifier: Apache-2.0
#include "engine/export/merge_scores.h"

#include <algorithm>
#include <cstddef>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "engine/base/utf8.h"

namespace plangate {
namespace {

using MergeRanks = std::map<std::pair<std::string_view, std::string_view>, std::size_t>;

struct Merged {
  std::size_t parts;
  std::size_t last_rank;
};

Merged merge_alone(std::string_view piece, const MergeRanks& ranks) {
  std::vector<std::string_view> parts;
  for (std::size_t at = 0; at < piece.size(); at += parts.back().size())
    parts.push_back(piece.substr(at, std::max<std::size_t>(utf8_length(piece[at]), 1)));
  for (std::size_t last_rank = 0;;) {
    auto best = ranks.end();
    std::size_t right = 0;
    for (std::size_t i = 1; i < parts.size(); ++i) {
      const auto merge = ranks.find({parts[i - 1], parts[i]});
      if (merge == ranks.end() || (best != ranks.end() && merge->second >= best->second)) continue;
      best = merge;
      right = i;
    }
    if (best == ranks.end()) return {parts.size(), last_rank};
    last_rank = best->second;
    parts[right - 1] = {parts[right - 1].data(), parts[right - 1].size() + parts[right].size()};
    parts.erase(parts.begin() + static_cast<std::ptrdiff_t>(right));
  }
}

}  // namespace

// Two neighbours that spell a piece grew as they would have with no text around them. So a piece
// can come from only one merge, the last that its own text takes, and that merge's rank scores it.
MergeScores scores_from_merges(const TokenizerSpec& spec) {
  MergeRanks ranks;
  for (std::size_t rank = 0; rank < spec.merges.size(); ++rank)
    ranks[{spec.pieces[spec.merges[rank][0]], spec.pieces[spec.merges[rank][1]]}] = rank;
  std::vector<bool> added(spec.pieces.size());
  for (const AddedToken& token : spec.added) added[token.id] = true;

  MergeScores result{.scores =
                         std::vector(spec.pieces.size(), -static_cast<float>(spec.merges.size()))};
  for (Token id = 0; id < spec.pieces.size(); ++id) {
    const Merged merged = merge_alone(spec.pieces[id], ranks);
    if (merged.parts == 1) result.scores[id] = -static_cast<float>(merged.last_rank);
    if (merged.parts == 2 && !added[id] && !result.unmerged) result.unmerged = id;
  }
  return result;
}

}  // namespace plangate
