// SPDX-License-Identifier: Apache-2.0
#include "gates/checks/kernels/spelling.h"

#include <algorithm>
#include <bit>
#include <numeric>

namespace plangate::gates {
namespace {

constexpr float kLetter = 32;

float spelling_noise(Rng& rng) {
  return static_cast<float>(rng.pick({-7, -5, -3, -2, 2, 3, 4, 6}));
}

}  // namespace

Spelling::Spelling(std::size_t keys, std::size_t dim, std::size_t most_together, Rng& rng)
    : spelled_(std::bit_width(keys - 1)), places_(dim) {
  std::iota(spelled_.rbegin(), spelled_.rend(), 0);
  std::iota(places_.begin(), places_.end(), 0);
  rng.shuffle(places_);
  // A class is then spread over many tiles, and otherwise is a run of neighbours.
  if (rng.one_in(2)) rng.shuffle(spelled_);
  while (!spelled_.empty() && (std::size_t{2} << free_.size() <= std::min(most_together, dim) ||
                               spelled_.size() >= dim)) {
    free_.push_back(spelled_.back());
    spelled_.pop_back();
  }
}

std::size_t Spelling::first_of_class(std::size_t index) const {
  std::size_t position = 0;
  for (std::size_t i = 0; i < spelled_.size(); ++i) position |= (index >> i & 1) << spelled_[i];
  return position;
}

void Spelling::spell(std::size_t position, float level, std::size_t noisy_parity,
                     std::span<float> out, Rng& rng) const {
  for (std::size_t i = 0; i < places_.size(); ++i) {
    float& element = out[places_[i]];
    if (i < spelled_.size()) {
      element = (position >> spelled_[i] & 1) != 0 ? kLetter : -kLetter;
    } else if (i == spelled_.size()) {
      element = level;
    } else {
      element = i % 16 == noisy_parity ? spelling_noise(rng) : 0;
    }
  }
}

void Spelling::write_key(std::size_t position, std::span<float> key, std::span<float> value,
                         Rng& rng) const {
  spell(position, -kLetter * static_cast<float>(spelled_.size()), 0, key, rng);
  std::size_t column = 0;
  for (std::size_t i = 0; i < free_.size(); ++i) column |= (position >> free_[i] & 1) << i;
  const std::size_t together = std::size_t{1} << free_.size();
  for (std::size_t d = 0; d < value.size(); ++d)
    value[d] = d % together == column ? spelling_noise(rng) : 0;
}

void Spelling::write_query(std::size_t wanted, std::span<float> query, Rng& rng) const {
  spell(wanted, kLetter, 1, query, rng);
}

}  // namespace plangate::gates
