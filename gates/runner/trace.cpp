// SPDX-License-Identifier: Apache-2.0
#include "gates/runner/trace.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

#include "gates/launch/mismatch.h"

namespace plangate::gates {

std::string Trace::Entry::place(std::size_t row) const {
  return fmt::format("token {}, {}{} in {}", first_position + row,
                     layer == kNoLayer ? "" : fmt::format("layer {}, ", layer), name_of(op),
                     name_of(role));
}

void Trace::record(const OpTrace& op) {
  const std::size_t rows = op.values.size() / op.cols;
  for (std::size_t row = 0; row < rows; ++row)
    index_.emplace(Key{op.layer, op.role, op.op, op.label, op.first_position + row},
                   entries_.size());
  entries_.push_back({op.layer,
                      op.role,
                      op.op,
                      std::string(op.label),
                      op.first_position,
                      op.cols,
                      {op.values.begin(), op.values.end()},
                      {},
                      std::vector<bool>(rows)});
}

// Either side may compute one thing twice, such as the quantising of an input that two launches
// share. Every copy is held to the oracle's.
void Trace::check(const OpTrace& op) {
  const auto [first, end] =
      index_.equal_range({op.layer, op.role, op.op, std::string(op.label), op.first_position});
  const auto note_untraced = [&](const char* message) {
    if (!untraced_)
      untraced_ = {Entry{op.layer, op.role, op.op, "", op.first_position}.place(0), message};
  };
  if (first == end) note_untraced("the oracle ran this op, and the engine did not trace it");
  for (auto found = first; found != end; ++found) {
    Entry& entry = entries_[found->second];
    if (entry.cols != op.cols) {
      note_untraced("the engine traced this op with another width than the oracle's");
      continue;
    }
    const std::size_t row = op.first_position - entry.first_position;
    if (entry.actual.empty()) continue;
    rows_compared_ += entry.compared[row] ? 0 : 1;
    entry.compared[row] = true;
    // Only the earliest entry that differs is worth keeping.
    if (found->second <= first_wrong_ &&
        compare_exactly("", Element::kF32, op.cols, bytes_of(op.values),
                        bytes_of(std::span(entry.actual).subspan(row * op.cols, op.cols)))) {
      if (entry.expected.empty()) entry.expected = entry.actual;
      std::ranges::copy(op.values, &entry.expected[row * op.cols]);
      first_wrong_ = found->second;
    }
    if (entry.expected.empty() && std::ranges::count(entry.compared, false) == 0)
      entry.actual = std::vector<float>();
  }
}

std::size_t Trace::add_to(Hasher& hasher) const {
  for (const Entry& entry : entries_) {
    hasher.add(bytes_of(fmt::format("{}\n{}\n{} x {}\n", entry.place(0), entry.label,
                                    entry.compared.size(), entry.cols)));
    hasher.add(bytes_of(entry.actual));
  }
  return index_.size();
}

std::optional<Trace::Gap> Trace::first_gap() const {
  if (untraced_) return untraced_;
  for (const Entry& entry : entries_) {
    const auto row = std::find(entry.compared.begin(), entry.compared.end(), false);
    if (row != entry.compared.end())
      return Gap{entry.place(row - entry.compared.begin()),
                 "the engine ran this op, and the oracle did not report it"};
  }
  return std::nullopt;
}

}  // namespace plangate::gates
