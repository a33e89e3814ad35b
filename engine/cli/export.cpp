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
#include "engine/graph/export/onnx_export.h"
#include "engine/graph/export/vendors.h"
#include "engine/graph/inference.h"
#include "engine/import/open.h"

namespace plangate {
namespace {

enum class ExportFormat { kGguf, kOnnx, kTosa, kPte };
constexpr auto enum_names(ExportFormat /*unused*/) { return names("gguf", "onnx", "tosa", "pte"); }

struct ExportOptions : ModelOptions {
  std::optional<ExportFormat> format;
  std::string component;
  Path output;
  std::optional<TernaryType> ternary;
  ExportChoices choices;
  bool force = false;
};

// The other formats are made from the ONNX one.
int export_graph(const ExportOptions& options, const graph::Model& model, ExportFormat format) {
  const graph::Component& component = model.component(options.component);
  if (format != ExportFormat::kOnnx)
    require_operators(component, format == ExportFormat::kTosa ? graph::Runtime::kTosa
                                                               : graph::Runtime::kXnnpack);
  if (!graph::extra_graphs(model.inference).empty())
    notice("warning: the export has the compiled preamble and postamble, and not the pack's own");
  std::string bytes = export_onnx(component).bytes;
  Json json = Json::object();
  if (format != ExportFormat::kOnnx) {
    const TempFolder folder;
    write_file(folder.path() / "model.onnx", bytes);
    json = graph::run_vendor_tool({"convert", std::string(name_of(format)), folder.path()});
    bytes = read_file(folder.path() / "converted");
  }
  write_file(options.output, bytes);
  json["file"] = options.output.string();
  json["format"] = format;
  json["bytes"] = bytes.size();
  print(options.json ? json.dump()
                     : fmt::format("{}: {}, as {}\n", one_line(options.output.string()),
                                   format_bytes(bytes.size()), name_of(format)));
  return kDone;
}

int export_model(const ExportOptions& options, const Services& services) {
  note_input(options.model);
  const std::optional<graph::Model> model = options.open_graph();
  const ExportFormat format =
      options.format.value_or(!model                                  ? ExportFormat::kGguf
                              : options.output.extension() == ".tosa" ? ExportFormat::kTosa
                              : options.output.extension() == ".pte"  ? ExportFormat::kPte
                                                                      : ExportFormat::kOnnx);
  if (model.has_value() == (format == ExportFormat::kGguf))
    refuse(Reason::kUsage,
           fmt::format("{} is {}a graph, so it has no {} form", options.model, model ? "" : "not ",
                       name_of(format)),
           model ? "give --format onnx, tosa or pte" : "give --format gguf");
  check_output(options.output, !model                          ? formats::kGguf
                               : format == ExportFormat::kOnnx ? formats::kProtobuf
                                                               : formats::kUnmarked);
  std::error_code ignored;
  if (std::filesystem::is_regular_file(options.output, ignored) && !options.force)
    refuse(Reason::kOutputExists, options.output.string() + " exists",
           "give a new path, or --force to replace it");
  if (model) return export_graph(options, *model, format);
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
      "export", "Write a language model as GGUF, or a graph as ONNX, TOSA or ExecuTorch's .pte",
      "export my-pack --ternary ptq1_0 -o model.gguf");
  const auto options = std::make_shared<ExportOptions>();
  declare_model_options(command, *options, services);
  declare_graph_options(command, *options);
  command.text("-o,--output", "FILE", "The file to write", options->output, true);
  command.choice<ExportFormat>("--format",
                               "Its format (default: gguf, or for a graph, by the file's name)",
                               options->format);
  command.text("--component", "NAME", "Which of a graph's, if it has several", options->component);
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
  command.flag("--force", "Replace an existing file", options->force);
  command.on_run([options, &services] { return export_model(*options, services); });
}

}  // namespace plangate
