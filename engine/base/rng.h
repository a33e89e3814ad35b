// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <utility>

namespace plangate {

// SplitMix64. Unlike <random>'s distributions, it gives the same values on every platform.
class Rng {
 public:
  explicit Rng(std::uint64_t seed) : state_(seed) {}
  // One of many unrelated sequences under a seed.
  Rng(std::uint64_t seed, std::uint64_t stream) : state_(Rng(Rng(seed).next() ^ stream).next()) {}

  [[gnu::always_inline]] std::uint64_t next() {
    std::uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }

  // In [0, bound).
  std::size_t below(std::size_t bound) { return next() % bound; }
  // In [low, high].
  int between(int low, int high) { return low + static_cast<int>(below(high - low + 1)); }
  bool one_in(std::size_t n) { return below(n) == 0; }
  // In [0, 1).
  double unit() { return static_cast<double>(next() >> 11) * 0x1p-53; }
  float uniform(float low, float high) { return low + (high - low) * static_cast<float>(unit()); }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  template <class Range>
  void shuffle(Range& items) {
    for (std::size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[below(i)]);
  }

 private:
  std::uint64_t state_;
};

}  // namespace plangate
