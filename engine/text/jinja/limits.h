// SPDX-License-Identifier: Apache-2.0
// What stops a render: an error, something unsupported, or a limit.
#pragma once

#include <cstddef>
#include <string>

#include "engine/base/refusal.h"

namespace plangate::jinja {

inline constexpr std::size_t kMaxSteps = 10'000'000;
inline constexpr std::size_t kMaxHeldBytes = std::size_t{128} << 20;
inline constexpr std::size_t kMaxCharacters = std::size_t{8} << 20;  // Of one text.
inline constexpr std::size_t kMaxDepth = 400;  // Of syntax, of values, and of calls.

// Template turns it into a refusal that has the template's name and the line.
struct Stop {
  Reason reason;
  std::string problem;
};

// Python would raise an exception here too.
[[noreturn]] void fail(std::string problem);
[[noreturn]] void unsupported(const std::string& what);
void check_depth(std::size_t depth);
void check_length(std::size_t characters);

// Counts this thread's work while it lives. It must outlive the values made meanwhile.
class Budget {
 public:
  Budget();
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;
  ~Budget();

 private:
  friend class Held;
  friend void spend(std::size_t steps);

  std::size_t steps_ = 0;
  std::size_t bytes_ = 0;
};

void spend(std::size_t steps = 1);
inline void spend_on_text(std::size_t characters) { spend(characters / 32); }

// Memory that counts against the budget until it is freed.
class Held {
 public:
  explicit Held(std::size_t bytes);
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held();

 private:
  Budget* budget_;
  std::size_t bytes_;
};

// One level of recursion.
class Descent {
 public:
  explicit Descent(std::size_t& depth) : depth_(depth) { check_depth(++depth); }
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { --depth_; }

 private:
  std::size_t& depth_;
};

}  // namespace plangate::jinja
