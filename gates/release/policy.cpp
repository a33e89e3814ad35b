// SPDX-License-Identifier: Apache-2.0
#include "gates/release/policy.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>

#include "engine/base/yaml_reader.h"
#include "engine/graph/import/open.h"
#include "engine/target/signed/minisign.h"
#include "gates/checks/table.h"
#include "gates/release/audit_subject.h"
#include "gates/runner/services.h"
#include "targets/registry/registry.h"

namespace plangate::gates {
namespace {

// An entry is a name alone, or a mapping that has the name under `key`.
struct Entry {
  Entry(const Setting& item, const char* key) : settings(item.is_map() ? item : Setting()) {
    const Setting named = item.is_map() ? item[key] : item;
    if (!named.has_value()) item.refuse_here(fmt::format("{} is missing", key), "add it");
    value = named.text();
    name = settings["name"].has_value() ? settings["name"].text() : value;
  }

  Setting settings;
  std::string value;
  std::string name;
};

std::string date_in(const Setting& place) {
  std::string text = place.text();
  const bool shaped = text.size() == 10 && text[4] == '-' && text[7] == '-' &&
                      std::ranges::count_if(text, [](char c) { return c >= '0' && c <= '9'; }) == 8;
  using namespace std::chrono;
  if (!shaped || !year_month_day(year(std::stoi(text)), month(std::stoi(text.substr(5))),
                                 day(std::stoi(text.substr(8))))
                      .ok())
    place.reject("a date such as 2027-01-31");
  return text;
}

class Reader {
 public:
  Reader(const Path& path, const GateOptions& machine, bool needs_files)
      : machine_(machine),
        needs_files_(needs_files),
        folder_(path.parent_path()),
        file_(path, Reason::kPolicyInvalid),
        root_(file_.root()) {}

  ReleasePolicy read() {
    for (const char* key : {"version", "models", "targets", "gates", "seed", "thresholds",
                            "baselines", "waivers", "audits"})
      static_cast<void>(root_[key]);
    for (const char* key : {"version", "models", "targets"}) {
      const bool only_audits = !root_["audits"].items().empty() && !root_["models"].is_written() &&
                               !root_["targets"].is_written();
      if (root_[key].items().empty() && (key == std::string_view("version") || !only_audits))
        root_.refuse_here(fmt::format("{} is missing", key),
                          "a policy has version: 1, and lists of models and targets, or of audits");
    }
    if (const Setting version = root_["version"]; version.number(0, 1e9) != 1)
      refuse(
          Reason::kVersionUnsupported,
          fmt::format("{}: version is {}, and this build reads 1", version.where(), version.text()),
          "use a newer plangate");
    const std::vector<Entry> models = entries("models", "model");
    const std::vector<Entry> targets = entries("targets", "target");
    for (std::size_t i = 0; i < targets.size(); ++i) {
      try {
        check_target_name(targets[i].value);
      } catch (const Refusal& refusal) {
        root_["targets"].items()[i].refuse_here(refusal.detail(), refusal.remedy());
      }
    }
    for (const Entry& model : models) {
      const std::vector<std::string> own =
          names_in(model.settings["targets"], collect(targets, &Entry::name), "target");
      for (const Entry& target : targets) {
        Pairing pairing = pair(model, target);
        if (own.empty() || std::ranges::count(own, target.name) != 0)
          policy_.pairings.push_back(std::move(pairing));
      }
    }
    for (const Setting& item : root_["baselines"].items()) read_baseline(item);
    for (Pairing& pairing : policy_.pairings) drop_unread_options(pairing.options);
    std::vector<std::string> model_names = collect(models, &Entry::name);
    std::vector<std::string> target_names = collect(targets, &Entry::name);
    for (const Entry& entry : entries("audits", "kernels")) {
      if (std::ranges::count(target_names, entry.name) != 0)
        root_["audits"].refuse_here(entry.name + " is also a target", "give each its own `name`");
      target_names.push_back(entry.name);
      read_audit(entry, model_names);
    }
    for (const Setting& item : root_["waivers"].items())
      read_waiver(item, model_names, target_names);
    file_.refuse_unknown_keys();
    return std::move(policy_);
  }

 private:
  [[nodiscard]] std::vector<Entry> entries(const char* list, const char* key) const {
    std::vector<Entry> all;
    for (const Setting& item : root_[list].items()) {
      Entry entry(item, key);
      if (std::ranges::count(all, entry.name, &Entry::name) != 0)
        item.refuse_here(entry.name + " is listed twice", "give each its own `name`");
      all.push_back(std::move(entry));
    }
    return all;
  }

  static std::vector<std::string> names_in(const Setting& list, std::span<const std::string> listed,
                                           const char* what) {
    std::vector<std::string> all;
    for (const Setting& item : list.items()) {
      if (std::ranges::count(listed, item.text()) == 0)
        item.refuse_here(fmt::format("the policy has no {} \"{}\"", what, item.text()),
                         "use one of " + join(listed));
      all.push_back(item.text());
    }
    return all;
  }

  static std::string gate_in(const Setting& place) {
    const auto known = collect(all_gates(), &Gate::name);
    return std::string(known.at(place.index_in(known)));
  }

  [[nodiscard]] Path path_in(const Setting& place) const {
    return (folder_ / place.text()).lexically_normal();
  }
  [[nodiscard]] Path file_in(const Setting& place) const {
    Path path = path_in(place);
    if (needs_files_ && !is_present(path))
      place.refuse_here(path.string() + " does not exist",
                        "give its path from the policy's folder");
    return path;
  }
  // A fixture or a hub id stays as it is. Nothing is looked for in the working folder.
  [[nodiscard]] std::string located(const std::string& model) const {
    const bool is_named =
        is_fixture(model) || (!is_present(folder_ / model) && parse_hub_id(model));
    return is_named ? model : (folder_ / model).string();
  }

  [[nodiscard]] Pairing pair(const Entry& model, const Entry& target) const {
    GateOptions options = machine_;
    options.model = located(model.value);
    options.target =
        is_plugin_path(target.value) ? (folder_ / target.value).string() : target.value;
    read_model(model.settings, options);
    read_target(target.settings, options);
    if (root_["seed"].has_value()) options.seed = root_["seed"].integer(0, INT64_MAX);
    for (const Setting& level : {root_, target.settings, model.settings}) {
      if (level["gates"].is_written() && level["gates"].items().empty())
        level["gates"].reject("at least one gate");
      if (level["gates"].has_value()) options.only.clear();
      for (const Setting& gate : level["gates"].items()) options.only.push_back(gate_in(gate));
      read_thresholds(level["thresholds"], options);
    }
    const Setting source = model.settings["source"];
    return {model.name,  target.name, options, model.value, source.has_value() ? source.text() : "",
            target.value};
  }

  void read_model(const Setting& at, GateOptions& options) const {
    if (at["weights"].has_value()) options.weights = at["weights"].choice<WeightChoice>();
    if (at["group"].has_value())
      options.group = std::array<std::size_t, 4>{32, 64, 128, kWholeRow}.at(
          at["group"].index_in(names("32", "64", "128", "row")));
    if (at["kv"].has_value()) options.kv = at["kv"].choice<KvType>();
    if (at["draft"].is_written())
      options.draft =
          at["draft"].has_value() ? at["draft"].choice<DraftSource>() : DraftSource::kNone;
    if (at["plan"].has_value()) options.plan_file = path_in(at["plan"]);
    if (at["source"].has_value()) options.source = located(at["source"].text());
    if (at["text"].has_value()) options.text = path_in(at["text"]);
  }

  void read_target(const Setting& at, GateOptions& options) const {
    TargetOptions& target = options.given_target_options;
    if (at["kernels"].has_value()) target.kernels = path_in(at["kernels"]);
    for (const Setting& key : at["trust"].items()) target.trust.push_back(path_in(key));
    if (const Setting device = at["device"]; device.has_value())
      target.device = Path(device.text()).has_extension() || is_present(path_in(device))
                          ? path_in(device).string()
                          : device.text();
    if (at["lease"].has_value()) target.lease = at["lease"].text();
    if (at["timeout"].has_value()) target.timeout = at["timeout"].number(0.01, 1e6);
    if (at["max_rows"].has_value()) options.max_rows = at["max_rows"].integer(1, kMaxPrefillRows);
    for (const Setting& op : at["on_host"].items()) {
      if (!can_be_kept_on_host(options.on_host.emplace_back(op.choice<OpKind>())))
        op.refuse_here(op.text() + " cannot be kept on the host", "leave it out");
    }
    options.single_steps = at["single_steps"].has_value() && at["single_steps"].boolean();
  }

  static void read_thresholds(const Setting& at, GateOptions& options) {
    if (at["budget"].has_value()) options.settings.budget = at["budget"].number(0.0001, 1000);
    if (at["cost_percent"].has_value())
      options.settings.threshold = at["cost_percent"].number(0, 1000) / 100;
    if (at["tolerance_bits"].has_value())
      options.tolerance_bits = at["tolerance_bits"].integer(4, 24);
    const Setting math = at["math"];
    if (!math.has_value()) return;
    const auto bound = [&](const char* key) {
      if (!math[key].has_value())
        math.refuse_here(fmt::format("math lacks {}", key),
                         "give mean_kld, p99_kld, top1_agreement and perplexity_ratio");
      return math[key].number(0, 1e6);
    };
    options.settings.math_bounds = {bound("mean_kld"), bound("p99_kld"), bound("top1_agreement"),
                                    bound("perplexity_ratio")};
  }

  void read_baseline(const Setting& item) {
    const auto named = [&](const char* key) {
      return item[key].has_value() ? item[key].text() : "";
    };
    const auto found = std::ranges::find_if(policy_.pairings, [&](const Pairing& pairing) {
      return pairing.model == named("model") && pairing.target == named("target");
    });
    if (found == policy_.pairings.end())
      item.refuse_here("a baseline needs a model and a target that the policy pairs",
                       "name both as its lists do");
    if (!item["cost"].has_value() && !item["draft"].has_value())
      item.refuse_here("the baseline names no file", "add `cost` or `draft`");
    Options& settings = found->options.settings;
    if (item["cost"].has_value()) settings.baseline = file_in(item["cost"]);
    if (item["draft"].has_value()) settings.draft_baseline = file_in(item["draft"]);
    if (item["counts_only"].has_value()) settings.counts_only = item["counts_only"].boolean();
  }

  // Adds what a waiver may call its kernels to `labels`.
  void read_audit(const Entry& entry, std::vector<std::string>& labels) {
    audit::Request request = read_audit_request(entry.settings, entry.value, folder_);
    if (root_["seed"].has_value()) request.extent.seed = root_["seed"].integer(0, INT64_MAX);
    for (const audit::Spec& spec : audit::specs_of(request, false)) labels.push_back(spec.label());
    const Setting model = entry.settings["model"];
    if (!needs_files_) return;
    if (model.has_value())
      request.extent.model = shapes_of(
          {.model = located(model.text()), .cache_dir = machine_.cache_dir}, all_services());
    for (Pairing& pairing : audit_pairings(request, false, machine_)) {
      pairing.target = entry.name;
      pairing.target_spec = entry.value;
      labels.push_back(pairing.model);
      policy_.pairings.push_back(std::move(pairing));
    }
  }

  void read_waiver(const Setting& item, std::span<const std::string> models,
                   std::span<const std::string> targets) {
    for (const char* key : {"gate", "reason", "expires"}) {
      if (!item[key].has_value() ||
          item[key].text().find_first_not_of(" \t\n") == std::string::npos)
        item.refuse_here(fmt::format("the waiver has no {}", key),
                         "each needs gate, reason and expires");
    }
    const std::vector<std::string_view> gates = gates_and_audit_parts();
    Json waiver = Json::object({{"gate", gates.at(item["gate"].index_in(gates))},
                                {"reason", item["reason"].text()},
                                {"expires", date_in(item["expires"])}});
    for (const auto& [key, known] : {std::pair{"model", models}, {"target", targets}}) {
      if (!item[key].is_written()) continue;
      if (names_in(item[key], known, key).size() != 1)
        item[key].reject("one name; leave the key out to cover all");
      waiver[key] = item[key].items().front().text();
    }
    policy_.waivers.push_back(std::move(waiver));
  }

  // A threshold may be set for all, and apply only where its gate runs.
  static void drop_unread_options(GateOptions& options) {
    const auto runs = [&](const char* gate) { return std::ranges::count(options.only, gate) != 0; };
    if (!runs("math") || graph::is_graph(options.model)) options.settings.math_bounds.reset();
    if (!options.only.empty() && !runs("math") && !runs("kv")) options.text.reset();
  }

  const GateOptions& machine_;
  bool needs_files_;
  Path folder_;
  YamlFile file_;
  Setting root_;
  ReleasePolicy policy_;
};

ReleasePolicy read_with(const Path& file, const GateOptions& machine, bool needs_files) {
  // Mapping refuses a pipe, which would be empty by the time that its text was hashed.
  const MappedFile mapped(file);
  ReleasePolicy policy = Reader(file, machine, needs_files).read();
  policy.text = text_of(mapped.bytes());
  policy.file = file;
  return policy;
}

}  // namespace

ReleasePolicy read_policy(const Path& file, const GateOptions& machine) {
  return read_with(file, machine, true);
}

ReleasePolicy read_policy_for_waivers(const Path& file) { return read_with(file, {}, false); }

std::vector<std::string_view> gates_and_audit_parts() {
  std::vector<std::string_view> all = collect(all_gates(), &Gate::name);
  std::ranges::copy(enum_names(audit::Part{}), std::back_inserter(all));
  return all;
}

std::string rules_hash(const std::string& policy_text) {
  const JsonOrigin origin{"the policy", Reason::kPolicyInvalid, "mend it"};
  const Json all = parse_yaml(policy_text, origin);
  Json rules = Json::object();
  for (const auto& [key, value] : Field(all, origin).members()) {
    if (key != "waivers") rules[key] = value.json();
  }
  return minisign::sha256_hex(bytes_of(rules.dump_compact()));
}

Json policy_record(const ReleasePolicy& policy, bool copied) {
  return Json::object({{"sha256", minisign::sha256_hex(bytes_of(policy.text))},
                       {"rules_sha256", rules_hash(policy.text)},
                       {"copied", copied},
                       {"waivers", policy.waivers}});
}

}  // namespace plangate::gates
