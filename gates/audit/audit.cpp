// SPDX-License-Identifier: Apache-2.0
#include "gates/audit/audit.h"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "engine/base/hash.h"
#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "gates/audit/findings.h"
#include "gates/audit/judge.h"
#include "gates/audit/shrink.h"

namespace plangate::gates::audit {
namespace {

constexpr std::size_t kMostAuditFailures = 3;
constexpr std::size_t kRepeatsOfARareFault = 1000;

std::string in_a_line(const Failure& failure) {
  const bool has_pattern = failure.mismatch && !failure.mismatch->pattern.empty();
  return failure.message + (has_pattern ? "; " + failure.mismatch->pattern : "");
}

class PartRun {
 public:
  PartRun(const Job& job, Part part, const Path& cases)
      : job_(job), part_(part), cases_(cases), probe_(job.spec), stability_(job.spec.op) {
    result_.name = name_of(part);
  }

  Result run() && {
    const Stopwatch clock;
    Extent extent = job_.request.extent;
    extent.sets_threads = job_.kernels->open().sets_threads;
    const std::optional<Recipes> stored = job_.kernels->stored(part_);
    const Recipes recipes = stored ? *stored : recipes_for(job_.spec, part_, extent);
    can_ask_again_ = !stored;
    for (const std::string& family : recipes.planned) ++result_.coverage[family].planned;
    Progress progress(name_of(part_));
    for (std::size_t i = 0; i < recipes.chosen.size() && !must_stop(); ++i) {
      progress.update(i, recipes.chosen.size());
      // The probe's findings need every rung.
      if (part_ == Part::kProbe || !failed_families_.contains(recipes.chosen[i].family))
        try_case(make_case(recipes.chosen[i], extent.seed, i));
    }
    conclude();
    result_.seconds = clock.seconds();
    return std::move(result_);
  }

 private:
  [[nodiscard]] bool must_stop() const {
    const std::vector<Failure>& failures = result_.failures;
    return (!failures.empty() && failures.back().refusal == Reason::kWorkerTimeout) ||
           (part_ == Part::kProbe ? breakdowns_ : failures.size()) >= kMostAuditFailures;
  }

  void try_case(const Question& question) {
    const Spec& spec = job_.spec;
    const Answer answer = job_.kernels->ask(spec, question);
    if (answer.unsupported) {
      auto& [count, example] = unsupported_[*answer.unsupported];
      if (count++ == 0) example = question.describe(spec.op);
      return;
    }
    const Solution solution = solve(spec, question);
    const std::optional<Failure> failure = judge(spec, question, solution, answer);
    if (failure || is_telling(solution)) {
      result_.count(question.family);
      outputs_ += solution.bounds.size();
      exact_outputs_ += std::ranges::count(solution.bounds, 0);
    } else {
      ++vacuous_;
    }
    if (failure && (failed_families_.insert(question.family).second ||
                    failure->refusal == Reason::kWorkerTimeout))
      report(question, *failure);
    breakdowns_ += answer.failure ? 1 : 0;
    if (answer.failure) return;
    if (part_ == Part::kProbe) probe_.take(question, solution, answer.values);
    if (part_ != Part::kStability) return;
    const auto change = stability_.take(question, answer.values);
    if (change && std::ranges::count(job_.request.stable, change->first) != 0)
      result_.fail(place_of(question) + ", against the first run", change->second);
  }

  [[nodiscard]] std::string place_of(const Question& question) const {
    return fmt::format("{}: {}", question.family, question.describe(job_.spec.op));
  }

  // Only a failure of the same kind counts, so that shrinking does not wander to another fault.
  [[nodiscard]] std::optional<Failure> failure_like(const Failure& first,
                                                    const Question& question) const {
    const Answer answer = job_.kernels->ask(job_.spec, question);
    if (answer.unsupported) return std::nullopt;
    std::optional<Failure> again = judge(job_.spec, question, solve(job_.spec, question), answer);
    const bool alike = again && again->refusal == first.refusal &&
                       again->mismatch.has_value() == first.mismatch.has_value();
    return alike ? again : std::nullopt;
  }

  void shrink(SavedCase& saved, Failure& failure) const {
    std::optional<Failure> latest = failure_like(failure, saved.question);
    if (!latest) {
      saved.repeat = kRepeatsOfARareFault;
      failure.shrunk = fmt::format(
          "the fault did not show again, so the case is saved as it was, to be repeated up to {} "
          "times",
          saved.repeat);
      return;
    }
    // A statistic needs all of its outputs.
    if (failure.mismatch || failure.refusal) {
      const auto fails = [&](const Question& smaller) {
        const std::optional<Failure> again = failure_like(failure, smaller);
        if (again) latest = again;
        return again.has_value();
      };
      saved.question = shrink_case(job_.spec, saved.question, fails, job_.request.shrink_seconds);
    }
    const std::vector<float>& x = saved.question.inputs[0].values;
    const bool has_one_term = job_.spec.op == Op::kMatmul && x.size() > 1 && Grain(x).nonzero == 1;
    const auto term = std::ranges::find_if(x, [](float value) { return value != 0; }) - x.begin();
    failure.shrunk = fmt::format(
        "{}{}; {}", saved.question.describe(job_.spec.op),
        has_one_term ? fmt::format(", with term {} alone", term % saved.question.inputs[0].cols())
                     : "",
        in_a_line(*latest));
  }

  void report(const Question& question, Failure failure) {
    failure.place = place_of(question);
    failure.where["op"] = job_.spec.op;
    failure.where["family"] = question.family;
    if (!cases_.empty()) {
      SavedCase saved{job_.spec, question, job_.backend};
      failure.shrunk = "not shrunk, since the kernel cannot be asked again soon";
      if (can_ask_again_ && failure.refusal != Reason::kWorkerTimeout &&
          job_.request.shrink_seconds > 0)
        shrink(saved, failure);
      saved.note = fmt::format("{} on {}, {}: {}", job_.spec.label(), job_.target, failure.place,
                               failure.shrunk);
      failure.replay = cases_ / fmt::format("{}-{}.safetensors", name_of(job_.spec.op),
                                            to_hex(hash_bytes(bytes_of(saved.note))).substr(0, 8));
      make_folders(cases_);
      save_audit_case(saved, failure.replay);
    }
    result_.failures.push_back(std::move(failure));
  }

  void conclude() {
    result_.summary =
        exact_outputs_ == 0
            ? fmt::format("{} outputs are within their bounds", outputs_)
            : fmt::format("{} outputs equal their one answer, and {} are within their bounds",
                          exact_outputs_, outputs_ - exact_outputs_);
    result_.figures = Json::object({{"outputs", outputs_}, {"exact_outputs", exact_outputs_}});
    if (part_ == Part::kProbe) probe_.conclude(result_);
    if (part_ == Part::kStability) stability_.conclude(job_.request.stable, result_);
    std::size_t unsupported = 0;
    for (const auto& [why, cases] : unsupported_) {
      if (result_.notes.size() < 8)
        result_.notes.push_back(fmt::format("{} cases are not supported, such as {}: {}",
                                            cases.first, cases.second, why));
      unsupported += cases.first;
    }
    result_.figures["unsupported"] = unsupported;
    result_.figures["too_wide_to_tell"] = vacuous_;
    if (result_.outcome() == Outcome::kSkipped)
      result_.summary = unsupported != 0 ? "the kernel supports none of its cases"
                                         : "the declared types leave no case that zeros would fail";
    if (result_.outcome() == Outcome::kFail) result_.summary = result_.failures.front().place;
    if (result_.outcome() == Outcome::kInconclusive) result_.summary = result_.undecided;
  }

  const Job& job_;
  Part part_;
  const Path& cases_;
  bool can_ask_again_ = true;
  Result result_;
  Probe probe_;
  Stability stability_;
  std::set<std::string> failed_families_;
  std::map<std::string, std::pair<std::size_t, std::string>> unsupported_;  // By reason.
  std::size_t outputs_ = 0;
  std::size_t exact_outputs_ = 0;
  std::size_t vacuous_ = 0;
  std::size_t breakdowns_ = 0;
};

}  // namespace

Result run_part(const Job& job, Part part, const Path& cases) {
  return PartRun(job, part, cases).run();
}

std::optional<Failure> replay_case(const SavedCase& saved, Request request) {
  if (request.backend.empty() && request.kernels.starts_with("ggml"))
    request.backend = saved.backend;
  const std::shared_ptr<Kernels> kernels = first_kernels(request);
  kernels->open();
  const Solution solution = solve(saved.spec, saved.question);
  for (std::size_t i = 0; i < saved.repeat; ++i) {
    // A stale output shows only after a call with other inputs.
    Question other = saved.question;
    std::ranges::reverse(other.inputs[0].values);
    if (saved.repeat > 1) static_cast<void>(kernels->ask(saved.spec, other));
    const Answer answer = kernels->ask(saved.spec, saved.question);
    if (answer.unsupported)
      refuse(Reason::kKernelMissing,
             "the kernel does not support this case: " + *answer.unsupported,
             "replay it on the kernel that failed it");
    if (std::optional<Failure> failure = judge(saved.spec, saved.question, solution, answer)) {
      failure->place =
          fmt::format("{}: {}", saved.spec.label(), saved.question.describe(saved.spec.op));
      return failure;
    }
  }
  return std::nullopt;
}

}  // namespace plangate::gates::audit
