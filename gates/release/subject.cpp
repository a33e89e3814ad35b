// SPDX-License-Identifier: Apache-2.0
#include "gates/release/subject.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <span>
#include <string_view>
#include <utility>

#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/base/text_file.h"
#include "engine/graph/inference.h"
#include "engine/graph/pack.h"
#include "engine/graph/plan_json.h"
#include "engine/runtime/routes.h"
#include "engine/target/signed/minisign.h"
#include "engine/target/worker/client.h"
#include "gates/checks/cost/baseline.h"
#include "gates/checks/graph/graph_gates.h"
#include "gates/release/model_identity.h"
#include "gates/runner/runner.h"
#include "targets/cpu/cpu_target.h"
#include "targets/registry/registry.h"

namespace plangate {
namespace {

using GraphGate = void (*)(const gates::GraphContext&, gates::Result&);

// Null for those that take no model of their own.
const std::map<std::string, GraphGate>& graph_gates() {
  static const std::map<std::string, GraphGate> all{{"plan", gates::graph_plan_gate},
                                                    {"codec", gates::graph_codec_gate},
                                                    {"refusals", nullptr},
                                                    {"kernels", nullptr},
                                                    {"forward", gates::graph_forward_gate},
                                                    {"invariance", gates::graph_invariance_gate},
                                                    {"launches", gates::graph_launches_gate},
                                                    {"edges", gates::edges_gate},
                                                    {"math", gates::graph_math_gate}};
  return all;
}

void check_options_have_their_gates(const GateOptions& options,
                                    std::span<const std::string> selected) {
  const gates::Options& given = options.settings;
  const auto runs = [&](std::string_view name) { return std::ranges::count(selected, name) != 0; };
  if (given.math_bounds && !runs("math"))
    refuse(Reason::kUsage, "--math-bounds is for the math gate", "add --only math");
  if (options.text && !runs("math") && !runs("kv"))
    refuse(Reason::kUsage, "--text is for the math and kv gates", "add --only math, or --only kv");
  if (!given.draft_baseline.empty() && !runs("draft"))
    refuse(Reason::kUsage, "--draft-baseline is for the draft gate", "add --only draft");
  if (given.rounds != 0 && !runs("cost"))
    refuse(Reason::kUsage, "--rounds is for the cost gate", "add --only cost");
  if (given.counts_only && given.baseline.empty())
    refuse(Reason::kUsage, "--counts-only needs a baseline", "give --baseline FILE");
}

std::string hash_of(const Json& json) { return minisign::sha256_hex(bytes_of(json.dump())); }

Json file_hashes(const Pack& pack) {
  Json json = Json::object({{"container", Json()}, {"plan", hash_of(to_json(pack.plan))}});
  for (const auto& [key, file] : {std::pair{"config", kConfigFile},
                                  {"plan_file", kPlanFile},
                                  {"tokenizer", kTokenizerFile}}) {
    if (is_present(pack.folder / file)) json[key] = sha256_of(pack.folder / file);
  }
  return json;
}

// Of the bytes that are mapped, whatever has since come to have their name.
Json with_container(Json hashes, const Pack& pack) {
  hashes["container"] = minisign::sha256_hex(pack.container->file().bytes());
  return hashes;
}

Json hashes_of(const graph::Model& model, const Path& path, ThreadPool& pool) {
  const TempFolder folder;
  const bool packed = graph::is_graph_pack(path);
  if (!packed) write_graph_pack(model, {}, folder.path(), pool);
  const Path& pack = packed ? path : folder.path();
  Json json = Json::object({{"container", sha256_of(pack / kContainerFile)},
                            {"plan_file", sha256_of(pack / kPlanFile)},
                            {"plan", hash_of(to_json(model))}});
  for (const auto& [key, file] : graph::extra_graphs(model.inference))
    json[key] = sha256_of(pack / file);
  return json;
}

// Whether the target runs code that plangate neither has nor hashes: a worker's, or a driver's.
bool runs_unseen_code(const std::string& spec) {
  return spec.starts_with("exec:") || spec.starts_with("xdna:");
}

}  // namespace

std::string sha256_of(const Path& file) { return minisign::sha256_hex(MappedFile(file).bytes()); }

GateSubject::GateSubject(const GateOptions& options, const Services& services)
    : options_(options),
      services_(services),
      settings_(options.settings),
      target_name_(options.target),
      pool_(options.threads) {
  // A wrong name is refused before any download or packing.
  for (const gates::Gate& gate : gates::select_gates(options.only)) gates.emplace_back(gate.name);

  const gates::Options& given = options.settings;
  if ((!given.baseline.empty() || !given.save_baseline.empty()) &&
      std::ranges::count(gates, "cost") == 0)
    gates.emplace_back("cost");
  graph_ = options.open_graph();
  if (graph_) {
    if (options.tolerance || options.tolerance_bits != 0 || options.text || given.math_bounds)
      refuse(Reason::kUsage, "a graph's gates take no tolerance, text or bounds",
             "leave them out; bound its quality with an experiment's metrics");
    if (options.only.empty()) gates.emplace_back("edges");
    for (const auto& entry : graph_gates()) applicable.push_back(entry.first);
    if (graph::is_graph_pack(options.model))
      file_hashes_ = hashes_of(*graph_, options.model, pool_);
  } else {
    open_language_model();
  }
  check_options_have_their_gates(options, gates);

  settings_.seed = options.seed;
  settings_.cases_dir =
      options.report ? *options.report / "cases" : user_cache_home() / "plangate" / "cases";
  settings_.baselines_dir = options.pack_cache() / "baselines";
  if (options.text) settings_.text = read_text(*options.text);
  if (options.tolerance || options.tolerance_bits != 0)
    settings_.tolerance_bits = options.tolerance_bits != 0 ? options.tolerance_bits : 24;
}

// A plan asks for the gates of its features.
void GateSubject::open_language_model() {
  const Policy& policy = model_.emplace(open_model(options_, services_, pool_)).pack.plan.policy;
  file_hashes_ = file_hashes(model_->pack);
  if (options_.source)
    model_->source = source_of(*options_.source, options_.source_options, services_);
  for (const gates::Gate& gate : gates::all_gates()) {
    const bool planned = gate.name == "draft" ? policy.drafter.head != DraftSource::kNone
                                              : gate.name == "kv" && policy.kv == KvType::kInt8;
    if (planned && options_.only.empty())
      gates.insert(std::ranges::find(gates, "cost"), std::string(gate.name));
    if (planned || gate.by_default || gate.name == "math" || gate.name == "cost")
      applicable.emplace_back(gate.name);
  }
}

void GateSubject::open_target() {
  open_ = target_named(options_.target, options_.target_options(), Hosting::kIsolated);
  if (is_plugin_path(options_.target)) plugin_hash_ = sha256_of(options_.target);
  for (const Isa isa : cpu::isa_named_by(options_.target) ? available_isas() : std::vector<Isa>()) {
    if (isa != cpu::isa_named_by(options_.target))
      variants_.emplace_back(
          [isa](const TargetSetup& setup) { return cpu::open_target(isa, setup.pool); });
  }
  try {
    const Pack* pack = model_ ? &model_->pack : nullptr;
    const auto target =
        open_({pool_, pack != nullptr ? &pack->plan : nullptr,
               (pack != nullptr ? pack->folder : Path(options_.model)) / "kernels"});
    target_name_ = target->name();
    basis_ = target->basis();
    code_ = target->code();
    if (!code_.manifest_sha256.empty()) plugin_hash_.clear();
    if (graph_) {
      for (const graph::Component& component : graph_->components)
        const graph::Executor fits(component, *target, pool_, graph_->max_rows);
    }
    if (pack == nullptr) return;
    if (!settings_.baseline.empty())
      cost_identity_ = gates::cost_identity(*pack, *target, pool_.size());
    check_target_fits(pack->plan, *target, 1);
  } catch (const Refusal& refusal) {
    if (!is_target_fault(refusal.reason())) throw;
  }
}

void GateSubject::check_baseline() const {
  if (cost_identity_.is_null()) return;
  const gates::CostBaseline baseline = gates::load_baseline(settings_.baseline);
  if (!settings_.counts_only) check_comparable(baseline, cost_identity_, settings_.baseline);
}

gates::Result GateSubject::run(const std::string& gate) {
  const bool on_graph =
      graph_ && (!graph_gates().contains(gate) || graph_gates().at(gate) != nullptr);
  gates::Result result = on_graph ? run_on_graph(gate) : run_on_model(gate);
  if (!plugin_hash_.empty() && sha256_of(options_.target) != plugin_hash_)
    refuse(Reason::kReportsMismatch, options_.target + " changed while it was being gated",
           "let its build finish, and run the gates again");
  return result;
}

gates::Result GateSubject::run_on_model(const std::string& gate) {
  if (!model_) {
    ModelOptions stand_in{.model = "fixture:tiny-dense",
                          .max_rows = graph_.value().max_rows,
                          .cache_dir = options_.cache_dir};
    const QuietNotices quiet;
    model_ = open_model(stand_in, services_, pool_);
  }
  gates::Result result =
      gates::run_gate(gates::select_gates({gate}).front(),
                      {{model_->pack, open_, variants_, model_->source}, settings_, pool_});
  if (graph_ && gate == "kernels")
    result.notes.emplace_back(
        "the plan's own shapes are a fixture's; the forward gate has the graph's");
  return result;
}

gates::Result GateSubject::run_on_graph(const std::string& gate) {
  return gates::run_timed(gate, [&](gates::Result& result) {
    if (!graph_gates().contains(gate)) {
      result.summary = "it is only for language models";
      return;
    }
    graph_gates().at(gate)(
        {graph_.value(), options_.model, options_.source, open_, variants_, settings_, pool_},
        result);
  });
}

Json GateSubject::target_json() const {
  const std::string& hash = code_.manifest_sha256.empty() ? plugin_hash_ : code_.manifest_sha256;
  const std::string& spec = options_.target;
  const bool is_ours = !is_plugin_path(spec) && !runs_unseen_code(spec);
  Json json = Json::object({{"name", target_name_},
                            {"kind", is_plugin_path(spec)        ? "plugin"
                                     : spec.starts_with("exec:") ? "worker"
                                     : is_ours                   ? "built_in"
                                                                 : "driver"},
                            {"basis", basis_.value_or(Basis::kMeasured)},
                            {"basis_source", !basis_   ? "none"
                                             : is_ours ? "plangate"
                                                       : "target"},
                            {"code", code_.to_json()},
                            {"kernel_set", hash.empty() ? Json() : Json(hash)}});
  const Path folder = code_.folder;
  if (std::error_code absent;
      std::filesystem::equivalent(folder.parent_path(), Path(options_.model) / "kernels", absent))
    json["in_pack"] = ("kernels" / folder.filename()).string();
  return json;
}

Json GateSubject::model_identity() const {
  Json json = graph_ ? gates::identity_of(*graph_, options_.model)
                     : gates::identity_of(model_.value(), options_.model, options_.source);
  if (options_.source) json["source"] = *options_.source;
  return json;
}

bool GateSubject::can_resume(const std::string& gate) const {
  return !runs_unseen_code(options_.target) && (gate != "cost" || settings_.save_baseline.empty());
}

bool GateSubject::is_quick_to_hash() const {
  constexpr std::size_t kMostBytes = 1'000'000'000;
  return graph_ || model_.value().pack.container->file().bytes().size() <= kMostBytes;
}

std::string GateSubject::source_stamp() const {
  if (graph_)
    return options_.source ? hash_of(model_hashes({.model = *options_.source}, services_)) : "";
  const std::optional<SourceRef>& source = model_.value().source;
  return source ? source->identity + source->stamp : "";
}

Json GateSubject::hashes() const {
  ThreadPool pool(options_.threads);
  Json json = !graph_                  ? with_container(file_hashes_, model_.value().pack)
              : file_hashes_.is_null() ? hashes_of(*graph_, options_.model, pool)
                                       : file_hashes_;
  const std::initializer_list<std::pair<const char*, Path>> inputs{
      {"baseline", options_.settings.baseline},
      {"draft_baseline", options_.settings.draft_baseline},
      {"text", options_.text.value_or("")}};
  for (const auto& [name, file] : inputs) {
    if (!file.empty())
      json[name] = minisign::sha256_hex(bytes_of(
          name == std::string_view("text") ? settings_.text.value_or("") : read_file(file)));
  }
  return json;
}

Json model_hashes(const ModelOptions& options, const Services& services) {
  ThreadPool pool(options.threads);
  const std::optional<graph::Model> model = options.open_graph();
  if (model) return hashes_of(*model, options.model, pool);
  const Pack pack = open_model(options, services, pool).pack;
  return with_container(file_hashes(pack), pack);
}

}  // namespace plangate
