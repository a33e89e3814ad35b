// SPDX-License-Identifier: Apache-2.0
#include "gates/release/subject.h"

#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <span>
#include <string_view>
#include <utility>

#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/base/text_file.h"
#include "engine/graph/export/vendors.h"
#include "engine/graph/inference.h"
#include "engine/graph/pack.h"
#include "engine/graph/plan_json.h"
#include "engine/target/fit.h"
#include "engine/target/signed/minisign.h"
#include "engine/target/worker/client.h"
#include "engine/text/sampling_defaults.h"
#include "gates/checks/cost/baseline.h"
#include "gates/checks/graph/graph_gates.h"
#include "gates/checks/table.h"
#include "gates/release/model_identity.h"
#include "targets/registry/registry.h"

namespace plangate {
namespace {

void check_options_have_their_gates(const GateOptions& options,
                                    std::span<const std::string> selected) {
  const gates::Options& given = options.settings;
  const auto require_reader = [&](std::string_view flag) {
    std::vector<std::string_view> readers;
    for (const gates::Gate& gate : gates::all_gates()) {
      if (std::ranges::count(gate.reads_flags, flag) == 0) continue;
      if (std::ranges::count(selected, gate.name) != 0) return;
      readers.insert(readers.begin(), gate.name);
    }
    refuse(Reason::kUsage,
           fmt::format("{} is for the {} gate{}", flag, join(readers, " and "),
                       readers.size() == 1 ? "" : "s"),
           "add --only " + join(readers, ", or --only "));
  };
  if (given.math_bounds) require_reader("--math-bounds");
  if (options.text) require_reader("--text");
  if (!given.draft_baseline.empty()) require_reader("--draft-baseline");
  if (given.rounds != 0) require_reader("--rounds");
  if (given.counts_only && given.baseline.empty())
    refuse(Reason::kUsage, "--counts-only needs a baseline", "give --baseline FILE");
}

void check_deployment(const GateOptions& options, const std::optional<graph::Model>& model) {
  const gates::Options& given = options.settings;
  if (given.runtime.empty() &&
      (!given.exported.empty() || std::ranges::count(options.only, "deploy") != 0))
    refuse(Reason::kUsage, "the deploy gate needs a runtime",
           "give --runtime, with one of " + join(enum_names(graph::Runtime{})));
  if (given.runtime.empty()) return;
  if (!model || (!given.exported.empty() && model->components.size() != 1))
    refuse(Reason::kUsage, "--runtime is for a graph, and --export for one of a single component",
           "leave it out");
  if (!given.exported.empty()) MappedFile(given.exported).refuse_stand_ins();
  for (const graph::Runtime runtime : all_of_enum<graph::Runtime>()) {
    if (name_of(runtime) != given.runtime) continue;
    for (const graph::Component& component : model->components)
      require_operators(component, runtime);
  }
  graph::run_vendor_tool({"find", given.runtime});
}

std::string hash_of(const Json& json) { return minisign::sha256_hex(bytes_of(json.dump())); }

Json file_hashes(const Pack& pack) {
  Json json = Json::object({{"container", Json()}, {"plan", hash_of(to_json(pack.plan))}});
  for (const auto& [key, file] : {std::pair{"config", kConfigFile},
                                  {"plan_file", kPlanFile},
                                  {"tokenizer", kTokenizerFile},
                                  {"sampling", kSamplingFile},
                                  {"chat", kChatFile}}) {
    if (is_present(pack.folder / file)) json[key] = sha256_of(pack.folder / file);
  }
  return json;
}

// The container's header as it would be with that recipe; empty if that is its own.
std::string header_naming(const Container& container, const std::string& recipe) {
  if (recipe == container.recipe()) return "";
  const Bytes bytes = container.file().bytes();
  const std::size_t length = load<std::uint64_t>(bytes.data());
  Json entries = Json::parse(text_of(bytes.subspan(8, length)), "a container's header");
  entries["__metadata__"]["recipe"] = recipe;
  return safetensors_header(entries, 8 + length);
}

// Of the bytes that are mapped, whatever has since come to have their name. Where recipes share a
// cached pack, it is the hash of the file that the one asked for writes, whichever came first.
Json with_container(Json hashes, const Pack& pack, const ModelOptions& options) {
  const Container& container = *pack.container;
  const std::string header = header_naming(container, recipe_of(pack, options));
  hashes["container"] =
      minisign::sha256_hex(bytes_of(header), container.file().bytes().subspan(header.size()));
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

}  // namespace

std::string sha256_of(const Path& file) { return minisign::sha256_hex(MappedFile(file).bytes()); }

GateSubject::GateSubject(const GateOptions& options, const Services& services)
    : options_(options),
      services_(services),
      settings_(options.settings),
      target_name_(options.target),
      pool_(options.threads) {
  // A wrong name is refused before any download or packing.
  static_cast<void>(gates::select_gates(options.only));
  graph_ = options.open_graph();
  if (graph_) {
    if (options.tolerance || options.tolerance_bits != 0 || options.text || settings_.math_bounds)
      refuse(Reason::kUsage, "a graph's gates take no tolerance, text or bounds",
             "leave them out; bound its quality with an experiment's metrics");
    if (graph::is_graph_pack(options.model))
      file_hashes_ = hashes_of(*graph_, options.model, pool_);
  } else {
    file_hashes_ = file_hashes(model_.emplace(open_model(options, services, pool_)).pack);
    if (options.source)
      model_->source = source_of(*options.source, options.source_options, services);
  }
  choose_gates();
  check_options_have_their_gates(options, gates);
  check_deployment(options, graph_);
  // A vendor's compiler needs longer than a worker is given by default.
  if (const double given = options.given_target_options.timeout; given != TargetOptions().timeout)
    settings_.runtime_timeout = given;

  settings_.seed = options.seed;
  settings_.cases_dir = options.cases_folder();
  settings_.baselines_dir = options.pack_cache() / "baselines";
  if (options.text) settings_.text = read_text(*options.text);
  if (options.tolerance || options.tolerance_bits != 0)
    settings_.tolerance_bits = options.tolerance_bits != 0 ? options.tolerance_bits : 24;
}

void GateSubject::choose_gates() {
  for (const gates::Gate& gate : gates::all_gates()) {
    const bool planned =
        model_ && gate.planned != nullptr && gate.planned(model_->pack.plan.policy);
    const bool unasked = gate.by_default || planned || (graph_ && gate.for_every_graph);
    if ((options_.only.empty() ? unasked : std::ranges::count(options_.only, gate.name) != 0) ||
        (gate.implied != nullptr && gate.implied(settings_)))
      gates.emplace_back(gate.name);
    if (gate.name == "deploy" && settings_.runtime.empty()) continue;
    if (graph_ ? gate.run_on_graph != nullptr || gate.on_fixture
               : gate.run != nullptr && (planned || gate.planned == nullptr))
      applicable.emplace_back(gate.name);
  }
  // A graph's report lists them by name.
  if (graph_) std::ranges::sort(applicable);
}

void GateSubject::open_target() {
  open_ = target_named(options_.target, options_.target_options(), Hosting::kIsolated);
  if (is_plugin_path(options_.target)) plugin_hash_ = sha256_of(options_.target);
  variants_ = variants_of(options_.target);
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
    check_target_fits(pack->plan, *target);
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
  const gates::Gate row = gates::select_gates({gate}).front();
  gates::Result result = graph_ && !row.on_fixture
                             ? gates::run_graph_gate(row, {*graph_, options_.model, options_.source,
                                                           open_, variants_, settings_, pool_})
                             : run_on_model(row);
  if (!plugin_hash_.empty() && sha256_of(options_.target) != plugin_hash_)
    refuse(Reason::kReportsMismatch, options_.target + " changed while it was being gated",
           "let its build finish, and run the gates again");
  return result;
}

gates::Result GateSubject::run_on_model(const gates::Gate& gate) {
  if (!model_) {
    ModelOptions stand_in{.model = "fixture:tiny-dense",
                          .max_rows = graph_.value().max_rows,
                          .cache_dir = options_.cache_dir};
    const QuietNotices quiet;
    model_ = open_model(stand_in, services_, pool_);
  }
  gates::Result result =
      gates::run_gate(gate, {{model_->pack, open_, variants_, model_->source}, settings_, pool_});
  if (graph_ && gate.tests == gates::Tested::kTarget)
    result.notes.emplace_back(
        "the plan's own shapes are a fixture's; the forward gate has the graph's");
  return result;
}

Json GateSubject::target_json() const {
  const std::string& hash = code_.manifest_sha256.empty() ? plugin_hash_ : code_.manifest_sha256;
  const TargetKind kind = kind_of_target(options_.target);
  const bool is_ours = kind == TargetKind::kBuiltIn;
  Json json = Json::object({{"name", target_name_},
                            {"kind", kind},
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

std::pair<const char*, Json> GateSubject::identity() const {
  Json json = graph_ ? gates::identity_of(*graph_, options_.model)
                     : gates::identity_of(model_.value(), options_.model, options_.source);
  if (options_.source) json["source"] = *options_.source;
  return {"model_identity", json};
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
  Json json = !graph_                  ? with_container(file_hashes_, model_.value().pack, options_)
              : file_hashes_.is_null() ? hashes_of(*graph_, options_.model, pool)
                                       : file_hashes_;
  const std::initializer_list<std::pair<const char*, Path>> inputs{
      {"baseline", options_.settings.baseline},
      {"draft_baseline", options_.settings.draft_baseline},
      {"export", options_.settings.exported},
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
  return with_container(file_hashes(pack), pack, options);
}

}  // namespace plangate
