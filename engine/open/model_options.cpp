// SPDX-License-Identifier: Apache-2.0
#include "engine/open/model_options.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/graph/import/open.h"
#include "engine/import/open.h"

namespace plangate {
namespace {

constexpr std::string_view kFixturePrefix = "fixture:";

// A pack runs as it is, unless other weights are asked for or its tiles are for interchange.
bool runs_as_it_is(const Path& root, const ModelOptions& options) {
  if (!is_pack(root) || !options.source_options.mtp.empty()) return false;
  const Container container(root / kContainerFile);
  const auto interchange = [](const StoredTensor& tensor) {
    return is_quantised(tensor.info.format.kind) && !tensor.info.layout().has_exponents();
  };
  if (std::ranges::any_of(container.tensors(), interchange)) return false;
  const Recipe recipe = options.recipe();
  return recipe.weights == WeightChoice::kAuto || container.recipe() == recipe.name() ||
         (!recipe.group && container.recipe().starts_with(recipe.name() + "/"));
}

}  // namespace

void declare_source_options(const Command& command, SourceOptions& options) {
  command.choice<CodeOrder>("--q4-order", "How codes run in a Q4NX file's 5,120-byte chunks",
                            options.q4_order);
  command.choice<Q4Codes>("--q4-codes",
                          "What those chunks' codes are, if their offsets are all zero",
                          options.q4_codes);
  command.choice<CodeOrder>("--q8-order", "How codes run in a Q4NX file's 8,704-byte chunks",
                            options.q8_order);
  command.text("--pb16i", "DIR", "Take a GGUF file's matrices from these pb16i side files",
               options.pb16i);
  command.text("--mtp", "FILE", "Take the MTP draft head from this safetensors or GGUF file",
               options.mtp);
}

void declare_target_options(const Command& command, TargetOptions& options) {
  command.text("--kernels", "DIR",
               "A signed kernel set (default: the pack's for this target, or else the build's)",
               options.kernels);
  command.repeated("--trust", "NAME.pub",
                   "Trust this key, in place of the build's own; may be repeated",
                   [&options](const std::string& given) { options.trust.emplace_back(given); });
  command.text("--device", "NAME|FILE", "The device profile behind modelled figures",
               options.device);
  command.real("--timeout",
               "Seconds that a worker or device may stay silent; a worker gets more for large "
               "launches (default 20)",
               options.timeout, 0.01, 1e6);
  command.text("--lease", "NAME", "Wait until no other process holds this lease", options.lease);
  command.real("--lease-timeout", "Seconds to wait for it (default 600)", options.lease_timeout, 0,
               1e9);
}

void ModelOptions::declare(const Command& command, bool lists) {
  command.text(
      "MODEL", "",
      "A pack, a Hugging Face or Q4NX folder, a hub id, a GGUF file, fixture:NAME, or a graph",
      model);
  command.choice<WeightChoice>(
      "--weights", "How matrices are stored (auto: lossless if a quantised kind allows, else i8)",
      weights);
  command.option("--group", "32|64|128|row",
                 "Inputs per scale, for i4 (default 32) and i8 (default 128)",
                 [this](const std::string& given) {
                   if (given != "32" && given != "64" && given != "128" && given != "row")
                     refuse(Reason::kUsage, fmt::format("--group cannot be \"{}\"", given),
                            "use 32, 64, 128 or row");
                   group = given == "row" ? kWholeRow : std::stoul(given);
                 });
  command.choice<KvType>("--kv", "The KV cache's type (default: the plan's, f16)", kv);
  command.text("--plan", "FILE", "Use this plan in place of the pack's", plan_file);
  command.size("--max-rows", "The most rows in one launch (default: the plan's, 128)", max_rows, 1,
               kMaxPrefillRows);
  command.size("--kernel-rows", "Accept kernels that pad a launch to this many rows", kernel_rows,
               1, kMaxPrefillRows);
  command.choice<Expansion>("--expand", "Where XDNA turns t2 into int4 (default: the plan's, core)",
                            expansion);
  command.option("--on-host", "OP,OP", "Run these of attn_step, gdn_step and lm_head on the host",
                 [this](const std::string& given) {
                   for (const std::string& name : split_list(given)) {
                     const auto op = parse_enum<OpKind>(name);
                     if (!op || !is_optional(*op))
                       refuse(Reason::kUsage, fmt::format("--on-host cannot be \"{}\"", name),
                              "use attn_step, gdn_step or lm_head");
                     on_host.push_back(*op);
                   }
                 });
  if (!lists) {
    command.text("--target,--npu-target", "TARGET", fmt::format("oracle, {}", kTargetNames),
                 target);
    command.size("-t,--threads", "Threads (default: every usable core)", threads, 1,
                 ThreadPool::kMaxThreads);
  }
  declare_target_options(command, given_target_options);
  command.size("--seed", "Seeds sampling and the gates' inputs (default 0)", seed);
  command.text("--cache-dir", "DIR",
               "Where sources are packed (default: plangate/packs in XDG_CACHE_HOME)", cache_dir);
  declare_source_options(command, source_options);
  command.flag("--json", "Print one JSON document", json);
}

void ModelOptions::declare_drafting(const Command& command) {
  command.choice<DraftSource>(
      "--draft", "The drafter, which never changes the output (default: the plan's, none)", draft);
  command.size("--verify-rows", "Rows that verify drafts, with the token in hand (default 4)",
               verify_rows, 1, kMaxDecodeRows);
  command.size("--draft-k", "The most drafts in a chain (default: as many as those rows hold)",
               draft_k, 1, kMaxDecodeRows - 1);
  command.option(
      "--draft-tau", "X", "A chain ends before a draft of less confidence (default 0.6)",
      [this](const std::string& given) { draft_tau = parse_real("--draft-tau", given, 0, 1); });
  command.choice<DraftTree>("--draft-tree", "leaf fills spare rows with runners-up (default none)",
                            draft_tree);
}

Recipe ModelOptions::recipe() const {
  if (group && weights != WeightChoice::kI4 && weights != WeightChoice::kI8)
    refuse(Reason::kUsage, "--group applies only to i4 and i8", "add --weights i4 or --weights i8");
  return {weights.value_or(WeightChoice::kAuto), group};
}

TargetOptions ModelOptions::target_options() const {
  TargetOptions options = given_target_options;
  options.pack = model;
  return options;
}

std::optional<graph::Model> ModelOptions::open_graph() const {
  if (!graph::is_graph(model)) return std::nullopt;
  if (weights.value_or(WeightChoice::kAuto) != WeightChoice::kAuto || group || kv || draft ||
      draft_k != 0 || draft_tau || verify_rows != 0 || draft_tree || plan_file || derive ||
      kernel_rows != 0 || expansion || !on_host.empty() || !source_options.arguments().empty()) {
    refuse(Reason::kUsage,
           fmt::format("{} is a graph, and an option for language models was given", model),
           "leave it out; `plangate experiment` quantises a graph");
  }
  graph::Model opened = graph::open_graph(model);
  if (max_rows != 0) opened.max_rows = max_rows;
  return opened;
}

void ModelOptions::adjust(Plan& plan) const {
  if (kernel_rows != 0) plan.policy.wider_kernels = {kernel_rows, kernel_rows};
  plan.head.expansion = expansion.value_or(plan.head.expansion);
  for (LayerPlan& layer : plan.layers) {
    for (Fusion& launch : layer.launches) {
      if (launch.op == OpKind::kGemv) launch.expansion = expansion.value_or(launch.expansion);
    }
  }
  plan.policy.kv = kv.value_or(plan.policy.kv);
  if (max_rows != 0) {
    plan.policy.prefill_rows = max_rows;
    plan.policy.decode_rows = std::min(plan.policy.decode_rows, max_rows);
  }
  for (Step& step : plan.ops) {
    if (std::ranges::count(on_host, step.op) != 0) step.executor = Executor::kHost;
  }
  Drafting& drafter = plan.policy.drafter;
  drafter = {draft.value_or(drafter.head), draft_k != 0 ? draft_k : drafter.k,
             draft_tau.value_or(drafter.tau), verify_rows != 0 ? verify_rows : drafter.verify_rows,
             draft_tree.value_or(drafter.tree)};
  check_drafter(plan);
}

bool is_fixture(std::string_view model) { return model.starts_with(kFixturePrefix); }

Path locate(const std::string& model, Need need) {
  const auto id = parse_hub_id(model);
  return id ? fetch_from_hub(*id, HubSettings::from_environment(), need) : Path(model);
}

SourceRef source_of(const std::string& model, const SourceOptions& options,
                    const Services& services, std::uint64_t fixture_seed) {
  if (graph::is_graph(model))
    refuse(Reason::kUsage, fmt::format("{} is a graph, and this needs a language model", model),
           "run it with `plangate infer`");
  if (!is_fixture(model)) return source_at(locate(model, Need::kModel), model, options);
  if (!options.mtp.empty())
    refuse(Reason::kUsage, "a fixture takes no --mtp", "pack it first, or use fixture:tiny-mtp");
  const std::size_t at = model.find('@');
  if (at != std::string::npos)
    fixture_seed = parse_size("a fixture's seed", model.substr(at + 1), 0, ~std::size_t{0});
  return services.fixture(model.substr(0, at).substr(kFixturePrefix.size()), fixture_seed);
}

OpenedModel open_model(const ModelOptions& options, const Services& services, ThreadPool& pool) {
  const Recipe recipe = options.recipe();
  const SourceRef source = source_of(options.model, options.source_options, services);
  const bool direct = !is_fixture(options.model) && runs_as_it_is(source.identity, options);
  const Path folder =
      direct ? Path(source.identity) : cached_pack(source, recipe, options.pack_cache(), pool);
  OpenedModel opened{
      options.derive ? load_pack_deriving_plan(folder) : load_pack(folder, options.plan_file),
      direct ? std::nullopt : std::optional(source)};
  options.adjust(opened.pack.plan);
  return opened;
}

Runner::Runner(const ModelOptions& options, const Services& services, const Pack& pack,
               ThreadPool& pool, std::size_t context) {
  check_context(context, pack.plan.model.context);
  if (options.target != "oracle")
    target_ = services.target(
        options.target, options.target_options())({pool, &pack.plan, pack.folder / "kernels"});
  verify_weights(pack, pool);
  forward_ = target_ ? std::make_unique<Engine>(pack, *target_, pool, context)
                     : services.oracle(pack, pool);
}

}  // namespace plangate
