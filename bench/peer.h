// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "bench/row.h"

namespace plangate::bench {

// A llama-bench, of llama.cpp or ik_llama.cpp.
class Peer {
 public:
  // Each of `settings` is a list of extra arguments to try.
  Peer(Path program, Path model, std::vector<std::string> settings);

  // Runs every test at that thread count, once for each setting.
  void run_round(std::span<const Test> tests, std::size_t threads);
  // Against the setting whose median is best for that test.
  [[nodiscard]] PeerResult compare(const Row& row) const;

 private:
  [[nodiscard]] std::string output_of(std::vector<std::string> arguments, bool must_succeed) const;
  void run(std::span<const Test> tests, std::size_t threads, const std::string& setting);

  Path program_;
  Path model_;
  std::vector<std::string> settings_;
  bool takes_depth_ = false;  // llama.cpp has -d; ik_llama.cpp has -gp, for decoding only.
  std::map<std::tuple<Test, std::size_t, std::string>, std::vector<double>> samples_;
};

}  // namespace plangate::bench
