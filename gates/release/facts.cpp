// SPDX-License-Identifier: Apache-2.0
#include "gates/release/facts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <string_view>
#include <utility>

#include "engine/base/escape.h"

namespace plangate::gates {
namespace {

constexpr std::string_view kNotRecorded = "not recorded";

std::string joined_texts(const Field& parent, std::string_view key,
                         std::string_view separator = ", ") {
  return join(collect(parent.items_in(key), &Field::string), separator);
}

// An older report does not say, but only plangate's own targets are built in, or signed under
// these names.
std::string basis_source(const Field& subject, const Field& opened) {
  const std::string signing = opened.at("code").string_or("signing", "");
  const std::string& name = opened.at("name").string();
  const bool is_ours =
      signing == "built_in" || (signing == "signed" && (name == "hexagon" || name == "xdna") &&
                                subject.at("target").string() == name);
  return opened.string_or("basis_source", is_ours ? "plangate" : "target");
}

FactSheet run_sheet(const Field& report) {
  FactSheet sheet{"The run",
                  {{"plangate", report.string_or("program_version", kNotRecorded)},
                   {"date", report.string_or("date", kNotRecorded)}}};
  std::map<std::string, std::vector<std::size_t>> shards;  // By machine.
  for (const Field& run : report.items_in("runs")) {
    const Field machine = run.at("machine");
    auto& own = shards[fmt::format("{}: {}, {} cores, {}", machine.at("host").string(),
                                   machine.at("processor").string(), machine.at("cores").size(),
                                   machine.at("system").string())];
    if (const auto shard = run.find("shard")) own.push_back(shard->at("index").size());
  }
  for (const auto& [machine, own] : shards)
    sheet.facts.push_back({"machine", own.empty() ? machine : machine + "; shard " + join(own)});
  if (shards.empty()) sheet.facts.push_back({"machine", std::string(kNotRecorded)});
  if (const auto policy = report.find("policy")) {
    sheet.facts.push_back({"policy", "sha256:" + policy->at("sha256").string()});
    if (const auto first = policy->find("run_under"))
      sheet.facts.push_back(
          {"run under", fmt::format("sha256:{}, which differs only in waivers", first->string())});
  }
  return sheet;
}

void add_model_facts(const Field& subject, std::vector<Fact>& facts) {
  if (const auto model = subject.find("model_identity")) {
    facts.push_back({"model", model->at("id").string()});
    if (const auto source = model->find("source")) facts.push_back({"source", source->string()});
    facts.push_back({"revision", model->string_or("revision", "none is known")});
    facts.push_back({"weights", joined_texts(*model, "weights", " and ") +
                                    (model->find("kv") ? "; KV cache " : "") +
                                    model->string_or("kv", "")});
    if (model->find("accepted_keys"))
      facts.push_back({"unknown keys, not applied", joined_texts(*model, "accepted_keys", ", ")});
  }
  const auto hashes = subject.find("hashes");
  facts.push_back({"digest", hashes ? "sha256:" + hashes->at("container").string()
                                    : "not taken of so large a model, unless --report is given"});
  if (const auto options = subject.find("options"); options && !options->members().empty())
    facts.push_back({"options", options->json().dump_compact()});
}

void add_audit_facts(const Field& audit, std::vector<Fact>& facts) {
  facts.push_back({"declared", fmt::format("inputs of {}, sums of {} and results of {}",
                                           audit.at("inputs").string(), audit.at("sums").string(),
                                           audit.at("output").string())});
  if (const auto model = audit.find("shapes_of")) facts.push_back({"shapes of", model->string()});
  if (const std::string changes = joined_texts(audit, "must_be_stable"); !changes.empty())
    facts.push_back({"stable under", changes});
}

// What an audit's kernels do not support, by target.
FactSheet unsupported_sheet(const Field& report) {
  std::map<std::string, std::vector<std::string>> by_target;
  for (const Field& subject : report.at("subjects").items()) {
    if (why_unsupported(subject))
      by_target[subject.at("target").string()].push_back(subject.at("model").string());
  }
  FactSheet sheet{"Not supported, and so not tested"};
  for (const auto& [target, kernels] : by_target)
    sheet.facts.push_back({"kernels", fmt::format("{}: {}", target, join(kernels))});
  return sheet;
}

void add_target_facts(const Field& subject, std::vector<Fact>& facts) {
  const auto opened = subject.find("opened");
  facts.push_back({"target", real_target(subject) + (opened ? signing_words(*opened) : "")});
  facts.push_back({"basis", basis_words(subject)});
  if (!opened) return;
  if (const auto device = opened->at("code").find("device"))
    facts.push_back({"device", device->string()});
  if (const auto set = opened->find("kernel_set"))
    facts.push_back({"kernel set", "sha256:" + set->string()});
}

void add_extent_facts(const Field& subject, const Tally& tally, std::vector<Fact>& facts) {
  const double budget = subject.at("budget").number();
  facts.push_back(
      {"budget", budget == 1 ? "1, a full run"
                             : fmt::format("{}, or {:g}% of a full run", budget, 100 * budget)});
  std::string coverage =
      fmt::format("{} of {} planned cases ran", tally.cases, tally.planned_cases);
  if (tally.target_cases)
    coverage += fmt::format("; {} were checked on the target", *tally.target_cases);
  if (tally.plangate_cases != 0)
    coverage += fmt::format("; {} tested plangate itself", tally.plangate_cases);
  facts.push_back({"coverage", coverage});
  if (const auto bits = subject.find("tolerance_bits"))
    facts.push_back({"tolerance", fmt::format("that of {}-bit floats", bits->size())});
  if (const auto bounds = subject.at("thresholds").find("math"))
    facts.push_back({"math bounds", bounds->json().dump_compact()});
}

void add_gate_facts(const Field& subject, std::span<const Standing> own, std::vector<Fact>& facts) {
  std::map<std::string, std::vector<std::string>> by_tests;
  std::vector<Fact> remarks;
  for (const Standing& each : own) {
    if (!each.result) continue;
    by_tests[each.tests()].push_back(
        each.status == "pass"
            ? each.gate
            : fmt::format("{} ({}{})", each.gate, each.status, each.waiver ? ", waived" : ""));
    if (each.status == "recorded")
      remarks.push_back({"no baseline", each.gate + " only recorded its figures"});
    if (const auto day = each.result->find("resumed_from"))
      remarks.push_back({"resumed", fmt::format("{} ran on {}", each.gate, day->string())});
    for (const Field& claim : each.result->items_in("claims")) {
      const Fact fact{"its own word", claim.string()};
      if (std::ranges::count(remarks, fact) == 0) remarks.push_back(fact);
    }
  }
  for (const auto& [tests, label] :
       {std::pair{"target", "target tests"}, {"pack", "pack tests"}, {"plangate", "self-tests"}}) {
    if (by_tests.contains(tests) || tests == std::string_view("target"))
      facts.push_back({label, by_tests[tests].empty() ? "none" : join(by_tests[tests])});
  }
  if (const std::string gates = joined_texts(subject, "not_covered"); !gates.empty())
    facts.push_back({"not covered", gates});
  facts.insert(facts.end(), remarks.begin(), remarks.end());
}

// One fact for each figure, named by its path. A list of plain values stays on one line.
void add_figures(const std::string& path, const Json& value, std::vector<Fact>& facts) {
  const auto* array = value.get<Json::Array>();
  if (const auto* object = value.get<Json::Object>()) {
    for (const auto& [key, member] : *object)
      add_figures(path.empty() ? key : fmt::format("{}.{}", path, key), member, facts);
  } else if (array != nullptr && !array->empty() && array->front().get<Json::Object>() != nullptr) {
    for (std::size_t i = 0; i < array->size(); ++i)
      facts.push_back({"figure", fmt::format("{}[{}] = {}", path, i, (*array)[i].dump_compact())});
  } else {
    facts.push_back({"figure", fmt::format("{} = {}", path, value.dump_compact())});
  }
}

}  // namespace

std::optional<std::string> why_unsupported(const Field& subject) {
  const auto audit = subject.find("audit");
  return audit && audit->find("unsupported") ? std::optional(audit->at("unsupported").string())
                                             : std::nullopt;
}

std::string real_target(const Field& subject) {
  const auto opened = subject.find("opened");
  std::string spec = subject.string_or("target_spec", subject.at("target").string());
  if (!opened || basis_source(subject, *opened) == "none") return spec;
  const std::string others = joined_texts(*opened, "also_named");
  std::string name = opened->at("name").string() + (others.empty() ? "" : " and " + others);
  const std::string kind = opened->string_or("kind", "");
  if (kind.empty() || kind == "built_in" || (subject.find("audit") && name.starts_with(spec)))
    return name;
  return fmt::format("{}, a {} that calls itself {}", spec, kind == "plugin" ? "plug-in" : kind,
                     name);
}

std::string basis_words(const Field& subject) {
  const auto opened = subject.find("opened");
  const std::string source = opened ? basis_source(subject, *opened) : "none";
  if (!opened || source == "none") return "not opened";
  if (subject.find("audit")) return "audited";
  return opened->at("basis").string() + (source == "plangate" ? "" : " by its own claim");
}

std::string signing_words(const Field& opened) {
  const Field code = opened.at("code");
  const std::string signing = code.string_or("signing", "");
  return signing == "signed"     ? ", signed by " + code.at("key").string()
         : signing == "unsigned" ? ", unsigned"
                                 : "";
}

bool is_full_run_on_hardware(const Field& subject) {
  return basis_words(subject) == "measured" && subject.at("budget").number() >= 1;
}

std::vector<FactSheet> tested_sheets(const Field& report, std::span<const Standing> all) {
  std::vector<FactSheet> sheets{run_sheet(report)};
  for (std::size_t index = 0; const Field& subject : report.at("subjects").items()) {
    const std::span<const Standing> own = of_subject(all, index++);
    const Tally tally(own);
    if (tally.ran == 0) continue;
    FactSheet& sheet = sheets.emplace_back(FactSheet{own[0].model + " on " + own[0].target});
    const auto audit = subject.find("audit");
    audit ? add_audit_facts(*audit, sheet.facts) : add_model_facts(subject, sheet.facts);
    add_target_facts(subject, sheet.facts);
    add_extent_facts(subject, tally, sheet.facts);
    add_gate_facts(subject, own, sheet.facts);
  }
  if (FactSheet sheet = unsupported_sheet(report); !sheet.facts.empty())
    sheets.push_back(std::move(sheet));
  return sheets;
}

FactSheet waiver_sheet(const Standing& waived) {
  const Field& waiver = waived.waiver.value();
  const Field& result = waived.result.value();
  FactSheet sheet{
      "The waiver for " + waived.job(),
      {{"waived", fmt::format("{} ({}), until {}: {}", waived.job(), waived.status,
                              waiver.at("expires").string(), waiver.at("reason").string())},
       {"result", fmt::format("{} cases; {}", result.size_or("cases", 0), waived.remark)}}};
  for (const Field& failure : result.items_in("failures"))
    sheet.facts.push_back(
        {"failure", failure.at("place").string() + ": " + failure.at("message").string()});
  for (const Field& note : result.items_in("notes")) sheet.facts.push_back({"note", note.string()});
  if (const auto figures = result.find("figures")) add_figures("", figures->json(), sheet.facts);
  return sheet;
}

std::vector<FactSheet> waiver_sheets(std::span<const Standing> all) {
  std::vector<FactSheet> sheets;
  for (const Standing& each : all) {
    if (each.waiver) sheets.push_back(waiver_sheet(each));
  }
  return sheets;
}

std::string to_terminal(const Field& report, const std::string& day) {
  const std::vector<Standing> all = standings(report, day);
  std::vector<FactSheet> sheets = tested_sheets(report, all);
  // An audit of a whole back end has dozens of kernels, whose sheets differ little.
  if (constexpr std::size_t kMostShown = 6; has_audit(report) && sheets.size() > kMostShown)
    std::erase_if(sheets,
                  [](const FactSheet& sheet) { return sheet.facts.front().label == "declared"; });
  for (FactSheet& sheet : waiver_sheets(all)) sheets.push_back(std::move(sheet));
  std::string text;
  for (const FactSheet& sheet : sheets) {
    text += one_line(sheet.title) + "\n";
    for (const Fact& fact : sheet.facts)
      text += fmt::format("  {:<12} {}\n", fact.label, one_line(fact.text));
  }
  return fmt::format("{}\n{}\n", text, verdict_line(report, day));
}

}  // namespace plangate::gates
