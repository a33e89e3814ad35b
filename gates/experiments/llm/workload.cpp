// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <limits>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/base/hash.h"
#include "engine/import/packer.h"
#include "engine/open/torch.h"
#include "gates/experiments/llm/steps.h"
#include "gates/experiments/llm/texts.h"
#include "gates/report/metrics.h"

namespace plangate::experiments {
namespace {

constexpr double kKeptOutputSnr = 100;  // In dB: what rounding in float32 leaves.
constexpr std::size_t kFewTokens = 8192;
constexpr std::array kComponents{"decode", "prefill"};

class LanguageModel final : public Workload {
 public:
  explicit LanguageModel(const Setup& setup)
      : setup_(setup),
        settings_(setup.settings),
        pool_(setup.pool),
        reference_(source_of(setup.meta.model, {.accepted_keys = settings_.accepted_keys},
                             setup.services)),
        source_(reference_.open()),
        texts_(source_, setup.folder) {
    notice_accepted_keys(source_.accepted_keys);
    for (const char* component : kComponents) candidates_.emplace(component, Candidate{source_});
  }

  [[nodiscard]] std::string model_stamp() const override {
    return reference_.identity + reference_.stamp;
  }
  [[nodiscard]] std::string calibration_stamp() const override {
    return to_hex(hash_bytes(bytes_of(texts_.calibration_tokens)));
  }
  [[nodiscard]] std::string evaluation_stamp() const override {
    return to_hex(hash_bytes(bytes_of(texts_.evaluation_tokens)));
  }

  [[nodiscard]] std::vector<std::string> remarks() const override {
    if (texts_.random)
      return {"the model has no tokenizer, so calibration and evaluation are on random ids"};
    std::vector<std::string> all;
    const bool calibrates =
        std::ranges::any_of(settings_.resolved, [](const ResolvedSetting& setting) {
          return setting.key.ends_with("calibration.num_samples");
        });
    if (!calibrates) return all;
    if (texts_.calibration_tokens.size() < kFewTokens)
      all.push_back(
          fmt::format("calibration.txt has only {} tokens; put 16,000 or more of your own text in "
                      "it for the best result",
                      texts_.calibration_tokens.size()));
    if (const double share = texts_.overlap(); share > 0.05 && !settings_.evaluate.empty())
      all.push_back(fmt::format(
          "{:.0f}% of evaluation.txt is also in calibration.txt, which flatters the metrics",
          100 * share));
    return all;
  }

  Json make(Stage stage, const Path& pack) override {
    if (stage == Stage::kAdvancedQuantize) return advanced_quantize(pack);
    if (stage == Stage::kGraphOptimize) return graph_optimize(pack);
    if (stage == Stage::kGraphQuantize) return graph_quantize(pack);
    assemble(source_, unquantised_entries(source_), {}, pack, pool_);
    return Json::object();
  }

  void adopt(Stage stage) override {
    for (auto& [component, candidate] : candidates_) {
      if (stage == Stage::kAdvancedQuantize) candidate = tuned(component);
      if (stage == Stage::kGraphOptimize) candidate.apply(folds_file(), Grid({}));
    }
  }

  [[nodiscard]] Json describe(const Path& folder) const override {
    const Pack pack = load_pack(folder);
    pack.container->verify(pool_);
    Json layers = Json::object();
    for (const Component component : all_of_enum<Component>()) {
      Json::Array own;
      for (const TensorSpec& spec : tensor_table(pack.plan.model)) {
        if (spec.use == Use::kParameter) continue;
        const TensorInfo& info = pack.plan.tensor(spec.name, component);
        own.push_back(Json::object(
            {{"name", spec.name},
             {"shape", Json::array(info.shape)},
             {"kind", plangate::describe(info.format)},
             {"activations", spec.use == Use::kLookup         ? "-"
                             : is_quantised(info.format.kind) ? name_of(info.input.scheme)
                                                              : "f32"},
             {"bytes", info.layout().bytes()},
             {"error", pack.container->at(info.name).fidelity.error}}));
      }
      layers[name_of(component)] = own;
    }
    return Json::object({{"bytes", pack.container->file().bytes().size()},
                         {"components_differ", pack.plan.components_differ()},
                         {"layers", layers}});
  }

  [[nodiscard]] std::vector<Score> evaluate(Json& data) const override {
    const Sequences sequences = texts_.evaluation(settings_.evaluation);
    const std::size_t length = sequences.front().size();
    const std::size_t tokens = sequences.size() * (length - 1 - length / 2);
    data = Json::object(
        {{"sequences", sequences.size()},
         {"sequence_length", length},
         {"tokens", tokens},
         {"summary",
          fmt::format("{} tokens of {}: the second halves of {} sequences", tokens,
                      texts_.random ? "random ids" : "evaluation.txt", sequences.size())}});
    return score_checkpoints(setup_, sequences);
  }

  [[nodiscard]] Json::Array profile(const Path& pack) const override {
    return profile_pack(load_pack(pack), pool_);
  }

  Mix mix(const std::string& component, const Mixing& mixing) override {
    const Candidate& candidate = candidates_.at(component);
    return mix_layers(setup_, candidate, mixing,
                      ranges(candidate, mixing.scheme, mixing.calibration),
                      texts_.calibration(mixing.calibration));
  }

 private:
  [[nodiscard]] bool tuned_alike() const {
    return settings_.tuning.empty() ||
           settings_.tuning.at("prefill") == settings_.tuning.at("decode");
  }
  [[nodiscard]] Path tuning_folder(const std::string& component) const {
    return setup_.job(Stage::kAdvancedQuantize) /
           (tuned_alike() ? "layers" : component + "_layers");
  }
  [[nodiscard]] Path folds_file() const {
    return setup_.job(Stage::kGraphOptimize) / "folds.safetensors";
  }
  [[nodiscard]] Ranges ranges(const Candidate& candidate, Scheme scheme,
                              const Sampling& sampling) const {
    return calibrate(candidate, scheme, texts_.calibration(sampling), setup_.folder / "calibrating",
                     pool_);
  }

  // Tunes whichever layers have not been.
  [[nodiscard]] Candidate tuned(const std::string& component) const {
    const Tuning& tuning = settings_.tuning.at(component);
    const Grid grid(tuning);
    Candidate candidate{source_};
    if (tuning.algorithm == Algorithm::kRtn) {
      candidate.round(grid);
      return candidate;
    }
    const Path folder = tuning_folder(component);
    for (std::size_t layer = 0; layer < source_.config.layers.size(); ++layer) {
      if (!is_present(layer_file(folder, layer))) {
        TuningJob{tuning, texts_.calibration(tuning.calibration), !tuned_alike(),
                  to_hex(hash_bytes(bytes_of(model_stamp())))}
            .save(folder);
        run_torch("tune", reference_, {"--job", folder, "--settings", settings_hash(folder)},
                  pool_.size());
      }
      candidate.apply(layer_file(folder, layer), grid);
    }
    return candidate;
  }

  Json advanced_quantize(const Path& pack) const {
    std::array<std::vector<PackEntry>, 2> entries;
    for (std::size_t i = 0; i < (tuned_alike() ? 1 : 2); ++i) {
      const Tuning& tuning = settings_.tuning.at(kComponents.at(i));
      const Candidate candidate = tuned(kComponents.at(i));
      entries.at(i) = quantised_entries(
          candidate, [&](const TensorSpec& /*spec*/) { return tuning.scheme; },
          ranges(candidate, tuning.scheme, tuning.calibration));
    }
    assemble(source_, entries[0], entries[1], pack, pool_);
    return Json::object();
  }

  // On a prompt that is long enough for prefill, and then on one that decode takes.
  [[nodiscard]] double snr_between(const Pack& before, const Pack& after) const {
    const std::vector<Token> tokens = texts_.calibration({1, 64}).front();
    CpuModel old_model(before, pool_, tokens.size());
    CpuModel new_model(after, pool_, tokens.size());
    Comparison comparison;
    for (const auto part : {std::span(tokens), std::span(tokens).first(4)})
      comparison.add_rows(old_model.logits(part), new_model.logits(part), source_.config.vocabulary,
                          pool_);
    return comparison.value(Metric::kSnr);
  }

  Json graph_optimize(const Path& pack) const {
    const Path previous = setup_.checkpoint(setup_.before(Stage::kGraphOptimize));
    Equalized folds = equalize(candidates_.at("decode"));
    Json folding = Json::object({{"name", "fold_scales"},
                                 {"places", folds.channels},
                                 {"result", "no float matrices are out of balance"}});
    if (folds.channels != 0) {
      Candidate candidate = candidates_.at("decode");
      candidate.scale(folds.changes.factors);
      assemble(source_, unquantised_entries(candidate.floats), {}, pack, pool_);
      const double snr = snr_between(load_pack(previous), load_pack(pack));
      put_figure(folding, "snr", snr);
      folding["result"] = snr >= kKeptOutputSnr ? "applied" : "undone, as it changed the output";
      if (!(snr >= kKeptOutputSnr)) folds = {};
    }
    if (folds.channels == 0)
      std::filesystem::copy(previous, pack,
                            std::filesystem::copy_options::recursive |
                                std::filesystem::copy_options::overwrite_existing);
    folds.changes.save(folds_file());
    return Json::object({{"rewrites", Json::Array{folding, check_fusions(load_pack(pack))}}});
  }

  // Deriving a plan fuses its launches. This proves the fusions on this model.
  [[nodiscard]] Json check_fusions(const Pack& fused) const {
    Pack unfused = fused;
    std::size_t saved = 0;
    for (LayerPlan& layer : unfused.plan.layers) {
      for (const Fusion& launch : std::exchange(layer.launches, {})) {
        saved += launch.tensors.size() - 1;
        for (const std::string& name : launch.tensors)
          layer.launches.push_back({launch.role, launch.op, {name}});
      }
    }
    const double snr = snr_between(unfused, fused);
    if (snr != std::numeric_limits<double>::infinity())
      refuse(Reason::kTargetFailed,
             fmt::format("fusing launches changed the logits, to an SNR of {:.1f} dB", snr),
             "run `plangate gate` on the checkpoint before this step");
    Json rewrite =
        Json::object({{"name", "fuse_launches"}, {"places", saved}, {"result", "applied"}});
    put_figure(rewrite, "snr", snr);
    return rewrite;
  }

  Json graph_quantize(const Path& pack) const {
    const bool alike =
        tuned_alike() && settings_.mixing.at("prefill") == settings_.mixing.at("decode");
    std::array<std::vector<PackEntry>, 2> entries;
    Json mixes = Json::object();
    for (std::size_t i = 0; i < (alike ? 1 : 2); ++i) {
      const Mixing& mixing = settings_.mixing.at(kComponents.at(i));
      const Candidate& candidate = candidates_.at(kComponents.at(i));
      const Ranges found = ranges(candidate, mixing.scheme, mixing.calibration);
      std::set<std::string> wide;
      if (mixing.greedy) {
        const Mix mix =
            mix_layers(setup_, candidate, mixing, found, texts_.calibration(mixing.calibration));
        wide = mix.widened;
        mixes[kComponents.at(i)] = mix.facts;
        if (alike) mixes["prefill"] = mix.facts;
      }
      entries.at(i) = quantised_entries(
          candidate,
          [&](const TensorSpec& spec) {
            return wide.contains(mixed_layer_of(spec)) ? widened(mixing.scheme) : mixing.scheme;
          },
          found);
    }
    assemble(source_, entries[0], entries[1], pack, pool_);
    return Json::object({{"mixed", mixes}});
  }

  const Setup& setup_;
  const Settings& settings_;
  ThreadPool& pool_;
  SourceRef reference_;
  Source source_;
  Texts texts_;
  std::map<std::string, Candidate> candidates_;  // By component, as of the last stage adopted.
};

}  // namespace

std::unique_ptr<Workload> language_model_workload(const Setup& setup) {
  return std::make_unique<LanguageModel>(setup);
}

}  // namespace plangate::experiments
