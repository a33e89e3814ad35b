// SPDX-License-Identifier: Apache-2.0
#include "gates/launch/shrink.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "engine/base/progress.h"
#include "gates/launch/expect.h"

namespace plangate::gates {
namespace {

constexpr std::size_t kRepeats = 400;
constexpr std::size_t kBlock = contract::kActivationGroup;

struct Range {
  std::size_t first;
  std::size_t end;

  [[nodiscard]] std::size_t size() const { return end - first; }
};

// What is left of [0, size) after dropping ever smaller parts from either end, in steps of `unit`.
std::vector<Range> smaller_ranges(std::size_t size, std::size_t unit, bool prefixes_only = false) {
  std::vector<Range> ranges;
  const std::size_t units = ceil_div(size, unit);
  for (std::size_t dropped = units - 1; dropped > 0;
       dropped = dropped == units - 1 && units > 3 ? units / 2 : dropped / 2) {
    ranges.push_back({0, (units - dropped) * unit});
    if (!prefixes_only) ranges.push_back({dropped * unit, size});
  }
  return ranges;
}

// Keeps `part` of each of the rows in `rows`; both are in bytes of a row that is `width` long.
Buffer cut(const Buffer& array, std::size_t width, Range rows, Range part) {
  Buffer kept;
  for (std::size_t row = rows.first; !array.empty() && row < rows.end; ++row)
    kept.insert(kept.end(), &array[row * width + part.first],
                array.data() + row * width + part.end);
  return kept;
}

Launch keep_rows(Launch launch, Range rows) {
  for (Buffer& array : launch.arrays)
    array = cut(array, array.size() / launch.op.rows, rows, {0, array.size() / launch.op.rows});
  launch.op.rows = rows.size();
  return launch;
}

// One matrix of a product: some outputs, and some inputs that start on an activation group.
Launch keep_part(const Launch& whole, std::size_t matrix, Range outputs, Range cols) {
  pg_op op = whole.op;
  op.gemv.cols = cols.size();
  op.gemv.matrix_count = 1;
  std::ranges::fill(op.gemv.outputs, 0);
  op.gemv.outputs[0] = outputs.size();
  Launch part(op);
  const Range rows{0, op.rows};
  const std::size_t padded = round_up(cols.size(), kColStep);
  part.arrays[kCodes] = cut(whole.arrays[kCodes], round_up(whole.op.gemv.cols, kColStep), rows,
                            {cols.first, cols.first + padded});
  for (std::size_t row = 0; row < op.rows; ++row)
    std::fill_n(part.arrays[kCodes].data() + row * padded + cols.size(), padded - cols.size(), 0);
  part.arrays[kMultipliers] =
      cut(whole.arrays[kMultipliers], 4 * ceil_div(whole.op.gemv.cols, kBlock), rows,
          {4 * cols.first / kBlock, 4 * ceil_div(cols.end, kBlock)});
  part.arrays[kScales] = whole.arrays[kScales];
  if (whole.arrays[kFirstProduct + matrix].empty()) part.arrays[kFirstProduct].clear();

  const CaseTensor& source = *whole.weights[matrix];
  const Layout layout{source.view.layout.format, outputs.size(), cols.size()};
  CodeRow all;
  part.weights = {CaseTensor::owning(
      layout,
      encode_matrix(layout,
                    [&](std::size_t row, CodeRow& out) {
                      get_codes(source.view, outputs.first + row, all);
                      std::copy_n(&all.codes[cols.first], cols.size(), out.codes.begin());
                      std::copy_n(&all.scales[cols.first / layout.format.group], out.scales.size(),
                                  out.scales.begin());
                      if (!all.offsets.empty())
                        std::copy_n(&all.offsets[cols.first / layout.format.group],
                                    out.offsets.size(), out.offsets.begin());
                    }),
      source.is_fenced() ? CaseTensor::fenced_offset(layout) : source.offset)};
  part.loading = whole.loading;
  part.joins_previous = whole.joins_previous;
  return part;
}

// The same product, without the search for its best output.
Launch as_gemv(Launch head) {
  head.op.kind = PG_GEMV;
  head.arrays.pop_back();
  head.arrays[kFirstProduct].resize(sizeof(float) * head.op.rows * head.op.gemv.outputs[0]);
  return head;
}

class Shrinker {
 public:
  Shrinker(std::optional<int> tolerance_bits, const TargetOpener& open, ThreadPool& pool,
           double seconds)
      : open_(open), pool_(pool), seconds_(seconds) {
    best_.smallest.tolerance_bits = tolerance_bits;
  }

  Shrunk run(const std::vector<Launch>& history) {
    if (!find_launches(history)) {
      best_.smallest.launches = last_submission(history);
    } else {
      drop_launches();
      for (bool progress = true; progress && in_time();) {
        progress = false;
        for (std::size_t i = best_.smallest.launches.size();
             i-- > 0 && best_.smallest.launches.size() <= 4;) {
          while (shrink_launch(i)) progress = true;
        }
      }
    }
    for (Launch& launch : best_.smallest.launches)
      fill_expected(launch, {.tolerance_bits = best_.smallest.tolerance_bits}, pool_);
    const auto again = best_.fault && best_.smallest.repeat == 1
                           ? run_case(best_.smallest, open_, pool_)
                           : std::nullopt;
    best_.steady = again && again->sentence() == best_.fault->sentence();
    return std::move(best_);
  }

 private:
  [[nodiscard]] bool in_time() const { return clock_.seconds() < seconds_; }

  // Keeps the candidate if it fails, and in the same way.
  bool accept(std::vector<Launch> launches, std::size_t repeat) {
    // A chain's state is only known to be in place if all its steps run, once.
    for (Launch& launch : launches)
      launch.chain_step = repeat == 1 && whole_chains_ ? launch.chain_step : 0;
    launches.front().joins_previous = false;
    Case candidate{std::move(launches), repeat, best_.smallest.tolerance_bits};
    auto fault = run_case(candidate, open_, pool_);
    if (!fault || (best_.fault && fault->refusal.has_value() != best_.fault->refusal.has_value()))
      return false;
    // What follows the failing submission is not needed.
    std::size_t end = fault->launch + 1;
    while (end < candidate.launches.size() &&
           (repeat > 1 || candidate.launches[end].joins_previous))
      ++end;
    candidate.launches.erase(candidate.launches.begin() + static_cast<std::ptrdiff_t>(end),
                             candidate.launches.end());
    best_ = {std::move(candidate), std::move(fault)};
    return true;
  }

  bool find_launches(const std::vector<Launch>& history) {
    const auto last = [&](std::size_t count) {
      return std::vector(
          history.end() - static_cast<std::ptrdiff_t>(std::min(count, history.size())),
          history.end());
    };
    if (accept(last(1), 1)) return true;
    if (history.back().joins_previous && accept(last_submission(history), 1)) return true;
    for (const std::size_t count : {2, 4, 8, 80}) {
      if (in_time() && accept(last(count), 1)) return true;
    }
    const std::vector<Launch> pair = last(2);
    const std::size_t repeats = std::clamp<std::size_t>(
        (64 << 20) / (pair.front().bytes() + pair.back().bytes()), 2, kRepeats);
    if (in_time() && (accept(last(1), repeats) || accept(pair, repeats))) return true;
    whole_chains_ = true;
    return in_time() && accept(history, 1);
  }

  void drop_launches() {
    for (std::size_t span = best_.smallest.launches.size() / 2; span > 0; span /= 2) {
      for (std::size_t first = 0; span < best_.smallest.launches.size() &&
                                  first + span <= best_.smallest.launches.size() && in_time();) {
        std::vector<Launch> fewer = best_.smallest.launches;
        fewer.erase(fewer.begin() + static_cast<std::ptrdiff_t>(first),
                    fewer.begin() + static_cast<std::ptrdiff_t>(first + span));
        if (!accept(std::move(fewer), best_.smallest.repeat)) first += span;
      }
    }
  }

  bool replace(std::size_t index, Launch launch) {
    if (!in_time()) return false;
    fill_expected(launch, {.tolerance_bits = best_.smallest.tolerance_bits}, pool_);
    std::vector<Launch> launches = best_.smallest.launches;
    launches[index] = std::move(launch);
    whole_chains_ = false;
    return accept(std::move(launches), best_.smallest.repeat);
  }

  bool shrink_launch(std::size_t index) {
    if (index >= best_.smallest.launches.size() || !in_time()) return false;
    const Launch launch = best_.smallest.launches[index];
    if (simplify_calls(index, launch)) return true;
    if (launch.op.kind == PG_LM_HEAD && replace(index, as_gemv(launch))) return true;
    if (is_product(launch.op) && shrink_outputs(index, launch)) return true;
    for (const Range rows : smaller_ranges(launch.op.rows, 1, !is_product(launch.op))) {
      if (replace(index, keep_rows(launch, rows))) return true;
    }
    return is_product(launch.op) ? shrink_inputs(index, launch) || simplify_product(index, launch)
                                 : simplify_step(index, launch);
  }

  // Whatever is left unusual afterwards is part of the cause.
  bool simplify_calls(std::size_t index, const Launch& launch) {
    const auto attempt = [&](const auto& field_of, auto usual) {
      if (field_of(launch) == usual || !in_time()) return false;
      std::vector<Launch> launches = best_.smallest.launches;
      field_of(launches[index]) = usual;
      return accept(std::move(launches), best_.smallest.repeat);
    };
    return attempt(
               [](auto& each) -> auto& { return each.loading; }, Loading::kPlainly) ||
           attempt(
               [](auto& each) -> auto& { return each.transfer; }, Transfer::kWhole) ||
           attempt(
               [](auto& each) -> auto& { return each.op.component; }, unsigned{PG_DECODE}) ||
           attempt(
               [](auto& each) -> auto& { return each.op.layer; }, 0);
  }

  bool shrink_outputs(std::size_t index, const Launch& launch) {
    const pg_gemv& op = launch.op.gemv;
    const Range cols{0, op.cols};
    const std::optional<Mismatch>& seen = best_.fault->mismatch;
    if (seen && best_.fault->launch == index && seen->array.starts_with("out") &&
        seen->cols > kPanelRows) {
      const std::size_t first = seen->col / kPanelRows * kPanelRows;
      if (replace(index, keep_part(launch, seen->array.back() - '0',
                                   {first, std::min(seen->cols, first + kPanelRows)}, cols)))
        return true;
    }
    for (std::size_t matrix = 0; op.matrix_count > 1 && matrix < op.matrix_count; ++matrix) {
      if (replace(index, keep_part(launch, matrix, {0, op.outputs[matrix]}, cols))) return true;
    }
    for (const Range outputs :
         op.matrix_count == 1
             ? smaller_ranges(op.outputs[0], op.outputs[0] > kPanelRows ? kPanelRows : 1)
             : std::vector<Range>()) {
      if (in_time() && replace(index, keep_part(launch, 0, outputs, cols))) return true;
    }
    return false;
  }

  bool shrink_inputs(std::size_t index, const Launch& launch) {
    const pg_gemv& op = launch.op.gemv;
    if (op.matrix_count != 1) return false;
    for (const std::size_t unit : {kTileCols, kBlock, kColStep, std::size_t{1}}) {
      for (const Range cols : smaller_ranges(op.cols, unit, unit < kBlock)) {
        if (in_time() && replace(index, keep_part(launch, 0, {0, op.outputs[0]}, cols)))
          return true;
      }
    }
    return false;
  }

  // Tries one change, if it changes anything.
  template <class T>
  bool fill(std::size_t index, const Launch& launch, std::size_t array, Range part, T value) {
    Launch changed = launch;
    std::ranges::fill(elements<T>(changed.arrays[array]).subspan(part.first, part.size()), value);
    return changed.arrays[array] != launch.arrays[array] && replace(index, std::move(changed));
  }

  template <class T>
  bool zero_some(std::size_t index, const Launch& launch, std::size_t array,
                 std::size_t finest_parts) {
    const std::size_t count = launch.arrays[array].size() / sizeof(T);
    for (std::size_t parts = 1; parts <= std::min(finest_parts, 2 * count) && in_time();
         parts *= 2) {
      for (std::size_t part = 0; part < parts; ++part) {
        if (fill<T>(index, launch, array, {count * part / parts, count * (part + 1) / parts}, 0))
          return true;
      }
    }
    return false;
  }

  bool simplify_product(std::size_t index, const Launch& launch) {
    if (launch.op.gemv.matrix_count == 1 && launch.weights[0]->offset != 0) {
      Launch near = launch;
      const MatrixView& view = launch.weights[0]->view;
      near.weights[0] =
          CaseTensor::owning(view.layout, {view.data, view.data + view.layout.bytes()}, 0);
      if (replace(index, std::move(near))) return true;
    }
    return fill<std::int32_t>(index, launch, kMultipliers,
                              {0, launch.arrays[kMultipliers].size() / 4}, 1) ||
           fill<float>(index, launch, kScales, {0, launch.op.rows}, 1) ||
           zero_some<std::int8_t>(index, launch, kCodes, 64);
  }

  bool simplify_step(std::size_t index, const Launch& launch) {
    const std::uint32_t past = sequence_of(launch.op).past;
    for (const std::uint32_t shorter : {0U, 1U, past / 2}) {
      if (shorter >= past) continue;
      Launch earlier = launch;
      sequence_of(earlier.op).past = shorter;
      for (std::int32_t& position : elements<std::int32_t>(earlier.arrays[kPositions]))
        position -= static_cast<std::int32_t>(past - shorter);
      if (replace(index, std::move(earlier))) return true;
    }
    return zero_some<float>(index, launch, kStepInputs, 4) ||
           zero_some<float>(index, launch, kStepInputs + 1, 4) ||
           zero_some<float>(index, launch, kStepInputs + 2, 4);
  }

  const TargetOpener& open_;
  ThreadPool& pool_;
  double seconds_;
  Stopwatch clock_;
  Shrunk best_;
  bool whole_chains_ = false;
};

}  // namespace

std::vector<Launch> last_submission(const std::vector<Launch>& history) {
  auto first = history.end() - 1;
  while (first != history.begin() && first->joins_previous) --first;
  return {first, history.end()};
}

std::optional<Fault> run_case(const Case& subject, const TargetOpener& open, ThreadPool& pool) {
  Rig rig(open, pool);
  for (std::size_t round = 0; round < subject.repeat; ++round) {
    if (auto fault = rig.run(subject.launches)) return fault;
  }
  return std::nullopt;
}

Shrunk shrink(const std::vector<Launch>& history, std::optional<int> tolerance_bits,
              const TargetOpener& open, ThreadPool& pool, double seconds) {
  return Shrinker(tolerance_bits, open, pool, seconds).run(history);
}

}  // namespace plangate::gates
