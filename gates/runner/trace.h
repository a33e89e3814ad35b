// SPDX-License-Identifier: Apache-2.0
// Every op's result in the engine, held to the oracle's report of the same op.
#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

#include "engine/base/hash.h"
#include "engine/contract/forward.h"

namespace plangate::gates {

class Trace {
 public:
  struct Entry {
    // "token 3, layer 1, gemv in ffn_in"
    [[nodiscard]] std::string place(std::size_t row) const;

    int layer;
    Role role;
    OpKind op;
    std::string label;
    std::size_t first_position;
    std::size_t cols;
    std::vector<float> actual;    // Released once the oracle has agreed with every row.
    std::vector<float> expected;  // Empty for as long as the oracle agrees.
    std::vector<bool> compared;   // By row.
  };

  // An op that only one side reported, so that nothing was compared.
  struct Gap {
    std::string place;
    std::string message;
  };

  // The engine's ops, in the order that they ran.
  void record(const OpTrace& op);
  // The oracle's, one row at a time.
  void check(const OpTrace& op);

  // Adds all that the engine's ops were and gave, and returns how many rows that is. Requires that
  // nothing has been checked.
  std::size_t add_to(Hasher& hasher) const;

  // These require that the oracle has finished.
  [[nodiscard]] const Entry* first_wrong() const {
    return first_wrong_ < entries_.size() ? &entries_[first_wrong_] : nullptr;
  }
  [[nodiscard]] std::optional<Gap> first_gap() const;
  [[nodiscard]] std::size_t rows_compared() const { return rows_compared_; }

 private:
  using Key = std::tuple<int, Role, OpKind, std::string, std::size_t>;

  std::vector<Entry> entries_;
  std::multimap<Key, std::size_t> index_;
  std::size_t first_wrong_ = ~std::size_t{0};
  std::size_t rows_compared_ = 0;
  std::optional<Gap> untraced_;
};

}  // namespace plangate::gates
