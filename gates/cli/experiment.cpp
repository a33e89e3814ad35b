// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/escape.h"
#include "engine/base/inputs.h"
#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "gates/cli/commands.h"
#include "gates/experiments/graph/extract.h"
#include "gates/experiments/llm/texts.h"
#include "gates/experiments/runner.h"
#include "gates/experiments/tables.h"

namespace plangate {
namespace {

using namespace experiments;

struct Options {
  std::string method;
  std::string ethos_u;
  std::string model;
  SourceOptions source;
  std::optional<std::string> steps;
  std::optional<std::string> target;
  std::optional<Algorithm> algorithm;
  std::optional<Scheme> scheme;
  Path calibration;
  Path evaluation;
  Path path;  // The experiment's folder, or its run file.
  Path page;
  std::string component;
  std::size_t threads = usable_cores();
  bool json = false;

  [[nodiscard]] Path run_file() const { return is_folder(path) ? path / kRunFile : path; }
  [[nodiscard]] Path folder() const {
    return is_folder(path) || !is_present(path) ? path
           : path.has_parent_path()             ? path.parent_path()
                                                : ".";
  }
};

std::vector<Stage> parse_steps(const std::string& given) {
  constexpr auto kShort = names("", "aq", "go", "gq");
  std::vector<Stage> steps;
  for (const std::string& word : split_list(given)) {
    const auto* found = std::ranges::find(kShort, word);
    steps.push_back(found != kShort.end() ? static_cast<Stage>(found - kShort.begin())
                                          : parse_enum<Stage>(word).value_or(Stage::kInput));
  }
  if (std::ranges::count(steps, Stage::kInput) != 0 || !is_supported_sequence(steps))
    refuse(Reason::kUsage, fmt::format("--steps cannot be \"{}\"", given),
           fmt::format("use {}", kSupportedSequences));
  return steps;
}

// So that the experiment runs from any folder.
std::string anchored(const std::string& name) {
  return is_present(name) ? std::filesystem::absolute(name).lexically_normal().string() : name;
}

// Refuses options that the steps would not read.
Scheme first_scheme(const Options& options, std::span<const Stage> steps, bool language_model) {
  const bool advanced = steps.front() == Stage::kAdvancedQuantize;
  if (advanced && !language_model)
    refuse(Reason::kUsage,
           fmt::format("aq takes only a language model, and {} is not one that runs here",
                       options.model),
           "use --steps go,gq");
  if (options.algorithm && !advanced)
    refuse(Reason::kUsage, "--algorithm is for the step aq", "add aq to --steps");
  if (options.scheme && steps.back() == Stage::kGraphOptimize)
    refuse(Reason::kUsage, "--scheme is for the steps aq and gq", "add gq to --steps");
  if (!language_model || options.algorithm == Algorithm::kSmoothQuant)
    return options.scheme.value_or(Scheme::kW8A8);
  return options.scheme.value_or(advanced ? Scheme::kW4A8Dynamic : Scheme::kW8A8Dynamic);
}

int create(const Options& options, const Services& services) {
  if (options.steps) static_cast<void>(parse_steps(*options.steps));
  if (is_occupied(options.path))
    refuse(Reason::kOutputExists,
           fmt::format("{} exists, and is not an empty folder", options.path.string()),
           "give a new folder, or edit the run.yaml that is there");
  const std::string target = options.target.value_or("cpu");
  Meta meta{registered_language_model(options.model).value_or(anchored(options.model)),
            target.ends_with(".so") ? anchored(target) : target};
  meta.language_model = is_language_model(meta.model, options.source, services);
  if (!meta.language_model && !options.source.accepted_keys.empty())
    refuse(Reason::kUsage, "--accept-key is for a language model", "leave it out");
  const std::vector<Stage> steps =
      parse_steps(options.steps.value_or(meta.language_model ? "aq,go,gq" : "go,gq"));
  const Scheme scheme = first_scheme(options, steps, meta.language_model);
  Facts facts = meta.facts(services);
  if (steps.back() != Stage::kGraphOptimize && std::ranges::count(facts.schemes, scheme) == 0)
    refuse(Reason::kSchemeUnsupported,
           fmt::format("target {} lacks {}", meta.target, name_of(scheme)),
           "give another --scheme or --target");

  TempFolder staged(options.path);
  if (meta.language_model) {
    write_texts(source_of(meta.model, options.source, services).open(), options.calibration,
                options.evaluation, staged.path());
  } else {
    meta.calibration = anchored(options.calibration);
    meta.evaluation = anchored(options.evaluation);
    prepare_graphs(meta, staged.path());
    facts.components = meta.components;
  }
  meta.save(staged.path());
  write_file(staged.path() / kRunFile,
             run_file_for(facts, steps, options.algorithm.value_or(Algorithm::kGptq), scheme,
                          options.source.accepted_keys));
  staged.move_to(options.path);
  const std::string run_file = options.path / kRunFile;
  print(options.json ? Json::object({{"folder", options.path.string()},
                                     {"run_file", run_file},
                                     {"components", Json::array(meta.components)}})
                           .dump()
                     : fmt::format("Edit {}, and then: plangate experiment run {}\n",
                                   one_line(run_file), shell_word(options.path.string())));
  return kDone;
}

int validate(const Options& options, const Services& services) {
  Meta meta = is_present(options.folder() / kMetaFile) ? Meta::load(options.folder()) : Meta();
  meta.target = options.target.value_or(meta.target);
  Facts facts = meta.facts(services);
  facts.model_known = !meta.model.empty();
  const Settings settings = read_settings(options.run_file(), facts);
  for (const std::string& warning : settings.warnings) notice("warning: " + warning);
  const Json resolved = to_json(settings.resolved);
  Json::Array schemes(facts.schemes.begin(), facts.schemes.end());
  const JsonOrigin origin{"the settings", Reason::kExperimentInvalid, ""};
  print(options.json ? Json::object({{"valid", true},
                                     {"target", meta.target},
                                     {"schemes", schemes},
                                     {"warnings", Json::array(settings.warnings)},
                                     {"settings", resolved}})
                           .dump()
                     : fmt::format("{}{} is valid for target {}\n",
                                   to_text(std::array{settings_table(Field(resolved, origin))}),
                                   one_line(options.run_file().string()), one_line(meta.target)));
  return kDone;
}

Setup setup_of(const Options& options, const Services& services, ThreadPool& pool) {
  const Meta meta = Meta::load(options.folder());
  return {options.folder(), meta, read_settings(options.run_file(), meta.facts(services)), services,
          pool};
}

void choose_profiler(const Options& options, Settings& settings) {
  if (options.method.empty() && options.ethos_u.empty()) return;
  if (options.method != "mlia")
    refuse(Reason::kUsage,
           options.method.empty() ? "--ethos-u needs a method"
                                  : "there is no method " + options.method,
           "give --method mlia");
  if (settings.backend != graph::Runtime::kTosa)
    refuse(Reason::kUsage, "--method mlia profiles a graph that was made for TOSA",
           "add `backend: tosa` to run.yaml");
  settings.ethos_u = options.ethos_u.empty() ? "ethos-u55-256" : options.ethos_u;
  graph::run_vendor_tool({"find", "mlia", settings.ethos_u});
}

JsonOrigin report_origin(const Options& options) {
  return {options.folder() / kReportFile, Reason::kFileCorrupt, "run the experiment again"};
}

int show(const Options& options, const Json& json) {
  const JsonOrigin origin = report_origin(options);
  const Field report(json, origin);
  const std::string& verdict = report.at("verdict").string();
  std::string text = to_text(report_tables(report));
  for (const Field& warning : report.at("warnings").items())
    text += fmt::format("warning: {}\n", one_line(warning.string()));
  text += fmt::format("{}: the pack is {}\n", verdict,
                      one_line((options.folder() / report.at("output").string()).string()));
  print(options.json ? json.dump() : text);
  return verdict == "pass" ? kDone : kNotPassed;
}

std::vector<std::string> chosen_components(const Options& options) {
  const std::vector<std::string> all = Meta::load(options.folder()).components;
  if (!options.component.empty() && std::ranges::count(all, options.component) == 0)
    refuse(Reason::kUsage, fmt::format("the model has no component \"{}\"", options.component),
           "its components are " + join(all));
  return options.component.empty() ? all : std::vector{options.component};
}

// Refuses a page that would replace something other than an earlier page.
Path page_for(const Options& options, std::string_view stem) {
  Path page =
      options.page.empty()
          ? options.folder() / fmt::format("{}{}{}.html", stem,
                                           options.component.empty() ? "" : "_", options.component)
          : options.page;
  for (const std::string_view text : {kCalibrationFile, kEvaluationFile})
    note_input(options.folder() / text);
  check_output(page, formats::kExperimentPage);
  return page;
}

int sensitivity(const Options& options, const Services& services) {
  constexpr std::size_t kRowsShown = 15;
  const std::vector<std::string> components = chosen_components(options);
  const Path page = page_for(options, "sensitivity");
  ThreadPool pool(options.threads);
  const Json json = measure_sensitivity(setup_of(options, services, pool), components);
  const JsonOrigin origin = report_origin(options);
  const Field report(json, origin);
  write_file(page, report_page(report, components));
  Json result = Json::object({{"page", page.string()}, {"components", Json::object()}});
  std::vector<Table> tables;
  for (const std::string& component : components) {
    const Field mix = report.at("sensitivity").at(component);
    result["components"][component] = mix.json();
    tables.push_back(sensitivity_table(mix, component, kRowsShown));
  }
  print(options.json
            ? result.dump()
            : fmt::format("{}Every layer is in {}\n", to_text(tables), one_line(page.string())));
  return kDone;
}

int visualize(const Options& options) {
  const Json json = read_report(options.folder());
  const JsonOrigin origin = report_origin(options);
  const std::vector<std::string> components = chosen_components(options);
  const std::string page = page_for(options, "report");
  write_file(page, report_page(Field(json, origin), components));
  print(options.json ? Json::object({{"page", page}}).dump() : one_line(page) + "\n");
  return kDone;
}

}  // namespace

void add_experiment_commands(const Command& program, const Services& services) {
  const Command group =
      program.subcommand("experiment", "Quantise and optimise a model, as a run.yaml describes",
                         "experiment create MODEL --steps aq,go,gq -o exp");
  const auto options = std::make_shared<Options>();
  const auto add = [&](const char* name, const char* help, const char* arguments,
                       const std::function<int()>& body) {
    const Command command =
        group.subcommand(name, help, fmt::format("experiment {} {}", name, arguments));
    command.flag("--json", "Print one JSON document", options->json);
    command.on_run(body);
    return command;
  };

  const Command creating = add("create", "Write a commented run.yaml in a new folder",
                               "MODEL --steps aq,go,gq -o exp --calibration mine.txt",
                               [options, &services] { return create(*options, services); });
  creating.text("MODEL", "",
                "A Hugging Face folder or id, a GGUF, .pt2 or ONNX file, a model_register.yaml, a "
                "pack, or fixture:NAME",
                options->model);
  creating.text("-o,--output", "DIR", "The experiment's folder", options->path, true);
  creating.text(
      "--steps", "STEPS",
      fmt::format("One of {} (default: the first that suits the model)", kSupportedSequences),
      options->steps);
  creating.choice<Algorithm>("--algorithm", "The first value of aq's algorithm (default GPTQ)",
                             options->algorithm);
  creating.choice<Scheme>("--scheme", "The first value of the steps' scheme", options->scheme);
  creating.text("--calibration", "FILE",
                "A text, or for a graph, safetensors or a folder (default: a small text, or noise)",
                options->calibration);
  creating.text("--evaluation", "FILE", "Other data, to evaluate on", options->evaluation);
  creating.repeated(
      "--accept-key", "KEY",
      "Open the model in spite of this unknown key of its settings; may be repeated",
      [options](const std::string& key) { options->source.accepted_keys.insert(key); });

  const Command validating =
      add("validate", "Check a run.yaml, and print every setting and where it came from",
          "exp/run.yaml", [options, &services] { return validate(*options, services); });
  validating.text("FILE", "", "A run.yaml, or its folder", options->path);
  for (const Command& command : {creating, validating})
    command.text("--target,--npu-target", "TARGET",
                 "Whose schemes apply (default: the experiment's, or cpu)", options->target);

  const Command running =
      add("run", "Run the steps, keeping finished work", "exp", [options, &services] {
        ThreadPool pool(options->threads);
        Setup setup = setup_of(*options, services, pool);
        choose_profiler(*options, setup.settings);
        return show(*options, run_experiment(setup));
      });
  running.text("--method", "METHOD", "mlia adds Vela's and MLIA's figures to the profile",
               options->method);
  running.text("--ethos-u", "NPU", "Which NPU those are for (default: ethos-u55-256)",
               options->ethos_u);
  const Command reporting = add("report", "Print the last run's tables", "exp", [options] {
    return show(*options, read_report(options->folder()));
  });
  const Command sensing = add("sensitivity", "Measure what each layer loses, and write a page",
                              "exp --component decode",
                              [options, &services] { return sensitivity(*options, services); });
  const Command drawing = add("visualize", "Write the last run as one HTML page", "exp -o exp.html",
                              [options] { return visualize(*options); });
  for (const Command& command : {running, reporting, sensing, drawing})
    command.text("DIR", "", "The experiment's folder", options->path);
  for (const Command& command : {running, sensing})
    command.size("-t,--threads", "Threads (default: every usable core)", options->threads, 1,
                 ThreadPool::kMaxThreads);
  for (const Command& command : {sensing, drawing}) {
    command.text("--component", "NAME", "Only this component", options->component);
    command.text("-o,--output", "FILE", "The page (default: in the experiment's folder)",
                 options->page);
  }
}

}  // namespace plangate
