// SPDX-License-Identifier: Apache-2.0
// One row for each built-in target.
#include "targets/registry/table.h"

#include "targets/cpu/cpu_target.h"
#include "targets/hexagon/hexagon_target.h"
#include "targets/opencl/opencl_target.h"
#include "targets/openvino/openvino_target.h"
#include "targets/xdna/xdna_target.h"

namespace plangate {
namespace {

constexpr auto kIsaNames = enum_names(Isa{});

TargetOpener cpu_with(Isa isa) {
  require_isa(isa);
  return [isa](const TargetSetup& setup) { return cpu::open_target(isa, setup.pool); };
}

std::vector<TargetOpener> other_isas(const std::string& spec) {
  std::vector<TargetOpener> others;
  for (const Isa isa : available_isas()) {
    if (isa != cpu::isa_named_by(spec)) others.push_back(cpu_with(isa));
  }
  return others;
}

Devices own_isas() {
  return collect(available_isas(), [](Isa isa) {
    return std::pair{"cpu:" + std::string(name_of(isa)), processor_name()};
  });
}

TargetOpener open_hexagon(const std::string& /*spec*/, const TargetOptions& options,
                          Hosting hosting) {
  return [kernels = hexagon::Kernels(options), hosting](const TargetSetup& setup) {
    return kernels.open(setup, hosting == Hosting::kIsolated);
  };
}

// clang-format off
constexpr auto kBuiltInTargets = std::to_array<BuiltInTarget>({
    {.name = "cpu",
     .about = "This processor, with its best instruction set or the one that is named.",
     .open = [](const std::string& spec, const TargetOptions&, Hosting) {
       return cpu_with(cpu::isa_named_by(spec).value());
     },
     .variants = other_isas, .devices = own_isas, .argument = "ISA", .choices = kIsaNames},
    {.name = "opencl",
     .about = "An OpenCL device, which runs a whole token in one submission.",
     .open = [](const std::string& spec, const TargetOptions& options, Hosting) {
       return opencl::target_for(spec, options.timeout);
     },
     .variants = [](const std::string& spec) {
       return std::vector{opencl::target_for(spec, TargetOptions{}.timeout, true)};
     },
     .devices = opencl::list_devices, .argument = "N"},
    {.name = "openvino",
     .about = "Products on a device of an installed OpenVINO, such as CPU or NPU.",
     .argument = "DEVICE", .library = openvino::plugin_for},
    {.name = "hexagon",
     .about = "HVX kernels, in a worker under QEMU.",
     .open = open_hexagon, .estimate = hexagon::estimate, .seconds_for = hexagon::seconds_for},
    {.name = "xdna-model",
     .about = "A model of the XDNA array, which runs its tile programs.",
     .open = [](const std::string&, const TargetOptions& options, Hosting) {
       return xdna::model_target(options);
     },
     .kernels = "xdna",
     .estimate = xdna::estimate, .seconds_for = xdna::seconds_for},
    {.name = "xdna",
     .about = "A user's own kernels on an XDNA device, through this build's driver or another.",
     .open = [](const std::string& spec, const TargetOptions& options, Hosting) {
       return xdna::device_target(spec == "xdna" ? "" : spec.substr(5), options);
     },
     .argument = "PATH", .lease = "xdna", .kernels = "xdna", .modelled_by = "xdna-model"},
});
// clang-format on

}  // namespace

std::span<const BuiltInTarget> built_in_targets() { return kBuiltInTargets; }

}  // namespace plangate
