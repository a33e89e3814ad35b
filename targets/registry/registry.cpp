// SPDX-License-Identifier: Apache-2.0
#include "targets/registry/registry.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <filesystem>
#include <map>
#include <utility>
#include <vector>

#include "engine/target/lease.h"
#include "engine/target/listed.h"
#include "engine/target/plugin.h"
#include "engine/target/signed/kernel_set.h"
#include "engine/target/worker/client.h"

namespace plangate {
namespace {

// A command opens its target many times, and keeps its turn from the first until it ends.
std::map<std::string, Lease>& held_leases() {
  static std::map<std::string, Lease> held;
  return held;
}

TargetOpener worker(std::vector<std::string> arguments, const TargetOptions& options,
                    Hosting hosting) {
  return [command =
              WorkerCommand{std::move(arguments), options.timeout, hosting == Hosting::kIsolated}](
             const TargetSetup& setup) { return open_worker(command, setup); };
}

TargetOpener unchecked_plugin(const Path& library, const TargetOptions& options, Hosting hosting) {
  if (hosting == Hosting::kIsolated)
    return worker({beside_this_program("plangate-worker"), library}, options, hosting);
  return [library](const TargetSetup& setup) {
    return open_plugin(load_plugin(library), plan_for_target(setup.plan), setup.kernels_dir,
                       setup.pool.size());
  };
}

// A plug-in must be in a good set if its folder is signed, or if --trust asks for one.
TargetOpener plugin(const Path& library, const TargetOptions& options, Hosting hosting) {
  const MappedFile exists(library);
  if (options.trust.empty() && !is_present(library.parent_path() / kSignatureFile))
    return unchecked_plugin(library, options, hosting);
  // The loader knows a library by its path, so no sealed copy's path may ever be used again.
  static std::deque<KernelSet> sets;
  const KernelSet& set = sets.emplace_back(library.parent_path(), "", options.trusted_keys());
  return [code = set.code(), open = unchecked_plugin(set.sealed(library.filename()), options,
                                                     hosting)](const TargetSetup& setup) {
    if (code.table && setup.plan != nullptr) code.table->check(*setup.plan);
    return with_code(open(setup), code, nullptr);
  };
}

// `--kernels` and `--trust` must never seem to have checked something.
void refuse_unused(const std::string& spec, const TargetOptions& options) {
  if (!options.trust.empty() || !options.kernels.empty())
    refuse(Reason::kUsage,
           fmt::format("target {} loads no kernel set that plangate can check", spec),
           "leave out --trust and --kernels");
}

}  // namespace

TargetOpener find_target(const std::string& spec, const TargetOptions& options, Hosting hosting) {
  check_target_name(spec);
  if (const BuiltInTarget* own = built_in_target(spec)) {
    if (own->library == nullptr) return own->open(spec, options, hosting);
    refuse_unused(spec, options);
    const std::string argument = own->name == spec ? "CPU" : spec.substr(own->name.size() + 1);
    return unchecked_plugin(own->library(argument), options, hosting);
  }
  if (kind_of_target(spec) == TargetKind::kWorker) {
    refuse_unused(spec, options);
    return worker({"/bin/sh", "-c", spec.substr(5)}, options, hosting);
  }
  return plugin(std::filesystem::absolute(spec).lexically_normal(), options, hosting);
}

const BuiltInTarget* built_in_target(std::string_view spec) {
  const std::size_t colon = spec.find(':');
  for (const BuiltInTarget& own : built_in_targets()) {
    if (own.name != spec.substr(0, colon)) continue;
    if (own.name == spec || (!own.argument.empty() && own.choices.empty()) ||
        std::ranges::count(own.choices, spec.substr(colon + 1)) != 0)
      return &own;
  }
  return nullptr;
}

TargetKind kind_of_target(std::string_view spec) {
  if (const BuiltInTarget* own = built_in_target(spec))
    return own->name != spec && own->devices == nullptr && own->library == nullptr
               ? TargetKind::kDriver
               : TargetKind::kBuiltIn;
  if (spec.starts_with("exec:"))
    return spec == "exec:" ? TargetKind::kUnknown : TargetKind::kWorker;
  return spec.find('/') != std::string::npos || spec.ends_with(".so") ? TargetKind::kPlugin
                                                                      : TargetKind::kUnknown;
}

std::vector<TargetOpener> variants_of(const std::string& spec) {
  const BuiltInTarget* own = built_in_target(spec);
  return own != nullptr && own->variants != nullptr ? own->variants(spec)
                                                    : std::vector<TargetOpener>();
}

std::string target_names() {
  std::string text;
  for (const BuiltInTarget& own : built_in_targets()) {
    text += fmt::format("{}{}, ", own.name, text.empty() ? " (default)" : "");
    if (own.argument.empty()) continue;
    text += fmt::format("{}:{}{}, ", own.name, own.argument,
                        own.choices.empty() ? "" : " (" + join(own.choices) + ")");
  }
  return text + "a plug-in's path such as ./libmine.so, or exec:COMMAND";
}

void check_target_name(const std::string& spec) {
  if (kind_of_target(spec) != TargetKind::kUnknown) return;
  refuse(Reason::kTargetUnknown,
         spec == "oracle"
             ? "the oracle is what targets are checked against, so it cannot be the target here"
             : fmt::format("there is no target \"{}\"", spec),
         "use " + target_names());
}

void release_leases() { held_leases().clear(); }

TargetOpener target_named(const std::string& spec, const TargetOptions& options, Hosting hosting) {
  const TargetOpener open = find_target(spec, options, hosting);
  const BuiltInTarget* own = built_in_target(spec);
  const std::string device(options.lease.empty() && own != nullptr ? own->lease : options.lease);
  if (!device.empty())
    held_leases().try_emplace(device, lease_folder(), device, options.lease_timeout);
  return [open, kernels = options.kernels](TargetSetup setup) {
    if (!kernels.empty()) setup.kernels_dir = kernels;
    return open(setup);
  };
}

}  // namespace plangate
