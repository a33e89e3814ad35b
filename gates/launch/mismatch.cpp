// SPDX-License-Identifier: Apache-2.0
#include "gates/launch/mismatch.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "engine/target/guarded.h"
#include "oracle/exact/math.h"

namespace plangate::gates {
namespace {

constexpr std::size_t kMapRows = 16;
constexpr std::size_t kMapCols = 64;

enum Verdict : std::uint8_t { kUnchecked, kRight, kWrong };

std::uint64_t poison_of(Element type) {
  return (0x0101010101010101ULL * kPoisonByte) >> (64 - 8 * element_bytes(type));
}

std::string show(Element type, std::uint64_t bits) {
  if (type == Element::kI32 || type == Element::kI64)
    return std::to_string(type == Element::kI32 ? static_cast<std::int32_t>(bits)
                                                : static_cast<std::int64_t>(bits));
  return fmt::format("0x{:0{}x} ({})", bits, 2 * element_bytes(type),
                     static_cast<float>(value_of(type, bits)));
}

// What holds of every wrong element.
struct Traits {
  bool unwritten = true;
  bool zero = true;
  bool not_a_number = true;
  bool one_unit = true;
  bool negated = true;
  bool lower = true;

  void add(Element type, std::uint64_t expected, std::uint64_t actual) {
    const double wanted = value_of(type, expected);
    const double found = value_of(type, actual);
    unwritten = unwritten && actual == poison_of(type);
    zero = zero && found == 0;
    not_a_number = not_a_number && std::isnan(found);
    one_unit = one_unit && (expected - actual == 1 || actual - expected == 1);
    negated = negated && found == -wanted;
    lower = lower && found < wanted;
  }

  [[nodiscard]] std::string_view name() const {
    if (unwritten) return "unwritten";
    if (not_a_number) return "NaN, perhaps from padding or an unused slot";
    if (negated) return "the sign is flipped";
    if (one_unit)
      return lower ? "off by one unit in the last place, always downward"
                   : "off by one unit in the last place";
    return zero ? "zero" : "";
  }
};

std::string extent_pattern(const Mismatch& found, const std::vector<Verdict>& verdicts) {
  std::set<std::size_t> rows;
  std::size_t low = found.cols;
  std::size_t high = 0;
  for (std::size_t i = 0; i < verdicts.size(); ++i) {
    if (verdicts[i] != kWrong) continue;
    rows.insert(i / found.cols);
    low = std::min(low, i % found.cols);
    high = std::max(high, i % found.cols);
  }
  if (found.wrong == 1) return "one element";
  std::vector<std::string> parts;
  const bool to_the_end = rows.size() == found.rows - found.row;
  if (found.row > 0 && to_the_end) {
    parts.push_back(found.row == 1     ? "every row after the first"
                    : rows.size() == 1 ? "the last row"
                                       : fmt::format("every row from row {} on", found.row));
  } else if (found.rows > 1 && rows.size() == 1) {
    parts.push_back(fmt::format("row {} alone", found.row));
  }
  if (found.cols % kPanelRows != 0 && found.cols > kPanelRows &&
      low >= found.cols / kPanelRows * kPanelRows) {
    parts.emplace_back("the last partial tile");
  } else if (found.cols > 1 && low == high) {
    parts.push_back(fmt::format("column {} alone", low));
  } else if (found.cols > kPanelRows && low / kPanelRows == high / kPanelRows) {
    parts.push_back(fmt::format("tile {} alone", low / kPanelRows));
  }
  if (parts.empty() && found.wrong * 10 >= found.checked * 9)
    return found.wrong == found.checked ? "every element" : "nearly every element";
  return join(parts);
}

std::vector<std::string> draw_map(const Mismatch& found, const std::vector<Verdict>& verdicts) {
  const std::size_t row_step = ceil_div(found.rows, kMapRows);
  const std::size_t col_step = kPanelRows * ceil_div(ceil_div(found.cols, kPanelRows), kMapCols);
  std::vector<std::string> lines{
      fmt::format("a mark is {} x {}: X wrong, x partly wrong, . right", row_step, col_step)};
  for (std::size_t top = 0; top < found.rows; top += row_step) {
    std::vector<unsigned> seen(ceil_div(found.cols, col_step));
    for (std::size_t i = top * found.cols; i < std::min(found.rows, top + row_step) * found.cols;
         ++i)
      seen[i % found.cols / col_step] |= 1U << verdicts[i];
    lines.push_back(fmt::format("row {:<5} ", top));
    for (const unsigned kinds : seen)
      lines.back() += (kinds & 1U << kWrong) == 0 ? '.' : (kinds & 1U << kRight) == 0 ? 'X' : 'x';
  }
  return lines;
}

// A cache's committed positions as [position][head and dimension].
std::optional<Mismatch> compare_cache(const Launch& launch, Bytes after) {
  if (std::ranges::equal(launch.expected_state, after)) return std::nullopt;
  const pg_attn& op = launch.op.attn;
  const CacheShape shape(op);
  const std::size_t positions = op.sequence.past + (op.sequence.commit != 0 ? launch.op.rows : 0);
  for (const bool keys : {true, false}) {
    const auto gather = [&](Bytes state) {
      Buffer rows(positions * shape.kv_heads * shape.dim * shape.element);
      std::uint8_t* to = rows.data();
      for (std::size_t position = 0; position < positions; ++position) {
        for (std::size_t head = 0; head < shape.kv_heads; ++head) {
          for (std::size_t d = 0; d < shape.dim; ++d, to += shape.element)
            copy_element(
                &state[(keys ? shape.key(head, position, d) : shape.value(head, position, d)) *
                       shape.element],
                shape.element, to);
        }
      }
      return rows;
    };
    const Element type = state_element(shape.element);
    if (auto found = compare_exactly(keys ? "the cache's keys" : "the cache's values", type,
                                     shape.kv_heads * shape.dim, gather(launch.expected_state),
                                     gather(after)))
      return found;
  }
  return std::nullopt;
}

std::optional<Mismatch> compare_recurrent_state(const Launch& launch, Bytes after) {
  const pg_gdn& op = launch.op.gdn;
  if (op.sequence.past == 0 && op.sequence.commit == 0) return std::nullopt;
  const std::size_t split = matrix_floats(op) * sizeof(float);
  const Bytes expected = launch.expected_state;
  Expected matrix{{expected.data(), expected.data() + split}};
  if (launch.state_bound > 0) matrix.bounds.assign(matrix_floats(op), launch.state_bound);
  if (auto found =
          compare("the state's matrix", Element::kF32, op.value_dim, matrix, after.first(split)))
    return found;
  return compare_exactly("the state's history", Element::kF32, channels_of(op),
                         expected.subspan(split), after.subspan(split));
}

// Where logits are sampled or inexact, `best` is held to the target's own logits.
Expected best_for(const Launch& launch, const pg_op& ran) {
  Expected best = launch.expected.back();
  const Expected& logits = launch.expected[kFirstProduct];
  if (ran.gemv.out[0] == nullptr || (logits.sampled.empty() && logits.bounds.empty())) return best;
  const std::size_t words = ran.gemv.outputs[0];
  for (std::size_t row = 0; row < ran.rows; ++row)
    store(&best.bytes[4 * row],
          oracle::argmax({static_cast<const float*>(ran.gemv.out[0]) + row * words, words}));
  return best;
}

}  // namespace

std::string Mismatch::sentence() const {
  return fmt::format("{}, row {}, column {}: expected {}, got {}{}; {} of {} differ", array, row,
                     col, show(type, expected), show(type, actual),
                     bound ? fmt::format(", beyond the bound of {:.3g}", *bound) : "", wrong,
                     checked);
}

Json Mismatch::to_json() const {
  const auto hex = [this](std::uint64_t bits) {
    return fmt::format("0x{:0{}x}", bits, 2 * element_bytes(type));
  };
  return Json::object({{"array", array},
                       {"row", row},
                       {"column", col},
                       {"expected_bits", hex(expected)},
                       {"actual_bits", hex(actual)},
                       {"wrong", wrong},
                       {"checked", checked}});
}

std::optional<Mismatch> compare(std::string_view array, Element type, std::size_t cols,
                                const Expected& expected, Bytes actual) {
  if (std::ranges::equal(expected.bytes, actual) && expected.sampled.empty()) return std::nullopt;
  std::vector<Verdict> verdicts(actual.size() / element_bytes(type));
  Mismatch found{
      .array = std::string(array), .type = type, .rows = verdicts.size() / cols, .cols = cols};
  Traits traits;
  const std::uint64_t poison = poison_of(type);
  for (std::size_t i = 0, col = 0; i < verdicts.size(); ++i, col = col + 1 == cols ? 0 : col + 1) {
    const std::uint64_t got = bits_at(type, actual.data(), i);
    if (!expected.sampled.empty() && !expected.sampled[col] && got != poison) continue;
    const std::uint64_t wanted = bits_at(type, expected.bytes.data(), i);
    ++found.checked;
    const bool near =
        !expected.bounds.empty() && got != poison &&
        (!std::isfinite(value_of(type, wanted)) ||
         std::abs(value_of(type, got) - value_of(type, wanted)) <= expected.bounds[i]);
    verdicts[i] = same_value(type, wanted, got) || near ? kRight : kWrong;
    if (verdicts[i] == kRight) continue;
    traits.add(type, wanted, got);
    if (found.wrong++ != 0) continue;
    found.row = i / cols;
    found.col = col;
    found.expected = wanted;
    found.actual = got;
    if (!expected.bounds.empty()) found.bound = expected.bounds[i];
  }
  if (found.wrong == 0) return std::nullopt;
  found.pattern = extent_pattern(found, verdicts);
  if (!traits.name().empty())
    found.pattern += (found.pattern.empty() ? "" : ": ") + std::string(traits.name());
  found.map = draw_map(found, verdicts);
  return found;
}

std::optional<Mismatch> compare_exactly(std::string_view array, Element type, std::size_t cols,
                                        Bytes expected, Bytes actual) {
  if (std::ranges::equal(expected, actual)) return std::nullopt;
  return compare(array, type, cols, {{expected.begin(), expected.end()}}, actual);
}

std::optional<Mismatch> compare_launch(const Launch& launch, const pg_op& ran, Bytes state_after) {
  pg_op op = ran;
  const std::vector<OpArray> arrays = arrays_of(op);
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    const OpArray& array = arrays[i];
    if (!array.is_output || array.data() == nullptr) continue;
    const Bytes actual(array.data(), array.bytes());
    auto found = array.name == "best"
                     ? compare(array.name, array.type, 1, best_for(launch, ran), actual)
                     : compare(array.name, array.type, array.cols, launch.expected[i], actual);
    if (found) return found;
  }
  if (is_product(op)) return std::nullopt;
  return op.kind == PG_ATTN_STEP ? compare_cache(launch, state_after)
                                 : compare_recurrent_state(launch, state_after);
}

}  // namespace plangate::gates
