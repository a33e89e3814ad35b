// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/escape.h"
#include "engine/base/inputs.h"
#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/cli/commands.h"
#include "engine/export/gguf_export.h"
#include "engine/import/open.h"

namespace plangate {
namespace {

struct ExportOptions : ModelOptions {
  Path output;
  std::optional<TernaryType> ternary;
  ExportChoices choices;
  bool force = false;
};

int export_model(const ExportOptions& options, const Services& services) {
  note_input(options.model);
  check_output(options.output, formats::kGguf);
  std::error_code ignored;
  if (std::filesystem::is_regular_file(options.output, ignored) && !options.force)
    refuse(Reason::kOutputExists, options.output.string() + " exists",
           "give a new path, or --force to replace it");
  ThreadPool pool(options.threads);
  const Pack pack = open_model(options, services, pool).pack;
  Source source = open_source(pack.folder);
  source.origin = options.model;
  const auto counts = export_gguf(source, options.ternary, options.output, pool, options.choices);

  Json types = Json::object();
  std::vector<std::string> parts;
  for (const auto& [type, count] : counts) {
    types[type] = count;
    parts.push_back(fmt::format("{} {}", count, type));
  }
  const std::size_t bytes = std::filesystem::is_regular_file(options.output, ignored)
                                ? std::filesystem::file_size(options.output, ignored)
                                : 0;
  print(options.json
            ? Json::object({{"file", options.output.string()}, {"bytes", bytes}, {"types", types}})
                  .dump()
            : fmt::format("{}: {}, in {} tensors\n", one_line(options.output.string()),
                          format_bytes(bytes), join(parts)));
  return kDone;
}

}  // namespace

void add_export_command(const Command& program, const Services& services) {
  const Command command = program.subcommand(
      "export", "Write a model's pack as a GGUF file that runs the same in llama.cpp",
      "export my-pack --ternary ptq1_0 -o model.gguf");
  const auto options = std::make_shared<ExportOptions>();
  declare_model_options(command, *options, services);
  command.text("-o,--output", "FILE", "The GGUF file to write", options->output, true);
  command.choice<TernaryType>("--ternary",
                              "The type for t2 matrices (default: tq2_0, or a wider type of "
                              "llama.cpp's that holds each)",
                              options->ternary);
  command.choice<TokenizerExport>("--tokenizer",
                                  "Refuse a tokenizer that llama.cpp would not follow (exact, the "
                                  "default), write the nearest one, or write none",
                                  options->choices.tokenizer);
  command.flag("--exact", "Write a matrix as floats sooner than round its weights near zero",
               options->choices.exact_weights);
  command.flag("--force", "Replace an existing GGUF file", options->force);
  command.on_run([options, &services] { return export_model(*options, services); });
}

}  // namespace plangate
