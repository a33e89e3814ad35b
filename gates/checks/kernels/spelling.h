// SPDX-License-Identifier: Apache-2.0
// Inputs on which attention has one answer. Each key spells some bits of its position in +-32, and
// a query spells the key that it wants. The keys that spell alike are a class: they tie at a score
// of 0, far above the rest, and each has a column of the values to itself. So a key that is lost,
// repeated or seen too soon changes its own output by its whole size.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/base/rng.h"

namespace plangate::gates {

class Spelling {
 public:
  // A class has up to `most_together` keys, as far as `dim` allows. Requires a `dim` of 16 or more,
  // and at most 2^17 keys.
  Spelling(std::size_t keys, std::size_t dim, std::size_t most_together, Rng& rng);

  [[nodiscard]] std::size_t classes() const { return std::size_t{1} << spelled_.size(); }
  // It may be past the last key.
  [[nodiscard]] std::size_t first_of_class(std::size_t index) const;

  // These fill every element.
  void write_key(std::size_t position, std::span<float> key, std::span<float> value,
                 Rng& rng) const;
  void write_query(std::size_t wanted, std::span<float> query, Rng& rng) const;

 private:
  // The other places have noise in the key or in the query, and never in both.
  void spell(std::size_t position, float level, std::size_t noisy_parity, std::span<float> out,
             Rng& rng) const;

  std::vector<std::size_t> spelled_;  // Bits of a position.
  std::vector<std::size_t> free_;
  std::vector<std::size_t>
      places_;  // One for each spelled bit, one that levels the score, the rest.
};

}  // namespace plangate::gates
