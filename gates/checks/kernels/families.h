// SPDX-License-Identifier: Apache-2.0
// The families of cases that the `kernels` gate deals to a target. Each tests a general property
// over whatever the target's caps claim.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/plan/pack.h"
#include "engine/target/target.h"
#include "gates/checks/kernels/covering.h"
#include "gates/checks/kernels/make.h"
#include "gates/runner/gate.h"

namespace plangate::gates {

struct KernelCase {
  std::string family;
  double products = 0;  // Roughly its cost.
  // One submission. `previous` is the last launch of this case's chain, if it has one.
  std::function<std::vector<Launch>(Rng&, const Launch* previous)> make;
  std::size_t chain = 0;      // Cases of one chain above 0 are alike, and each continues the last.
  std::function<void()> ran;  // If set, it is told that the case reached a kernel.
};

class Deck {
 public:
  Deck(const Pack& of_pack, const pg_caps& of_target, std::uint64_t seed, bool bit_exact)
      : pack(of_pack), caps(of_target), rng(seed), exact_sums(bit_exact) {}

  void add(std::string family, double products, std::function<Launch(Rng&)> make);
  [[nodiscard]] bool serves(OpKind op) const { return (caps.ops & PG_BIT(abi_kind(op))) != 0; }
  // Huge scales overflow a float sum, which a tolerance must accept. Tiny ones need subnormals.
  [[nodiscard]] bool takes(Scales scales) const {
    return scales == Scales::kHuge
               ? exact_sums
               : !flushes || (scales != Scales::kTiny && scales != Scales::kSpread);
  }
  // Every kind that the target claims, in every group and scale type.
  [[nodiscard]] std::vector<Format> formats() const;
  // Both sides of each size at which a target might change kernels, as far as its caps go.
  [[nodiscard]] std::vector<std::size_t> row_counts() const;
  [[nodiscard]] std::size_t rows(std::size_t wanted) const {
    return std::min<std::size_t>(wanted, caps.max_rows);
  }

  const Pack& pack;
  const pg_caps caps;
  Rng rng;
  bool exact_sums;
  bool flushes = false;  // Under a tolerance: the target was found to flush subnormals.
  std::vector<KernelCase> cases;
  std::vector<std::shared_ptr<const Covering>> coverings;
  std::vector<std::string> notes;  // What the caps claim, and no case reaches.
};

inline constexpr std::size_t kGiB = std::size_t{1} << 30;

void add_product_cases(Deck& deck);
void add_step_cases(Deck& deck);
// For a tolerance of that many bits.
void add_tolerant_cases(Deck& deck, int bits);
// What the target turns to zero when it is subnormal, such as "results".
[[nodiscard]] std::vector<std::string> flushed_subnormals(const Deck& deck, Rig& rig,
                                                          ThreadPool& pool);

// The families below run their own cases.

// The ops that always run on the host, against the oracle, around every vector edge and with
// zero, subnormal, huge, infinite and NaN inputs.
void check_host_math(const HostKernels& kernels, std::uint64_t seed, Result& result);

// alloc, write, copy and read, against a model in host memory: at any alignment, from one byte to
// many megabytes, within and between buffers, and on both sides of 2 and 4 GiB.
void check_buffers(Target& target, const Options& options, Result& result);

// Each instruction that the target supports, alone; and then prepared segments, over thousands of
// tokens. `target` is only asked what it has.
void check_programs(const Context& context, const Deck& deck, Target& target, Result& result);

// Cheap launches by the hundred thousand, for rare races and counters that wrap. At a budget of 1
// there are more than 2^16 submissions, each with every op that the target serves.
// Requires has_room_for_small. Gives how many launches ran. A failure gets a replay case.
std::size_t soak(const Context& context, Rig& rig, const std::vector<Format>& formats,
                 Result& result);

}  // namespace plangate::gates
