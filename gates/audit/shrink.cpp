// SPDX-License-Identifier: Apache-2.0
#include "gates/audit/shrink.h"

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "engine/base/progress.h"
#include "gates/audit/matmul_values.h"

namespace plangate::gates::audit {
namespace {

// One of an op's sizes.
struct Axis {
  std::vector<std::pair<std::size_t, std::size_t>> places;  // An input, and its own axis.
  bool either_end = true;
  std::size_t step = 1;
};

std::vector<Axis> axes_of(const Spec& spec) {
  switch (spec.op) {
    case Op::kMatmul:
      return {{{{0, 0}}}, {{{1, 0}}}, {{{0, 1}, {1, 1}}, false, step_of(spec)}};
    case Op::kSoftmax:
      return {{{{0, 0}}}, {{{0, 1}}, false}};
    case Op::kRmsNorm:
      return {{{{0, 0}}}, {{{0, 1}, {1, 0}}, false}};
    case Op::kAttention:
      return {{{{1, 0}, {2, 0}}}, {{{0, 0}}}, {{{0, 1}}}, {{{1, 1}, {2, 1}}, false}};
    default:
      return {{{{0, 0}, {1, 0}}}, {{{0, 1}}}};
  }
}

class CaseShrinker {
 public:
  CaseShrinker(const Spec& spec, Question failing,
               const std::function<bool(const Question&)>& fails, double seconds)
      : best(std::move(failing)), spec_(spec), fails_(fails), seconds_(seconds) {}

  // Cuts halves, then quarters, and so on.
  void shorten(const Axis& axis) {
    const auto length = [&] {
      return best.inputs[axis.places[0].first].shape[axis.places[0].second];
    };
    for (std::size_t cut = length() / axis.step / 2; cut > 0 && has_time();) {
      const std::size_t fewer = cut * axis.step;
      if (fewer >= length() || !(keep(axis, 0, length() - fewer) ||
                                 (axis.either_end && keep(axis, fewer, length() - fewer))))
        cut /= 2;
    }
  }

  // Of a product's x, down to single terms.
  void clear_terms() {
    const std::size_t count = best.inputs[0].cols();
    for (std::size_t run = count / 2; run > 0; run /= 2) {
      for (std::size_t first = 0; first < count && has_time(); first += run) {
        const Array part = best.inputs[0].slice(1, first, std::min(run, count - first));
        if (Grain(part.values).nonzero == 0) continue;
        Question candidate = best;
        for (std::size_t row = 0; row < part.rows(); ++row)
          std::ranges::fill(candidate.inputs[0].row(row).subspan(first, part.cols()), 0);
        take_if_failing(std::move(candidate));
      }
    }
  }

  Question best;

 private:
  [[nodiscard]] bool has_time() const { return clock_.seconds() < seconds_; }

  bool keep(const Axis& axis, std::size_t first, std::size_t count) {
    Question candidate = best;
    for (const auto& [input, own] : axis.places)
      candidate.inputs[input] = best.inputs[input].slice(own, first, count);
    return take_if_failing(std::move(candidate));
  }

  bool take_if_failing(Question candidate) {
    if (!is_well_formed(spec_, candidate) || !fails_(candidate)) return false;
    best = std::move(candidate);
    return true;
  }

  const Spec& spec_;
  const std::function<bool(const Question&)>& fails_;
  double seconds_;
  Stopwatch clock_;
};

}  // namespace

Question shrink_case(const Spec& spec, Question failing,
                     const std::function<bool(const Question&)>& fails, double seconds) {
  CaseShrinker shrinker(spec, std::move(failing), fails, seconds);
  for (int round = 0; round < 2; ++round) {
    for (const Axis& axis : axes_of(spec)) shrinker.shorten(axis);
  }
  if (spec.op == Op::kMatmul) shrinker.clear_terms();
  return std::move(shrinker.best);
}

}  // namespace plangate::gates::audit
