// SPDX-License-Identifier: Apache-2.0
// ggml's structs and calls change between versions, so its adapter is built against the user's own.
#include <fmt/core.h>
#include <strings.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "engine/base/arguments.h"
#include "engine/base/output.h"
#include "engine/base/process.h"
#include "gates/audit/kernels.h"

namespace plangate::gates::audit {
namespace {

constexpr std::string_view kAdapterSource =
#include "ggml_adapter.inc"
    ;
constexpr double kBuildSeconds = 300;
constexpr const char* kGgmlRemedy =
    "give ggml:FOLDER with an installed ggml, or a build of it or of llama.cpp made with "
    "-DBUILD_SHARED_LIBS=ON";

// The folders that hold that file, as near the top as any does.
std::vector<Path> folders_with(const Path& top, const char* file) {
  std::vector<Path> level{top};
  for (int depth = 0; depth < 5; ++depth) {
    std::set<Path> found;
    std::vector<Path> below;
    for (const Path& folder : level) {
      if (is_present(folder / file)) found.insert(std::filesystem::canonical(folder));
      std::error_code unreadable;
      for (const auto& entry : std::filesystem::directory_iterator(folder, unreadable)) {
        if (!entry.is_symlink() && entry.is_directory()) below.push_back(entry.path());
      }
    }
    if (!found.empty()) return {found.begin(), found.end()};
    level = std::move(below);
  }
  return {};
}

Path only_folder_with(const Path& top, const char* file) {
  const std::vector<Path> found = folders_with(top, file);
  if (found.empty())
    refuse(Reason::kTargetUnavailable,
           fmt::format("there is no {} in or under {}", file, top.string()), kGgmlRemedy);
  if (found.size() > 1)
    refuse(Reason::kSourceAmbiguous,
           fmt::format("{} is in both {} and {}", file, found[0].string(), found[1].string()),
           "give the folder of one build");
  return found.front();
}

// A build folder has no headers, but CMake has noted where they are.
Path headers_for(const Path& folder) {
  constexpr std::string_view kKey = "\nggml_SOURCE_DIR:STATIC=";
  for (const Path& cache : {folder / "CMakeCache.txt", folder / "../CMakeCache.txt"}) {
    const std::string text = is_present(cache) ? read_file(cache) : "";
    if (const std::size_t at = text.find(kKey); at != std::string::npos)
      return only_folder_with(
          text.substr(at + kKey.size(), text.find('\n', at + 1) - at - kKey.size()),
          "ggml-backend.h");
  }
  return only_folder_with(folder, "ggml-backend.h");
}

std::string output_or_refusal(const std::vector<std::string>& command, std::string_view what) {
  Process process(command);
  std::string output = process.read_to_end(kBuildSeconds);
  const std::string ending = process.stop(kBuildSeconds);
  if (!process.succeeded())
    refuse(Reason::kTargetUnavailable,
           fmt::format("{}: {} {}, as it says above", what, Path(command[0]).filename().string(),
                       ending),
           kGgmlRemedy);
  return output;
}

// Gives the command that starts it.
std::vector<std::string> build_adapter(const Path& folder, const Path& scratch) {
  write_file(scratch / "adapter.cpp", kAdapterSource);
  std::vector<std::string> command = split_list(environment("CXX").value_or("c++"), ' ');
  command.insert(command.end(),
                 {"-std=c++20", "-O1", scratch / "adapter.cpp", "-o", scratch / "ggml-adapter"});
  Path libraries;
  if (!folder.empty()) {
    if (!is_folder(folder))
      refuse(Reason::kFileMissing, "there is no folder " + folder.string(), kGgmlRemedy);
    libraries = only_folder_with(folder, "libggml.so");
    command.insert(command.end(), {"-I", headers_for(folder), "-L", libraries, "-Xlinker", "-rpath",
                                   "-Xlinker", libraries});
  }
  command.insert(command.end(), {"-Wl,--allow-shlib-undefined", "-lggml", "-lggml-base", "-ldl"});
  output_or_refusal(command, "the adapter does not build against this ggml");
  return {scratch / "ggml-adapter", libraries};
}

}  // namespace

std::vector<GgmlBackend> ggml_backends(const Path& folder, const std::string& backend,
                                       double timeout) {
  const auto scratch = std::make_shared<TempFolder>();
  const std::vector<std::string> adapter = build_adapter(folder, scratch->path());
  std::istringstream listing(output_or_refusal(adapter, "this ggml does not list its devices"));
  std::vector<GgmlBackend> chosen;
  std::vector<std::string> all;
  for (std::string line; std::getline(listing, line);) {
    // The back end, its device, and the device again or one of its extra buffers.
    const std::vector<std::string> names = split_list(line, '\t');
    if (names.size() != 3) continue;
    all.push_back(names[2]);
    if (backend.empty() || std::ranges::any_of(names, [&](const std::string& name) {
          return strcasecmp(name.c_str(), backend.c_str()) == 0;
        }))
      chosen.push_back(
          {names[2], names[1] != names[2],
           kernels_of_worker({adapter[0], adapter[1], names[1], names[2]}, timeout, scratch)});
  }
  if (chosen.empty())
    refuse(Reason::kTargetUnavailable,
           fmt::format("this ggml has no back end \"{}\" with a device", backend),
           all.empty() ? kGgmlRemedy : "use one of " + join(all));
  return chosen;
}

}  // namespace plangate::gates::audit
