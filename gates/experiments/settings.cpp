// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/settings.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "engine/graph/inference.h"
#include "gates/experiments/resolver.h"

namespace plangate::experiments {
namespace {

constexpr std::int64_t kMostSamples = 1'000'000;

// A step's value is a list that holds one mapping, or just the mapping.
Setting body_of(const Setting& step) {
  const std::vector<Setting> items = step.items();
  if (items.size() > 1)
    items[1].refuse_here("a step holds one mapping, and this is a second",
                         "remove this item's dash, so that its keys join the first");
  if (items.empty() || !items.front().has_value())
    return step.is_map() || !step.has_value() ? step : Setting();
  if (!items.front().is_map()) step.reject("a mapping of keys to values");
  return items.front();
}

class Reader {
 public:
  Reader(const Path& run_file, const Facts& facts)
      : facts_(facts), folder_(run_file.parent_path()), run_(run_file, Reason::kExperimentInvalid) {
    if (const Path path = run_file.parent_path() / kDetailFile; is_present(path))
      detail_file_.emplace(path, Reason::kExperimentInvalid);
  }

  Settings read() {
    const Setting root = run_.root();
    if (!root.has_value())
      root.refuse_here("the file has no settings", "write one with `plangate experiment create`");
    resolver_.require(root, "version", "add version: \"1.0\"");
    check_version(root["version"]);
    if (detail_file_) {
      check_version(detail_file_->root()["version"]);
      detail_ = detail_file_->root()["detail"];
    }
    read_machine();
    if (facts_.language_model) read_accepted_keys(root["accepted_keys"]);
    if (!facts_.language_model || !facts_.model_known) read_inference(root["inference"]);
    resolver_.require(root, "steps", "add steps, which may be " + std::string(kSupportedSequences));
    read_steps(root["steps"]);
    if (!facts_.language_model || !facts_.model_known) read_backend(root["backend"]);
    if (!settings_.steps.empty()) {
      for (const Setting& item : root["profile"].items())
        settings_.profile.push_back(checkpoint(item));
      resolver_.record("profile", Json::array(collect(settings_.profile, &Checkpoint::name)),
                       root["profile"]);
      read_evaluations(root["evaluate"]);
    } else {
      static_cast<void>(root["profile"].is_written() || root["evaluate"].is_written());
      if (root["steps"].is_written()) resolver_.refuse_objections();
    }
    run_.refuse_unknown_keys();
    if (detail_file_) detail_file_->refuse_unknown_keys();
    resolver_.refuse_objections();
    warn_of_mismatches();
    return settings_;
  }

 private:
  static void check_version(const Setting& version) {
    if (!version.has_value() || version.text() == "1.0" || version.text() == "1") return;
    refuse(
        Reason::kVersionUnsupported,
        fmt::format("{}: version is {}, and this build reads 1.0", version.where(), version.text()),
        "write version: \"1.0\", with plain quotes");
  }

  void read_machine() {
    const Places detail{"", {detail_}};
    resolver_.integer(detail["batch_size"], batch_, 1, 1024);
    std::string device = "cpu";
    resolver_.take(detail["gpu_device"], device, [](const Setting& place) {
      if (place.text() != "cpu" && place.text() != "CPU")
        place.refuse_here("gpu_device is " + place.text() + ", and experiments run only on the CPU",
                          "write gpu_device: cpu, or remove the key");
      return "cpu";
    });
  }

  void read_accepted_keys(const Setting& list) {
    for (const Setting& item : list.items()) settings_.accepted_keys.insert(item.text());
    resolver_.record("accepted_keys", Json::array(settings_.accepted_keys), list);
  }

  void read_inference(const Setting& block) {
    if (!block.has_value()) return;
    settings_.inference = graph::read_inference_block(block, folder_);
    const graph::Inference resolved = graph::resolve_inference({&settings_.inference, 1});
    settings_.warnings = resolved.warnings;
    for (Json values = resolved.to_json(); const auto& [key, value] : values.members())
      resolver_.record(
          "inference." + key, value,
          block[key].has_value() || !key.starts_with("handle_") ? block[key] : block["handle_all"]);
  }

  // Requires the steps to have been read.
  void read_backend(const Setting& place) {
    if (!place.has_value()) return;
    const auto backend = place.choice<graph::Runtime>();
    settings_.backend = backend;
    resolver_.record("backend", backend, place);
    if (backend == graph::Runtime::kOnnxRuntime || backend == graph::Runtime::kOpenVino) return;
    const std::vector<std::string_view> schemes =
        backend == graph::Runtime::kXnnpack
            ? std::vector<std::string_view>{"W8-A8", "W8-A8_dynamic", "W4-A8_dynamic"}
            : std::vector<std::string_view>{"W8-A8", "W8-A16"};
    for (const auto& [component, mixing] : settings_.mixing) {
      if (mixing.greedy || std::ranges::count(schemes, name_of(mixing.scheme)) == 0)
        resolver_.object(place,
                         fmt::format("the export for {} has no {}", name_of(backend),
                                     mixing.greedy ? "mixed precision" : name_of(mixing.scheme)),
                         "use one of " + join(schemes));
    }
  }

  void read_steps(const Setting& list) {
    if (list.is_map()) list.reject("a list, with a dash before each step");
    constexpr auto kSteps = names("advanced_quantize", "graph_optimize", "graph_quantize");
    std::vector<std::pair<Setting, Setting>> steps;  // Where each is named, and its value.
    for (const Setting& item : list.items()) {
      const auto members =
          item.is_map() ? item.members() : std::vector<std::pair<std::string, Setting>>();
      const std::string name = !item.is_map()    ? item.text()
                               : members.empty() ? ""
                                                 : members.front().first;
      const auto* known = std::ranges::find(kSteps, name);
      if (known == kSteps.end())
        item.refuse_here("there is no step \"" + name + "\"", "use one of " + join(kSteps));
      if (members.size() > 1)
        members[1].second.refuse_here(
            fmt::format("{} stands beside {}, not under it", members[1].first, name),
            "indent it under the step, or give it a dash of its own");
      settings_.steps.push_back(static_cast<Stage>(known - kSteps.begin() + 1));
      steps.emplace_back(item, members.empty() ? Setting() : members.front().second);
    }
    if (list.has_value() && !is_supported_sequence(settings_.steps))
      list.refuse_here(fmt::format("the steps cannot be [{}]", join(settings_.steps)),
                       fmt::format("use {}", kSupportedSequences));
    resolver_.record("steps", Json::array(settings_.steps), list);
    for (std::size_t i = 0; i < steps.size(); ++i)
      read_step(settings_.steps[i], steps[i].first, body_of(steps[i].second));
  }

  void read_step(Stage step, const Setting& item, const Setting& run) {
    const std::string name(name_of(step));
    const Setting detail = body_of(detail_[name + "[0]"]);
    if (step == Stage::kGraphOptimize) return;
    const bool advanced = step == Stage::kAdvancedQuantize;
    if (advanced && !facts_.language_model)
      item.refuse_here("advanced_quantize takes only a language model, and this is a graph",
                       "use the steps go,gq");
    const Setting named = run.has_value() ? run : item;
    if (!run.has_value())
      item.refuse_here(
          fmt::format("{} has no {}", name, advanced ? "algorithm or scheme" : "scheme"),
          "add them under the step");
    if (advanced)
      resolver_.require(named, "algorithm", "add one of " + join(enum_names(Algorithm{})));
    resolver_.require(named, "scheme", "add one of " + served());
    for (const Setting& level : {run, detail}) check_components(level["components"]);
    for (const std::string& component : facts_.components) {
      const Places places{
          fmt::format("{}.{}", name, component),
          {detail["components"][component], run["components"][component], detail, run}};
      if (advanced) {
        settings_.tuning[component] = tuning(places);
      } else {
        settings_.mixing[component] = mixing(places);
      }
    }
  }

  void check_components(const Setting& block) const {
    for (const auto& [name, place] : block.members()) {
      if (std::ranges::count(facts_.components, name) == 0)
        place.refuse_here("the model has no component \"" + name + "\"",
                          "its components are " + join(facts_.components));
    }
  }

  [[nodiscard]] std::string served() const {
    return facts_.schemes.empty() ? "none" : join(facts_.schemes);
  }

  void require_served(Scheme scheme, const Setting& place) {
    if (place.is_written() && std::ranges::count(facts_.schemes, scheme) == 0)
      resolver_.object(place, fmt::format("target {} lacks {}", facts_.target, name_of(scheme)),
                       "its schemes are: " + served(), Reason::kSchemeUnsupported);
  }

  Scheme scheme(const Places& places) {
    Scheme value = Scheme::kW8A8Dynamic;
    resolver_.choice(places["scheme"], value);
    require_served(value, places["scheme"].winner());
    return value;
  }

  void sampling(const Places& places, Sampling& value) {
    resolver_.take(places["num_samples"], value.samples, [](const Setting& place) {
      const std::int64_t count = place.integer(-1, kMostSamples);
      if (count == 0) place.reject("at least 1, or -1 for all");
      return count;
    });
    if (facts_.language_model) resolver_.integer(places["sequence_length"], value.length, 4, 32768);
  }

  Tuning tuning(const Places& places) {
    Tuning value{.batch = batch_};
    resolver_.choice(places["algorithm"], value.algorithm);
    value.scheme = scheme(places);
    read_weight(places["weight"], value);
    read_activation(places["activation"], value.scheme);
    const Places parameters = places["parameters"];
    if (value.algorithm != Algorithm::kRtn || is_static(value.scheme))
      sampling(parameters["calibration"], value.calibration);
    if (value.algorithm == Algorithm::kAwq || value.algorithm == Algorithm::kGptq)
      resolver_.flag(parameters["clip"], value.clip);
    if (value.algorithm == Algorithm::kAutoRound)
      resolver_.integer(parameters["steps"], value.steps, 0, 100'000);
    if (value.algorithm == Algorithm::kSmoothQuant)
      resolver_.number(parameters["alpha"], value.alpha, 0, 1);
    if (value.algorithm == Algorithm::kGptq) {
      resolver_.number(parameters["damping"], value.damping, 1e-6, 1);
      resolver_.flag(parameters["act_order"], value.act_order);
    }
    return value;
  }

  void read_weight(const Places& weight, Tuning& value) {
    constexpr auto kGrains = names("GROUP", "CHANNEL");
    std::string_view grain = kGrains[0];
    resolver_.take(weight["granularity"], grain,
                   [&](const Setting& place) { return kGrains.at(place.index_in(kGrains)); });
    value.group = grain == "CHANNEL" ? 0 : kind_of(value.scheme) == Kind::kI4 ? 32 : 128;
    const auto rank = [&](const char* key) {
      const Places places = weight[key];
      return std::ranges::find_if(places.each, &Setting::has_value) - places.each.begin();
    };
    if (const Setting size = weight["group_size"].winner();
        value.group == 0 && rank("group_size") <= rank("granularity"))
      resolver_.object(size, "CHANNEL granularity has one scale for a row, and so no group_size",
                       "remove group_size, or use granularity: GROUP");
    if (value.group != 0) {
      resolver_.take(weight["group_size"], value.group, [](const Setting& place) {
        return std::int64_t{32} << place.index_in(names("32", "64", "128"));
      });
    }
    resolver_.choice(weight["calibration_method"], value.method);
  }

  void read_activation(const Places& activation, Scheme scheme) {
    constexpr auto kGrains = names("TOKEN", "TENSOR");
    const std::string_view implied = kGrains.at(is_static(scheme) ? 1 : 0);
    std::string_view grain = implied;
    resolver_.take(activation["granularity"], grain,
                   [&](const Setting& place) { return kGrains.at(place.index_in(kGrains)); });
    if (grain != implied) {
      resolver_.object(
          activation["granularity"].winner(),
          fmt::format("{} has {} activations, not {}", name_of(scheme), implied, grain),
          "use TOKEN with a dynamic scheme, and TENSOR with a static one");
    }
    std::string_view method = "MINMAX";
    resolver_.take(activation["calibration_method"], method, [](const Setting& place) {
      constexpr auto kMethods = names("MINMAX");
      return kMethods.at(place.index_in(kMethods));
    });
  }

  Mixing mixing(const Places& places) {
    Mixing value{.scheme = scheme(places)};
    // Here null is a value, which turns it off.
    const Places mixed = places["automatic_mixed_precision"];
    Setting winner;
    for (const Setting& place : mixed.each) {
      if (place.has_value()) static_cast<void>(place.index_in(names("GREEDY", "null")));
      if (!winner.is_written()) winner = place;
    }
    value.greedy = winner.has_value() && winner.index_in(names("GREEDY", "null")) == 0;
    resolver_.record(mixed.key, value.greedy ? Json("GREEDY") : Json(), winner);
    if (value.greedy || is_static(value.scheme) || !facts_.language_model)
      sampling(places["calibration"], value.calibration);
    if (!facts_.language_model || (!facts_.model_known && places["edges"].winner().is_written())) {
      if (InputFormat{input_of(value.scheme)}.planes() == 2)
        value.input_buffer = value.output_buffer = graph::BufferType::kFloat32;
      resolver_.choice(places["edges"]["input"], value.input_buffer);
      resolver_.choice(places["edges"]["output"], value.output_buffer);
    }
    if (!value.greedy) return value;
    if (widened(value.scheme) == value.scheme)
      resolver_.object(winner, fmt::format("nothing is wider than {}", name_of(value.scheme)),
                       "use a narrower scheme, or null");
    require_served(widened(value.scheme), winner);
    resolver_.number(places["max_kld"], value.max_kld, 0, 1e3);
    resolver_.number(places["min_snr"], value.min_snr, -1e3, 1e3);
    resolver_.integer(places["max_bytes"], value.max_bytes, 1, std::int64_t{1} << 50);
    return value;
  }

  [[nodiscard]] Checkpoint checkpoint(const Setting& place) const {
    constexpr auto kNames = names("INPUT_MODEL", "ADVANCED_QUANTIZE", "GRAPH_OPTIMIZE",
                                  "GRAPH_QUANTIZE", "OUTPUT_MODEL");
    const std::size_t index = place.index_in(kNames);
    const Stage stage =
        index + 1 == kNames.size() ? settings_.steps.back() : static_cast<Stage>(index);
    if (stage != Stage::kInput && std::ranges::count(settings_.steps, stage) == 0)
      place.refuse_here(fmt::format("there is no checkpoint {}, as that step is not in the run",
                                    kNames.at(index)),
                        "add the step, or use OUTPUT_MODEL");
    return {std::string(kNames.at(index)), stage};
  }

  void read_evaluations(const Setting& list) {
    if (list.items().empty()) return;
    const Places detail{"evaluate", {detail_["evaluate"]}};
    if (!facts_.language_model) settings_.evaluation.samples = -1;
    sampling(detail, settings_.evaluation);
    for (std::size_t i = 0; const Setting& entry : list.items()) {
      const std::string key = fmt::format("evaluate[{}]", i++);
      if (!entry.is_map()) entry.reject("a mapping such as {model: output_model, metric: [SNR]}");
      resolver_.require(entry, "model", "add a checkpoint, such as model: output_model");
      if (entry["metric"].items().empty())
        resolver_.object(entry, "metric is missing", "add a list, such as metric: [SNR]");
      const Checkpoint model =
          entry["model"].has_value() ? checkpoint(entry["model"]) : Checkpoint();
      resolver_.record(key + ".model", model.name, entry["model"]);
      Checkpoint baseline{"INPUT_MODEL"};
      resolver_.take({key + ".baseline", {entry["baseline"], detail_["evaluate"]["baseline"]}},
                     baseline.name, [&](const Setting& place) {
                       baseline = checkpoint(place);
                       return std::string(baseline.name);
                     });
      Json::Array metrics;
      for (const Setting& item : entry["metric"].items()) {
        Evaluation& added =
            settings_.evaluate.emplace_back(Evaluation{model, baseline, metric(item)});
        metrics.emplace_back(added.metric);
        for (const auto& [side, bound] : {std::pair{"min", &added.min}, {"max", &added.max}}) {
          const Places places = Places{key, {entry}}[side][name_of(added.metric)];
          if (places.winner().is_written()) resolver_.number(places, *bound, -1e30, 1e30);
        }
      }
      resolver_.record(key + ".metric", metrics, entry["metric"]);
    }
  }

  [[nodiscard]] Metric metric(const Setting& place) const {
    const auto value = place.choice<Metric>();
    if ((facts_.model_known || !settings_.tuning.empty()) && !is_comparison(value) &&
        (value == Metric::kPerplexity) != facts_.language_model) {
      place.refuse_here(fmt::format("{} is not a metric of {}", name_of(value),
                                    facts_.language_model ? "a language model" : "a graph"),
                        facts_.language_model ? "use PPL, or a comparison such as KLD"
                                              : "use an accuracy, or a comparison such as SNR");
    }
    return value;
  }

  void warn_of_mismatches() {
    for (const auto& [component, tuned] : settings_.tuning) {
      const auto found = settings_.mixing.find(component);
      if (found == settings_.mixing.end() || found->second.scheme == tuned.scheme) continue;
      const Scheme last = found->second.scheme;
      settings_.warnings.push_back(fmt::format(
          "{}: advanced_quantize has {} and graph_quantize {}, so {}", component,
          name_of(tuned.scheme), name_of(last),
          kind_of(last) == kind_of(tuned.scheme)
              ? "the first's codes and scales are kept, with the second's activations"
              : "the weights are rounded again from floats, and the first's rounding is not used"));
    }
  }

  const Facts& facts_;
  Path folder_;
  YamlFile run_;
  std::optional<YamlFile> detail_file_;
  Setting detail_;
  Settings settings_;
  Resolver resolver_{settings_};
  std::int64_t batch_ = Tuning().batch;
};

}  // namespace

bool is_supported_sequence(std::span<const Stage> steps) {
  constexpr std::array kAll{Stage::kAdvancedQuantize, Stage::kGraphOptimize, Stage::kGraphQuantize};
  return steps.size() == 1 || (!steps.empty() && steps.size() <= kAll.size() &&
                               std::ranges::equal(steps, std::span(kAll).last(steps.size())));
}

Settings read_settings(const Path& run_file, const Facts& facts) {
  return Reader(run_file, facts).read();
}

}  // namespace plangate::experiments
