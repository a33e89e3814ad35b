// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/folder.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <optional>
#include <thread>
#include <utility>

#include "engine/base/output.h"
#include "engine/base/progress.h"

namespace plangate::experiments {
namespace {

constexpr std::string_view kMetaFormat = "plangate.experiment";

std::string step_text(const Facts& facts, Stage step, Algorithm algorithm, Scheme scheme) {
  const std::string choices =
      fmt::format("    # Target {} has {}.\n", facts.target, join(facts.schemes));
  if (step == Stage::kGraphOptimize)
    return "# Rewrites that are checked to keep the output. It has no settings.\n- "
           "graph_optimize:\n";
  if (step == Stage::kAdvancedQuantize) {
    return fmt::format(
        "# Rounds the weights, a block at a time, calibrated on calibration.txt.\n- "
        "advanced_quantize:\n"
        "    # One of {}.\n  - algorithm: {}\n{}    scheme: {}\n",
        join(enum_names(algorithm)), name_of(algorithm), choices, name_of(scheme));
  }
  return fmt::format(
      "# Sets each layer's scheme, and calibrates any static scales.\n- graph_quantize:\n{}  - "
      "scheme: {}\n"
      "    # GREEDY widens the most sensitive layers, until max_kld, min_snr or max_bytes is "
      "reached.\n"
      "    automatic_mixed_precision: null\n{}",
      choices, name_of(scheme),
      facts.components.size() < 2
          ? ""
          : fmt::format("    # A component ({}) may have settings of its own:\n    # components:\n "
                        "   #   {}: {{scheme: W8-A8_dynamic}}\n",
                        join(facts.components), facts.components.front()));
}

}  // namespace

void Meta::save(const Path& folder) const {
  write_file(folder / kMetaFile, Json::object({{"format", kMetaFormat},
                                               {"version", 1},
                                               {"model", model},
                                               {"target", target},
                                               {"language_model", language_model},
                                               {"components", Json::array(components)},
                                               {"calibration", calibration},
                                               {"evaluation", evaluation}})
                                     .dump());
}

Meta Meta::load(const Path& folder) {
  const JsonOrigin origin{folder / kMetaFile, Reason::kExperimentInvalid,
                          "make an experiment with `plangate experiment create MODEL -o DIR`"};
  if (!is_present(origin.file))
    refuse(Reason::kFileMissing, fmt::format("{} does not exist", origin.file), origin.remedy);
  const Json json = read_json(origin.file);
  const Field root(json, origin);
  root.format_version(kMetaFormat, 1);
  root.allow_only({"format", "version", "model", "target", "language_model", "components",
                   "calibration", "evaluation"});
  Meta meta{root.at("model").string(),           root.at("target").string(),
            root.at("language_model").boolean(), {},
            root.string_or("calibration", ""),   root.string_or("evaluation", "")};
  meta.components = collect(root.at("components").items(), &Field::string);
  if (meta.components.empty() || (meta.language_model && meta.components != Meta().components))
    root.at("components").reject("the model's components");
  return meta;
}

Facts Meta::facts(const Services& services) const {
  ThreadPool pool(1);
  return {language_model, components, target, schemes_of(*services.target(target, {})({pool}))};
}

std::string run_file_for(const Facts& facts, std::span<const Stage> steps, Algorithm algorithm,
                         Scheme scheme, const std::set<std::string>& accepted_keys) {
  std::string text = fmt::format(
      "# `plangate experiment validate` checks this file, and prints every setting with its "
      "origin.\n"
      "# Finer settings go in {}, beside it.\nversion: \"1.0\"\n\n",
      kDetailFile);
  if (!accepted_keys.empty())
    text += fmt::format(
        "# Unknown keys of the model's settings, which are not applied.\n"
        "accepted_keys: {}\n\n",
        Json::array(accepted_keys).dump_compact());
  text += "steps:\n";
  for (const Stage step : steps) text += step_text(facts, step, algorithm, scheme);
  text +=
      "\n# A checkpoint is INPUT_MODEL, OUTPUT_MODEL, or a step's name.\nprofile: [INPUT_MODEL, "
      "OUTPUT_MODEL]\n\n"
      "# SNR, MSE, MAE, KLD, KURTOSIS and PCTL_MAX compare a checkpoint with INPUT_MODEL.\n"
      "# A bound, such as `min: {SNR: 20}` or `max: {KLD: 0.1}`, makes the experiment a "
      "gate.\nevaluate:\n";
  return text + (facts.language_model ? "- {model: input_model, metric: [PPL]}\n- {model: "
                                        "output_model, metric: [SNR, KLD, PPL]}\n"
                                      : "- {model: output_model, metric: [SNR]}\n");
}

Descriptor lock_experiment(const Path& folder) {
  std::optional<Descriptor> lock = try_lock_file(folder / ".lock");
  if (!lock)
    refuse(Reason::kExperimentBusy, fmt::format("another process is running {}", folder.string()),
           "wait for it, or stop it; its finished work is kept");
  return *std::move(lock);
}

Descriptor lock_job(const Path& folder) {
  constexpr double kPatienceSeconds = 5;
  for (const Stopwatch clock; clock.seconds() < kPatienceSeconds;
       std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
    Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (lock.get() < 0) return lock;
    if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) continue;
    // Its last holder may have put another folder in its place.
    struct stat locked {};
    struct stat named {};
    if (fstat(lock.get(), &locked) == 0 && stat(folder.c_str(), &named) == 0 &&
        locked.st_ino == named.st_ino)
      return lock;
  }
  refuse(Reason::kExperimentBusy, fmt::format("another process is working in {}", folder.string()),
         "wait for that plangate-torch, or stop it; its finished layers are kept");
}

}  // namespace plangate::experiments
