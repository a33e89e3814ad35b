// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/graph/extract.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include "engine/base/process.h"
#include "engine/base/progress.h"
#include "engine/base/yaml_reader.h"
#include "engine/graph/import/open.h"
#include "gates/experiments/graph/dataset.h"

namespace plangate::experiments {
namespace {

bool is_register(const Path& file) {
  return !is_folder(file) && (file.extension() == ".yaml" || file.extension() == ".yml");
}

// The kinds of model that the script exports, by what their settings hold.
bool sees_or_hears(const Path& folder) {
  if (!is_present(folder / "config.json")) return false;
  const Json config = read_json(folder / "config.json");
  return std::ranges::any_of(
      std::array{"pretrained_cfg", "vision_config", "num_channels", "num_mel_bins"},
      [&](const char* key) { return config.find(key) != nullptr; });
}

}  // namespace

std::optional<std::string> registered_language_model(const Path& file) {
  if (!is_register(file)) return std::nullopt;
  YamlFile yaml(file, Reason::kExperimentInvalid);
  const Setting root = yaml.root();
  if (!root["model"].has_value())
    root.refuse_here("model is missing", "add a Hugging Face id or folder");
  if (!root["domain"].has_value() ||
      root["domain"].index_in(names("LLM", "VISION", "AUDIO", "VISION_LANGUAGE")) != 0)
    return std::nullopt;
  if (root["task"].has_value()) static_cast<void>(root["task"].index_in(names("TEXT_GENERATION")));
  if (root["pipeline"].has_value())
    static_cast<void>(root["pipeline"].index_in(names("forward", "generate")));
  if (root["inputs"].has_value() || root["default_dtype"].has_value())
    notice("a language model is not traced, so its inputs fix no shape: it takes any length");
  const Path beside = file.parent_path() / root["model"].text();
  return is_present(beside) ? std::filesystem::absolute(beside).string() : root["model"].text();
}

bool is_language_model(const std::string& model, const SourceOptions& options,
                       const Services& services) {
  if (graph::is_graph(model) || is_register(model)) return false;
  try {
    static_cast<void>(source_of(model, options, services).open());
    return true;
  } catch (const Refusal& refusal) {
    const bool of_its_settings = refusal.reason() == Reason::kArchitectureUnknown ||
                                 refusal.reason() == Reason::kConfigInvalid;
    if (!of_its_settings || !sees_or_hears(locate(model, Need::kTokenizer))) throw;
    return false;
  }
}

void run_extraction(const std::string& python, const std::vector<std::string>& arguments) {
  constexpr double kPatienceSeconds = 86400;
  const std::string install =
      "install Python with `pip install torch torchvision transformers timm pillow pyyaml`, and "
      "name it in PLANGATE_PYTHON if it is not python3";
  std::vector<std::string> command{python, beside_this_program("extract_model.py")};
  command.insert(command.end(), arguments.begin(), arguments.end());
  std::optional<Process> process;
  try {
    process.emplace(command);
  } catch (const Refusal& refusal) {
    refuse(Reason::kExtractionFailed,
           "the model's graphs must be extracted, but " + refusal.detail(), install);
  }
  // The script's last line of output is its reason for failing.
  std::string said = process->read_to_end(kPatienceSeconds);
  const std::string ending = process->stop(60);
  if (process->succeeded()) return;
  while (said.ends_with('\n')) said.pop_back();
  said.erase(0, said.rfind('\n') + 1);
  refuse(Reason::kExtractionFailed,
         "extracting the model's graphs failed: " + (said.empty() ? python + " " + ending : said),
         said.empty() || said.starts_with("No module")
             ? install
             : "docs/graphs.md says which models are extracted; export any other with "
               "torch.export.save");
}

void prepare_graphs(Meta& meta, const Path& folder) {
  if (!graph::is_graph(meta.model)) {
    notice("extracting the graphs of " + meta.model);
    std::vector<std::string> arguments{meta.model, "-o", folder / "graphs"};
    const std::array data{std::pair{"calibration", &meta.calibration},
                          std::pair{"evaluation", &meta.evaluation}};
    for (const auto& [use, path] : data) {
      if (is_folder(*path)) arguments.insert(arguments.end(), {std::string("--") + use, *path});
    }
    run_extraction(environment("PLANGATE_PYTHON").value_or("python3"), arguments);
    meta.model = "graphs";
    for (const auto& [use, path] : data) {
      const std::string recorded =
          fmt::format("graphs/{}{}.safetensors", use, path->empty() ? "_noise" : "");
      if ((path->empty() || is_folder(*path)) && is_present(folder / recorded)) *path = recorded;
    }
  }
  const graph::Model model = graph::open_graph(folder / meta.model);
  meta.components = model.component_names();
  for (const std::string& path : {meta.calibration, meta.evaluation}) {
    for (const graph::Component& component : model.components)
      static_cast<void>(Dataset(folder, path, 0).inputs(model, component, 0));
  }
}

}  // namespace plangate::experiments
