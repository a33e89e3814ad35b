// SPDX-License-Identifier: Apache-2.0
#include "targets/xdna/xdna_target.h"

#include <dlfcn.h>
#include <fmt/core.h>

#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "engine/target/signed/kernel_set.h"
#include "targets/xdna/host.h"
#include "targets/xdna/model/array.h"
#include "targets/xdna/programs.h"

namespace plangate::xdna {
namespace {

constexpr std::string_view kTarget = "xdna";
constexpr std::size_t kMostContexts = 16;

// A kernel of the array always computes all its rows.
TargetCode with_costs(TargetCode code, const Device& device) {
  KernelTable& table = code.table.value();
  table.expands_t2 = true;
  for (KernelEntry& entry : table.entries) entry.pads = true;
  table.seconds = [&device](const KernelNeed& need, const KernelEntry& entry) {
    const Shape shape{need.format, round_up(entry.rows, 8), need.inputs,
                      ceil_div(need.outputs, kPanelRows)};
    return device.submission_seconds + Program(shape, device).seconds(device);
  };
  return code;
}

std::shared_ptr<const KernelSet> open_set(const Path& folder, const TargetOptions& options) {
  auto set = std::make_shared<const KernelSet>(folder, kTarget, options.trusted_keys());
  std::set<std::string> files;
  for (const KernelEntry& entry : set->code().table.value().entries) {
    files.insert(entry.file);
    if (entry.op != OpKind::kGemv)
      refuse(Reason::kManifestInvalid,
             fmt::format("{} lists {}, and XDNA kernels are all gemv", folder.string(),
                         name_of(entry.op)),
             "remove that entry");
  }
  if (files.size() > kMostContexts)
    refuse(Reason::kTargetLimit,
           fmt::format("{} has {} ELF files, and the device has {} contexts", folder.string(),
                       files.size(), kMostContexts),
           "put several kernels in each file");
  return set;
}

std::unique_ptr<Driver> load_driver(const Path& module) {
  constexpr const char* kRemedy =
      "install XRT 2.19 or later and the amdxdna driver, and build again; or use --target "
      "xdna-model";
  void* library = dlopen(module.c_str(), RTLD_NOW | RTLD_LOCAL);
  const auto entry =
      reinterpret_cast<DriverEntry>(library != nullptr ? dlsym(library, kDriverSymbol) : nullptr);
  if (entry == nullptr)
    refuse(Reason::kTargetUnavailable, fmt::format("target xdna has no XRT module: {}", dlerror()),
           kRemedy);
  try {
    return std::unique_ptr<Driver>(entry());
  } catch (const std::exception& error) {
    refuse(Reason::kTargetUnavailable, fmt::format("XRT could not open a device: {}", error.what()),
           kRemedy);
  }
}

}  // namespace

TargetCode model_code(const TargetOptions& options, const Device& device) {
  TargetCode code{.signing = Signing::kBuiltIn, .table = KernelTable{.origin = "xdna-model"}};
  for (const std::size_t rows : {16, 128, 1024})
    code.table.value().entries.push_back({OpKind::kGemv, rows});
  if (const auto folder = options.kernels_for(kTarget)) code = open_set(*folder, options)->code();
  code.device = device.profile.identity();
  return with_costs(std::move(code), device);
}

TargetOpener model_target(const TargetOptions& options) {
  const auto device = std::make_shared<const Device>(options.device);
  return [device, code = model_code(options, *device),
          has_set = options.kernels_for(kTarget).has_value()](const TargetSetup& setup) {
    std::unique_ptr<Target> products =
        open_host({"xdna-model", model_driver(*device, setup.pool), code, device}, setup.plan);
    return has_set ? std::move(products) : with_programs(std::move(products), device, setup.pool);
  };
}

TargetOpener device_target(const Path& module, const TargetOptions& options) {
  const Path path =
      module.empty() ? beside_this_program("plangate-xrt.so") : std::filesystem::absolute(module);
  // With no device, that is the thing to say first.
  static_cast<void>(load_driver(path));
  const auto folder = options.kernels_for(kTarget);
  if (!folder)
    refuse(Reason::kKernelMissing, "target xdna runs your own kernels, and none were given",
           "give --kernels DIR and --trust NAME.pub; docs/targets/xdna.md has what they must do");
  const auto set = open_set(*folder, options);
  for (const KernelEntry& entry : set->code().table.value().entries) {
    if (entry.name.empty() || !entry.kind || !entry.group || !entry.scale || !entry.inputs ||
        !entry.outputs)
      refuse(Reason::kManifestInvalid,
             fmt::format("{} lists a kernel in {} without its whole shape", folder->string(),
                         entry.file),
             "give each its name, kind, group, scale, inputs and outputs");
  }
  const auto device = std::make_shared<const Device>(options.device);
  return [=, timeout = options.timeout](const TargetSetup& setup) {
    // It also keeps the device's profile alive, for the table's costs.
    const auto path_of = [set, device](const std::string& file) {
      return set->sealed(file).string();
    };
    return open_host(
        {"xdna", load_driver(path), with_costs(set->code(), *device), nullptr, path_of, timeout},
        setup.plan);
  };
}

}  // namespace plangate::xdna
