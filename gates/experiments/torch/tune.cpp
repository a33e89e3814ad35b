// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/torch/tune.h"

#include <ATen/Parallel.h>
#include <fmt/core.h>

#include <map>
#include <string>
#include <vector>

#include "engine/base/progress.h"
#include "engine/contract/forward.h"
#include "gates/experiments/folder.h"
#include "gates/experiments/llm/tuning_job.h"
#include "gates/experiments/torch/algorithms.h"

namespace plangate::experiments {
namespace {

class Tuner {
 public:
  Tuner(const Source& source, const Path& folder, const std::string& settings)
      : folder_(folder),
        settings_(settings),
        job_(TuningJob::load(folder)),
        tuning_(job_.tuning),
        grid_(tuning_),
        original_{source},
        tuned_{source},
        length_(of(job_.calibration.front().size())) {}

  void run() {
    const ModelConfig& config = original_.floats.config;
    std::vector<Tensor> embedded;
    for (const std::vector<Token>& sequence : job_.calibration) {
      check_tokens(sequence, config.vocabulary, 0, config.context);
      embedded.push_back(oracle::Layers(original_.floats, at::kFloat).embed(sequence));
    }
    floats_ = rounded_ = at::stack(embedded);
    embedded.clear();
    const bool follows_rounding =
        tuning_.algorithm == Algorithm::kGptq || tuning_.algorithm == Algorithm::kAutoRound;
    Progress progress(std::string(name_of(tuning_.algorithm)));
    for (std::size_t layer = 0; layer < config.layers.size(); ++layer) {
      const Path file = layer_file(folder_, layer);
      Block block(original_, layer, length_);
      if (!is_present(file)) {
        tune_block(block, layer);
        check_settings(folder_, settings_);
        block.changes.save(file);
      } else if (tuning_.algorithm != Algorithm::kGptq) {
        floats_ = block.run(floats_, tuning_.batch);
      }
      tuned_.apply(file, grid_);
      if (follows_rounding) rounded_ = Block(tuned_, layer, length_).run(rounded_, tuning_.batch);
      for (const auto& mapped : tuned_.floats.files) mapped->release_pages();
      progress.update(layer + 1, config.layers.size());
    }
  }

 private:
  void tune_block(Block& block, std::size_t layer) {
    std::map<std::string, Rounded>& rounded = block.changes.rounded;
    if (tuning_.algorithm == Algorithm::kAutoRound) {
      floats_ = finite(block.run(floats_, tuning_.batch), layer);
      return auto_round(block, grid_, rounded_, floats_, tuning_);
    }
    if (tuning_.algorithm == Algorithm::kGptq) {
      finite(block.observe(rounded_, tuning_.batch, true), layer);
      for (const std::string& name : block.matrices)
        rounded[name] =
            gptq(grid_, block.weights.at(name), block.statistics(name).hessian, tuning_);
      return;
    }
    const bool awq = tuning_.algorithm == Algorithm::kAwq;
    floats_ = finite(block.observe(floats_, tuning_.batch, awq), layer);
    for (const FoldSite& site : fold_sites(original_.floats.config, layer)) {
      if (site.crosses_cache && job_.shares_cache) continue;
      block.fold(site, awq ? awq_scales(block, site, grid_)
                           : smoothing_scales(block, site, tuning_.alpha));
    }
    const LayerSpec spec = layer_specs(original_.floats.config).at(layer);
    for (const std::string& name : block.matrices) {
      // Queries and keys meet in a product, where clipping does harm that their own error hides.
      const bool clips = awq && tuning_.clip && name != spec.tensor(Slot::kQuery) &&
                         name != spec.tensor(Slot::kKey);
      rounded[name] =
          clips ? round_clipped(grid_, block.weights.at(name), block.statistics(name).hessian)
                : round_to_nearest(grid_, block.weights.at(name));
    }
  }

  static Tensor finite(Tensor outputs, std::size_t layer) {
    if (!outputs.isfinite().all().item<bool>())
      refuse(Reason::kLogitsNotFinite,
             fmt::format("layer {} overflows on the calibration text", layer),
             "check the model with `plangate gate --only math`");
    return outputs;
  }

  const Path& folder_;
  const std::string& settings_;
  const TuningJob job_;
  const Tuning& tuning_;
  const Grid grid_;
  const Candidate original_;
  Candidate tuned_;
  Size length_;
  // The next layer's inputs, [sequences][length][hidden]: in the float model, and in the one that
  // is rounded so far.
  Tensor floats_;
  Tensor rounded_;
};

}  // namespace

void tune(const Source& source, const Path& folder, const std::string& settings,
          std::size_t threads) {
  const Descriptor lock = lock_job(folder / "..");
  const std::string own = settings.empty() ? settings_hash(folder) : settings;
  check_settings(folder, own);
  at::set_num_threads(static_cast<int>(threads));
  Tuner(source, folder, own).run();
}

}  // namespace plangate::experiments
