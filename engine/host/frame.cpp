// SPDX-License-Identifier: Apache-2.0
#include "engine/host/frame.h"

#include <numeric>

namespace plangate {

void RowGroups::assign(std::span<const std::uint32_t> chosen, std::size_t each,
                       std::size_t groups) {
  starts.assign(groups + 1, 0);
  ranks.resize(chosen.size());
  for (std::size_t i = 0; i < chosen.size(); ++i) ranks[i] = starts[chosen[i] + 1]++;
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  rows.resize(chosen.size());
  for (std::size_t i = 0; i < chosen.size(); ++i) rows[starts[chosen[i]] + ranks[i]] = i / each;
}

}  // namespace plangate
