// SPDX-License-Identifier: Apache-2.0
#include "gates/report/diff.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "bench/tables.h"
#include "engine/base/escape.h"
#include "engine/base/terminal.h"

namespace plangate::gates {
namespace {

constexpr auto kEffectTitles = names("Worse", "Changed", "Better");

bench::Table ratio_table(const Diff& diff) {
  constexpr auto kWords = names("SLOWER", "cannot tell", "faster", "alike");
  bench::Table table{{"change", "ratio (95%)", "test", "before", "after", "model", "weights",
                      "cache", "target", "threads", "basis"}};
  for (const auto& [effect, before, after, ratio, has_interval] : diff.speeds)
    table.push_back(
        {std::string(kWords.at(static_cast<std::size_t>(effect))),
         fmt::format("{:.3f}", ratio.value) +
             (has_interval ? fmt::format(" ({:.3f} to {:.3f})", ratio.low, ratio.high) : ""),
         after.test.name(), fmt::format("{:.2f}", before.tokens_per_second),
         fmt::format("{:.2f}", after.tokens_per_second), after.model, after.weights, after.kv,
         after.target, std::to_string(after.threads), std::string(name_of(after.basis))});
  return table;
}

std::vector<std::string> ratio_notes(const Diff& diff) {
  std::vector<std::string> notes{
      "Before and after are median tokens/s. The ratio is after over before, of the rounds' "
      "geometric means.",
      fmt::format("A row is slower or faster if its whole interval is over {:g}% from 1, and alike "
                  "if all of it is within that.",
                  100 * diff.threshold)};
  if (!std::ranges::all_of(diff.speeds, &SpeedChange::has_interval))
    notes.emplace_back(
        "A row of a single round has no interval, and is judged by its ratio alone.");
  return notes;
}

// One heading, with either changes or the table of speeds under it.
struct DiffSection {
  // The same change in several subjects is shown once, with all their names. An outcome that was
  // lost is not to be overlooked, so each has a line.
  void take(const Change& change) {
    const auto same = std::ranges::find_if(changes, [&](const Change& other) {
      return other.what == change.what && other.before == change.before &&
             other.after == change.after;
    });
    if (same == changes.end() || change.topic == Topic::kOutcome) return changes.push_back(change);
    same->subject += "; " + change.subject;
  }

  std::string_view title;
  std::vector<Change> changes;
};

std::vector<DiffSection> sections_of(const Diff& diff) {
  std::vector<DiffSection> sections;
  for (const Effect effect : {Effect::kWorse, Effect::kChanged, Effect::kBetter}) {
    DiffSection own{kEffectTitles.at(static_cast<std::size_t>(effect))};
    for (const Change& change : diff.changes) {
      if (change.effect == effect) own.take(change);
    }
    if (!own.changes.empty()) sections.push_back(std::move(own));
    if (effect == Effect::kWorse && !diff.speeds.empty()) sections.push_back({"Speed"});
  }
  return sections;
}

// It counts the lines that are shown.
std::string headline(const Diff& diff) {
  const std::vector<DiffSection> sections = sections_of(diff);
  const auto lines = [&](Effect effect) {
    auto count = std::ranges::count(diff.speeds, effect, &SpeedChange::effect);
    for (const DiffSection& section : sections)
      count += std::ranges::count(section.changes, effect, &Change::effect);
    return count;
  };
  const std::string span = fmt::format("from {} to {}", diff.before, diff.after);
  if (sections.empty()) return "NO CHANGE " + span;
  return fmt::format("{} {}: {} worse, {} better, {} {}{}",
                     diff.is_worse() ? "WORSE" : "NOTHING WORSE", span, lines(Effect::kWorse),
                     lines(Effect::kBetter), lines(Effect::kChanged),
                     diff.speeds.empty() ? "otherwise changed" : "undecided or otherwise changed",
                     diff.speeds.empty() ? "" : fmt::format(", {} alike", lines(Effect::kSame)));
}

std::string where(const Change& change) {
  return change.subject.empty() ? "" : " (" + change.subject + ")";
}

Json speed_json(const SpeedChange& speed) {
  const auto bound = [&](double value) {
    return speed.has_interval ? Json(static_cast<float>(value)) : Json();
  };
  const bench::Reading& row = speed.after;
  return Json::object({{"effect", speed.effect},
                       {"model", row.model},
                       {"weights", row.weights},
                       {"kv", row.kv},
                       {"target", row.target},
                       {"threads", row.threads},
                       {"test", row.test.name()},
                       {"basis", row.basis},
                       {"before", speed.before.tokens_per_second},
                       {"after", row.tokens_per_second},
                       {"ratio", static_cast<float>(speed.ratio.value)},
                       {"ratio_low", bound(speed.ratio.low)},
                       {"ratio_high", bound(speed.ratio.high)}});
}

}  // namespace

void Diff::add(Change change) {
  if (change.before == change.after || std::ranges::count(changes, change) != 0) return;
  const auto order = [](const Change& each) { return std::pair{each.effect, each.topic}; };
  const auto place = std::ranges::upper_bound(changes, order(change), {}, order);
  changes.insert(place, std::move(change));
}

bool Diff::is_worse() const {
  return std::ranges::count(changes, Effect::kWorse, &Change::effect) != 0 ||
         std::ranges::count(speeds, Effect::kWorse, &SpeedChange::effect) != 0;
}

Json to_json(const Diff& diff) {
  const auto change_json = [](const Change& change) {
    return Json::object({{"effect", change.effect},
                         {"topic", change.topic},
                         {"subject", change.subject},
                         {"what", change.what},
                         {"before", change.before},
                         {"after", change.after}});
  };
  return Json::object({{"format", "plangate.diff"},
                       {"version", 1},
                       {"kind", diff.kind},
                       {"before", diff.before},
                       {"after", diff.after},
                       {"threshold_percent", static_cast<float>(100 * diff.threshold)},
                       {"worse", diff.is_worse()},
                       {"summary", headline(diff)},
                       {"changes", collect(diff.changes, change_json)},
                       {"rows", collect(diff.speeds, speed_json)}});
}

std::string to_text(const Diff& diff) {
  std::string text;
  for (const auto& [title, changes] : sections_of(diff)) {
    text += fmt::format("{}\n", title);
    if (changes.empty())
      text +=
          fmt::format("{}\n{}\n", format_table(ratio_table(diff)), join(ratio_notes(diff), "\n"));
    for (const Change& change : changes)
      text += one_line(fmt::format("  {}{}: {} -> {}", change.what, where(change), change.before,
                                   change.after)) +
              "\n";
    text += "\n";
  }
  return text + one_line(headline(diff)) + "\n";
}

std::string to_markdown(const Diff& diff) {
  std::string text = fmt::format("**{}**\n", markdown_text(headline(diff)));
  for (const auto& [title, changes] : sections_of(diff)) {
    text += fmt::format("\n### {}\n\n", title);
    if (changes.empty())
      text += fmt::format("{}\n{}\n", bench::markdown_table(ratio_table(diff)),
                          join(ratio_notes(diff), "\n"));
    for (const Change& change : changes)
      text += fmt::format("- **{}**{}: {} → {}\n", markdown_text(change.what),
                          markdown_text(where(change)), markdown_text(change.before),
                          markdown_text(change.after));
  }
  return text;
}

html::Markup to_markup(const Diff& diff) {
  using html::tag;
  html::Markup body =
      tag("p", headline(diff), {{"class", diff.is_worse() ? "fail" : "pass"}, {"id", "changes"}});
  for (const auto& [title, changes] : sections_of(diff)) {
    body += tag("h3", title);
    if (changes.empty()) {
      body += tag("div", html::table(ratio_table(diff)), {{"class", "figures"}}) +
              tag("p", join(ratio_notes(diff), " "));
      continue;
    }
    bench::Table rows{{"what", "of", "before", "after"}};
    for (const Change& change : changes)
      rows.push_back({change.what, change.subject, change.before, change.after});
    body += tag("div", html::table(rows),
                {{"class", fmt::format("changes {}", name_of(changes.front().effect))}});
  }
  return body;
}

}  // namespace plangate::gates
