// SPDX-License-Identifier: Apache-2.0
#include "targets/registry/registry.h"

#include <fmt/core.h>

#include <deque>
#include <filesystem>
#include <map>
#include <utility>
#include <vector>

#include "engine/target/lease.h"
#include "engine/target/listed.h"
#include "engine/target/plugin.h"
#include "engine/target/worker/client.h"
#include "targets/cpu/cpu_target.h"
#include "targets/hexagon/hexagon_target.h"
#include "targets/xdna/xdna_target.h"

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
    return open_plugin(load_plugin(library),
                       setup.plan != nullptr ? to_json(*setup.plan).dump_compact() : "",
                       setup.kernels_dir, setup.pool.size());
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

TargetOpener find_target(const std::string& spec, const TargetOptions& options, Hosting hosting) {
  check_target_name(spec);
  if (const auto isa = cpu::isa_named_by(spec)) {
    require_isa(*isa);
    return [isa](const TargetSetup& setup) { return cpu::open_target(*isa, setup.pool); };
  }
  if (spec == "hexagon") {
    return [kernels = hexagon::Kernels(options), hosting](const TargetSetup& setup) {
      return kernels.open(setup, hosting == Hosting::kIsolated);
    };
  }
  if (spec == "xdna-model") return xdna::model_target(options);
  if (spec == "xdna" || spec.starts_with("xdna:"))
    return xdna::device_target(spec == "xdna" ? "" : spec.substr(5), options);
  if (spec.starts_with("exec:")) {
    refuse_unused(spec, options);
    return worker({"/bin/sh", "-c", spec.substr(5)}, options, hosting);
  }
  return plugin(std::filesystem::absolute(spec).lexically_normal(), options, hosting);
}

}  // namespace

void check_target_name(const std::string& spec) {
  if (cpu::isa_named_by(spec) || spec == "hexagon" || spec == "xdna-model" || spec == "xdna" ||
      spec.starts_with("xdna:") || (spec.starts_with("exec:") && spec.size() > 5) ||
      is_plugin_path(spec))
    return;
  refuse(Reason::kTargetUnknown,
         spec == "oracle"
             ? "the oracle is what targets are checked against, so it cannot be the target here"
             : fmt::format("there is no target \"{}\"", spec),
         fmt::format("use cpu, cpu:ISA ({}), hexagon, xdna-model, xdna, a plug-in's path such as "
                     "./libmine.so, or exec:COMMAND",
                     join(enum_names(Isa{}))));
}

void release_leases() { held_leases().clear(); }

bool is_plugin_path(const std::string& spec) {
  return !spec.starts_with("exec:") && !spec.starts_with("xdna:") &&
         (spec.find('/') != std::string::npos || spec.ends_with(".so"));
}

TargetOpener target_named(const std::string& spec, const TargetOptions& options, Hosting hosting) {
  const TargetOpener open = find_target(spec, options, hosting);
  const bool is_xdna = spec == "xdna" || spec.starts_with("xdna:");
  if (const std::string device = options.lease.empty() && is_xdna ? "xdna" : options.lease;
      !device.empty())
    held_leases().try_emplace(device, lease_folder(), device, options.lease_timeout);
  return [open, kernels = options.kernels](TargetSetup setup) {
    if (!kernels.empty()) setup.kernels_dir = kernels;
    return open(setup);
  };
}

}  // namespace plangate
