// SPDX-License-Identifier: Apache-2.0
#include "targets/openvino/openvino_target.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/arguments.h"
#include "engine/base/hash.h"
#include "engine/base/output.h"
#include "engine/base/process.h"
#include "engine/base/progress.h"

namespace plangate::openvino {
namespace {

constexpr auto kSources = std::to_array<std::pair<std::string_view, std::string_view>>({
#include "openvino_sources.inc"
});
constexpr double kBuildSeconds = 300;
constexpr const char* kRemedy =
    "run `pip install 'plangate[openvino]'`, and name that Python in PLANGATE_PYTHON";

// Finding the package does not import it, so its telemetry does not start.
Path installed_package() {
  const std::string python = environment("PLANGATE_PYTHON").value_or("python3");
  Process process({python, "-c",
                   "import importlib.util as u; s = u.find_spec('openvino'); "
                   "print(s.submodule_search_locations[0] if s else '', end='')"});
  Path folder = process.read_to_end(kBuildSeconds);
  if (folder.empty() || !is_folder(folder / "libs"))
    refuse(Reason::kTargetUnavailable, python + " has no openvino package", kRemedy);
  return folder;
}

Path library_in(const Path& package) {
  for (const Path& file : list_folder(package / "libs")) {
    if (file.filename().string().starts_with("libopenvino.so")) return file;
  }
  refuse(Reason::kTargetUnavailable, package.string() + " has no libopenvino.so", kRemedy);
}

}  // namespace

Path plugin_for(const std::string& device) {
  if (device.empty() || !std::ranges::all_of(device, [](unsigned char c) {
        return std::isalnum(c) != 0 || c == '.';
      }))
    refuse(Reason::kTargetUnknown,
           fmt::format("\"{}\" is not the name of an OpenVINO device", device),
           "give one such as openvino:CPU, openvino:GPU.1 or openvino:NPU");
  const Path package = installed_package();
  const Path library = library_in(package);
  Hasher hasher;
  for (const auto& [name, text] : kSources) hasher.add(bytes_of(text));
  hasher.add(bytes_of(library.string() + device));
  Path plugin = user_cache_home() / "plangate/openvino" / (to_hex(hasher.finish()) + ".so");
  if (is_present(plugin)) return plugin;

  notice("building the plug-in for " + library.string());
  const TempFolder scratch;
  for (const auto& [name, text] : kSources) write_file(scratch.path() / name, text);
  std::vector<std::string> command = split_list(environment("CXX").value_or("c++"), ' ');
  command.insert(command.end(), {"-O2",
                                 "-shared",
                                 "-fPIC",
                                 "-ffp-contract=off",
                                 "-w",
                                 "-DDEVICE=\"" + device + "\"",
                                 "-I",
                                 package / "include",
                                 "-x",
                                 "c",
                                 scratch.path() / "gemv.c",
                                 "-x",
                                 "c++",
                                 scratch.path() / "target.cpp",
                                 "-x",
                                 "none",
                                 library,
                                 "-Wl,--disable-new-dtags",
                                 "-Xlinker",
                                 "-rpath",
                                 "-Xlinker",
                                 package / "libs",
                                 "-o",
                                 scratch.path() / "plugin.so"});
  Process compiler(command);
  static_cast<void>(compiler.read_to_end(kBuildSeconds));
  const std::string ending = compiler.stop(kBuildSeconds);
  if (!compiler.succeeded())
    refuse(Reason::kTargetUnavailable,
           fmt::format("the plug-in does not build against {}: {} {}", package.string(), command[0],
                       ending),
           "name a C++17 compiler in CXX");
  make_folders(plugin.parent_path());
  write_file(plugin, MappedFile(scratch.path() / "plugin.so").bytes());
  return plugin;
}

}  // namespace plangate::openvino
