// SPDX-License-Identifier: Apache-2.0
#include "gates/release/subject_diff.h"

#include <fmt/core.h>

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "gates/audit/spec.h"
#include "gates/release/facts.h"

namespace plangate::gates {
namespace {

// A member as a person reads it. A hash is cut to its first twelve digits.
std::string member_words(const Field& parent, std::string_view key) {
  const auto field = parent.find(key);
  if (!field) return "none";
  const Json& value = field->json();
  if (value.get<Json::Array>() != nullptr)
    return field->items().empty() ? "none" : join(collect(field->items(), &Field::string));
  if (value.get<double>() != nullptr) return fmt::format("{:g}", field->number());
  if (value.get<std::string>() == nullptr) return value.dump_compact();
  const std::string& text = field->string();
  const bool is_hash =
      text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string::npos;
  return is_hash ? text.substr(0, 12) : text;
}

// The same object in both reports, and where its changes go.
struct Members {
  void compare(std::string_view key, Effect effect = Effect::kChanged,
               std::string_view what = "") const {
    diff.add({effect, topic, subject, std::string(what.empty() ? key : what),
              member_words(before, key), member_words(after, key)});
  }
  // A member that is absent counts as `absent`.
  void compare_number(std::string_view key, Effect if_larger, double absent = 0) const {
    const bool larger = after.number_or(key, absent) > before.number_or(key, absent);
    compare(key, larger == (if_larger == Effect::kWorse) ? Effect::kWorse : Effect::kBetter);
  }
  [[nodiscard]] Members at(std::string_view key) const {
    return {before.at(key), after.at(key), topic, subject, diff};
  }
  // Nothing unless both have it.
  [[nodiscard]] std::optional<Members> inside(std::string_view key) const {
    if (!before.find(key) || !after.find(key)) return std::nullopt;
    return at(key);
  }
  [[nodiscard]] std::set<std::string_view> keys() const {
    std::set<std::string_view> all;
    for (const Field& own : {before, after}) {
      for (const auto& member : own.members()) all.insert(member.first);
    }
    return all;
  }

  Field before;
  Field after;
  Topic topic;
  std::string subject;
  Diff& diff;
};

void compare_models(const Members& both, const std::string& pairing) {
  const auto identity = both.inside("model_identity");
  if (identity) {
    identity->compare("id", Effect::kChanged, "model");
    identity->compare("kv", Effect::kChanged, "KV cache");
    for (const char* key : {"source", "revision", "weights", "accepted_keys"})
      identity->compare(key);
  } else {
    both.compare("model");
  }
  if (const auto hashes = both.inside("hashes")) {
    for (const std::string_view key : hashes->keys()) {
      // The plan that ran has a hash of its own.
      if (key == "plan_file") continue;
      hashes->compare(key, Effect::kChanged,
                      fmt::format("hash of the {}", key == "container" ? "weights" : key));
    }
  }
  if (auto options = both.inside("options")) {
    options->subject = pairing;
    for (const std::string_view key : options->keys()) {
      if (!identity || (key != "weights" && key != "kv"))
        options->compare(key, Effect::kChanged, fmt::format("option {}", key));
    }
  }
}

void compare_declarations(const Members& audit) {
  for (const char* key : {"inputs", "sums", "output"}) {
    const auto bits = [&](const Field& own) {
      return audit::float_type(own.at(key).choice<audit::Number>()).bits;
    };
    const auto was = bits(audit.before);
    const auto now = bits(audit.after);
    audit.compare(key,
                  now < was   ? Effect::kWorse
                  : now > was ? Effect::kBetter
                              : Effect::kChanged,
                  fmt::format("declared {}", key));
  }
  const auto required = [](const Field& own) {
    const auto all = collect(own.items_in("must_be_stable"), &Field::string);
    return std::set(all.begin(), all.end());
  };
  if (const auto was = required(audit.before), now = required(audit.after); was != now)
    audit.compare("must_be_stable",
                  std::ranges::includes(now, was) ? Effect::kBetter : Effect::kWorse);
  for (const char* key : {"dtype", "pairs", "shapes_of"}) audit.compare(key);
}

// Hardware that plangate knows is 0, and each step is weaker evidence.
int weakness_of_basis(const Field& subject) {
  return 2 * static_cast<int>(subject.at("opened").at("basis").choice<Basis>()) +
         (basis_words(subject).ends_with("claim") ? 1 : 0);
}

// A target that was refused has no facts, and its skipped gates say so.
void compare_targets(const Members& both) {
  const auto opened = both.inside("opened");
  if (!opened) {
    if (both.before.find("target_spec") && both.after.find("target_spec"))
      both.compare("target_spec", Effect::kChanged, "target");
    return;
  }
  // cpu:avx2 and cpu:avx512 are one target, on two machines.
  const auto family = [](const Field& own) {
    const std::string& name = own.at("name").string();
    return own.string_or("kind", "built_in") == "built_in" || name.starts_with("cpu:")
               ? name.substr(0, name.find(':'))
               : name;
  };
  const int weakened = weakness_of_basis(both.after) - weakness_of_basis(both.before);
  const bool is_another = family(opened->before) != family(opened->after);
  const Effect swap = is_another && weakened >= 0 ? Effect::kWorse : Effect::kChanged;
  if (opened->before.find("kind") && opened->after.find("kind")) {
    both.diff.add({swap, both.topic, both.subject, "target", real_target(both.before),
                   real_target(both.after)});
  } else {
    opened->compare("name", swap, "target");
  }
  both.diff.add({weakened > 0   ? Effect::kWorse
                 : weakened < 0 ? Effect::kBetter
                                : Effect::kChanged,
                 both.topic, both.subject, "basis", basis_words(both.before),
                 basis_words(both.after)});
  opened->compare("kernel_set", Effect::kChanged, "hash of the kernel set");
  const Members code = opened->at("code");
  code.compare("signing", code.after.string_or("signing", "") == "unsigned"    ? Effect::kWorse
                          : code.before.string_or("signing", "") == "unsigned" ? Effect::kBetter
                                                                               : Effect::kChanged);
  code.compare("key", Effect::kChanged, "signing key");
  code.compare("device");
}

// The policy's, or else those of the weights' scheme, which the math gate gives as figures.
std::optional<Field> math_bounds_of(const ReportedSubject& subject) {
  if (auto own = subject.header.at("thresholds").find("math")) return own;
  const auto job = std::ranges::find(subject.jobs, "math", &Standing::gate);
  return job != subject.jobs.end() && job->result ? job->result->at("figures").find("bounds")
                                                  : std::nullopt;
}

void compare_bounds(const Members& both, const std::optional<Field>& old_math,
                    const std::optional<Field>& new_math) {
  // No tolerance is the strictest of all.
  both.compare_number("tolerance_bits", Effect::kBetter, 1000);
  const Members thresholds = both.at("thresholds");
  thresholds.compare_number("cost_percent", Effect::kWorse);
  thresholds.compare("counts_only", thresholds.after.boolean_or("counts_only", false)
                                        ? Effect::kWorse
                                        : Effect::kBetter);
  thresholds.compare("rounds");
  if (!old_math || !new_math) return;
  const Members math{*old_math, *new_math, both.topic, both.subject, both.diff};
  for (const char* key : {"mean_kld", "p99_kld", "perplexity_ratio", "top1_agreement"}) {
    const double rise = new_math->at(key).number() - old_math->at(key).number();
    const bool looser = key == std::string_view("top1_agreement") ? rise < 0 : rise > 0;
    math.compare(key, looser ? Effect::kWorse : Effect::kBetter, fmt::format("bound on {}", key));
  }
}

}  // namespace

void compare_setups(const ReportedSubject& before, const ReportedSubject& after, Diff& diff) {
  const auto about = [&](Topic topic, const std::string& subject) {
    return Members{before.header, after.header, topic, subject, diff};
  };
  // A change of a model is the same on every target, and so is said once. So is one of a target.
  compare_models(about(Topic::kModel, after.header.at("model").string()), after.name());
  compare_targets(about(Topic::kTarget, after.header.at("target").string()));
  about(Topic::kBudget, after.name()).compare_number("budget", Effect::kBetter);
  about(Topic::kRun, "").compare("seed");
  const Members bounds = about(Topic::kBound, after.name());
  compare_bounds(bounds, math_bounds_of(before), math_bounds_of(after));
  if (const auto audit = bounds.inside("audit")) compare_declarations(*audit);
}

}  // namespace plangate::gates
