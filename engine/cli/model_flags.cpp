// SPDX-License-Identifier: Apache-2.0
#include "engine/cli/model_flags.h"

#include <fmt/core.h>

#include <string>

#include "engine/base/progress.h"
#include "engine/text/generate.h"

namespace plangate {
namespace {

std::string optional_ops() {
  std::vector<std::string_view> all;
  for (const OpRow& row : kOps) {
    if (can_be_kept_on_host(row.op)) all.push_back(row.name);
  }
  return join(all);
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
  command.size(
      "--max-context",
      "The plan's context, which chooses LongRoPE's factors (default: the model's original one)",
      options.max_context, 1, kMaxContext);
  command.repeated("--accept-key", "KEY",
                   "Open the model in spite of this unknown key of its settings; may be repeated",
                   [&options](const std::string& given) { options.accepted_keys.insert(given); });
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

void declare_cache_option(const Command& command, ModelOptions& options) {
  command.text("--cache-dir", "DIR",
               "Where sources are packed (default: plangate/packs in XDG_CACHE_HOME)",
               options.cache_dir);
}

void declare_model_options(const Command& command, ModelOptions& options, const Services& services,
                           bool lists) {
  if (!lists) {
    command.text(
        "MODEL", "",
        "A pack, a Hugging Face or Q4NX folder, a hub id, a GGUF file, fixture:NAME, or a graph",
        options.model);
    command.choice<WeightChoice>(
        "--weights", "How matrices are stored (auto: lossless if a quantised kind allows, else i8)",
        options.weights);
    command.choice<KvType>("--kv", "The KV cache's type (default: the plan's, f16)", options.kv);
  }
  command.option("--group", "32|64|128|row",
                 "Inputs per scale, for i4 (default 32) and i8 (default 128)",
                 [&options](const std::string& given) {
                   if (given != "32" && given != "64" && given != "128" && given != "row")
                     refuse(Reason::kUsage, fmt::format("--group cannot be \"{}\"", given),
                            "use 32, 64, 128 or row");
                   options.group = given == "row" ? kWholeRow : std::stoul(given);
                 });
  command.text("--plan", "FILE", "Use this plan in place of the pack's", options.plan_file);
  command.size("--max-rows", "The most rows in one launch (default: the plan's, 128)",
               options.max_rows, 1, kMaxPrefillRows);
  command.size("--kernel-rows", "Accept kernels that pad a launch to this many rows",
               options.kernel_rows, 1, kMaxPrefillRows);
  command.choice<Expansion>("--expand", "Where XDNA turns t2 into int4 (default: the plan's, core)",
                            options.expansion);
  command.option("--on-host", "OP,OP", "Run these on the host: " + optional_ops(),
                 [&options](const std::string& given) {
                   for (const std::string& name : split_list(given)) {
                     const auto op = parse_enum<OpKind>(name);
                     if (!op || !can_be_kept_on_host(*op))
                       refuse(Reason::kUsage, fmt::format("--on-host cannot be \"{}\"", name),
                              "use some of " + optional_ops());
                     options.on_host.push_back(*op);
                   }
                 });
  command.flag("--single-steps", "Give the target single launches, and no whole programs",
               options.single_steps);
  if (!lists) {
    command.text("--target,--npu-target", "TARGET", "oracle, " + services.target_names,
                 options.target);
    command.size("-t,--threads", "Threads (default: every usable core)", options.threads, 1,
                 ThreadPool::kMaxThreads);
  }
  declare_target_options(command, options.given_target_options);
  command.option("--seed", "N|random", "Seeds sampling and the gates' inputs (default 0)",
                 [&options](const std::string& given) {
                   options.seed = given == "random"
                                      ? random_seed()
                                      : parse_size("--seed", given, 0, ~std::size_t{0});
                   if (given == "random")
                     notice(fmt::format("--seed {} repeats this run", options.seed));
                 });
  declare_cache_option(command, options);
  declare_source_options(command, options.source_options);
  command.flag("--json", "Print one JSON document", options.json);
}

void declare_graph_options(const Command& command, ModelOptions& options) {
  command.option("--shape", "NAME=N,...", "Fix the axes that an ONNX graph leaves open",
                 [&options](const std::string& given) {
                   for (const std::string& item : split_list(given)) {
                     const std::size_t sign = item.rfind('=');
                     if (sign == std::string::npos)
                       refuse(Reason::kUsage, "--shape was given " + item,
                              "give NAME=N, such as batch=1");
                     options.axes[item.substr(0, sign)] =
                         parse_size("--shape", item.substr(sign + 1), 1, graph::kMaxElements);
                   }
                 });
}

void declare_drafting_options(const Command& command, ModelOptions& options, bool decodes) {
  command.choice<DraftSource>(
      "--draft", "The drafter, which never changes the output (default: the plan's, none)",
      options.draft);
  if (decodes)
    command.text("--draft-model", "MODEL", "Draft with this smaller model of the same tokenizer",
                 options.draft_model);
  command.option(
      "--verify-rows", decodes ? "N|auto" : "N",
      "Rows that verify drafts, with the token in hand (default 4)",
      [&options, decodes](const std::string& given) {
        if (given != "auto") {
          options.verify_rows = parse_size("--verify-rows", given, 1, kMaxDecodeRows);
        } else if (decodes) {
          options.auto_rows = true;
        } else {
          notice("--verify-rows auto is for run and draft; this keeps the plan's fixed rows");
        }
      });
  command.size("--draft-k", "The most drafts in a chain (default: as many as those rows hold)",
               options.draft_k, 1, kMaxDecodeRows - 1);
  command.option("--draft-tau", "X", "A chain ends before a draft of less confidence (default 0.6)",
                 [&options](const std::string& given) {
                   options.draft_tau = parse_real("--draft-tau", given, 0, 1);
                 });
  command.choice<DraftTree>("--draft-tree", "leaf fills spare rows with runners-up (default none)",
                            options.draft_tree);
}

}  // namespace plangate
