// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <cctype>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>

#include "engine/base/escape.h"
#include "engine/base/output.h"
#include "engine/text/unicode.h"
#include "gates/cli/commands.h"

namespace plangate {
namespace {

struct NewTargetOptions {
  Path folder;
  bool all_ops = false;
  bool program = false;
  bool json = false;
};

// The files of targets/examples, by their paths there.
std::map<std::string, std::string> example_files() {
  return {
#include "example_files.inc"
  };
}

Path place_of_example(const std::string& path) {
  const std::map<std::string, Path> renamed{
      {"project.cmake", "CMakeLists.txt"},
      {"project.md", "README.md"},
      {"project.policy.yaml", "policy.yaml"},
      {"project.workflow.yaml", ".github/workflows/gates.yml"}};
  return renamed.contains(path) ? renamed.at(path) : Path(path).filename();
}

std::string name_for(const Path& folder) {
  const Path full = std::filesystem::absolute(folder).lexically_normal();
  std::string name = (full.has_filename() ? full : full.parent_path()).filename();
  for (char& c : name) c = std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' ? c : '_';
  // CMake keeps these names for itself.
  const bool reserved =
      std::set<std::string>{"", "all", "clean", "help", "install", "m", "package", "test"}.contains(
          name);
  return reserved ? name + "_target" : name;
}

int new_target(const NewTargetOptions& options) {
  if (is_occupied(options.folder)) {
    refuse(Reason::kOutputExists,
           fmt::format("{} exists, and is not an empty folder", options.folder.string()),
           "give a new or empty folder");
  }
  const std::string name = name_for(options.folder);
  // A folder that exists is written in place, as it may be the shell's own.
  std::optional<TempFolder> staged;
  if (!is_present(options.folder)) staged.emplace(options.folder);
  const bool has_steps = options.all_ops || options.program;
  const std::string sources = fmt::format("gemv.c{}{} target.c", has_steps ? " steps.c" : "",
                                          options.program ? " call.c program.c rows.c" : "");
  const std::string more = options.program
                               ? "\n\n`program.c` runs a whole token in one submission, through "
                                 "`plangate_program.h`, and `rows.c` has the\nother instructions. "
                                 "plangate's `docs/programs.md` is their guide."
                               : "";
  for (const auto& [path, text] : example_files()) {
    if (path.starts_with(has_steps ? "gemv_only/" : "all_ops/") ||
        (!options.program && path.find("program") != std::string::npos))
      continue;
    const Path file = (staged ? staged->path() : options.folder) / place_of_example(path);
    make_folders(file.parent_path());
    write_file(file,
               replace_all(replace_all(replace_all(text, "@NAME@", name), "@SOURCES@", sources),
                           "@MORE@", more));
  }
  if (staged) staged->move_to(options.folder);
  const std::string library = fmt::format("build/lib{}.so", name);
  print(options.json
            ? Json::object({{"folder", options.folder.string()}, {"library", library}}).dump()
            : fmt::format("Wrote {0}. In that folder:\n  cmake -S . -B build && cmake --build "
                          "build\n  plangate gate fixture:tiny --target {1}\n",
                          one_line(options.folder.string()), library));
  return kDone;
}

}  // namespace

void add_new_target_command(const Command& program) {
  const Command command = program.subcommand(
      "new-target", "Write a plug-in project that passes the gates as it is", "new-target mine");
  const auto options = std::make_shared<NewTargetOptions>();
  command.text("DIR", "", "A new or empty folder", options->folder);
  command.flag("--all-ops", "Implement lm_head, attn_step and gdn_step too, not just gemv",
               options->all_ops);
  command.flag("--program", "Implement those, and run a whole token in one submission",
               options->program);
  command.flag("--json", "Print one JSON document", options->json);
  command.on_run([options] { return new_target(*options); });
}

}  // namespace plangate
