// SPDX-License-Identifier: Apache-2.0
// Any mix of narrow and wide layers runs from one pack, whose twins are the wide ones.
#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/output.h"
#include "gates/experiments/llm/steps.h"
#include "gates/report/metrics.h"

namespace plangate::experiments {
namespace {

constexpr std::size_t kTokensInSequence = 256;
constexpr std::size_t kCheckedSequences = 4;

class MixedLanguageModel final : public MixedModel {
 public:
  MixedLanguageModel(const Setup& setup, const Candidate& candidate, Scheme scheme,
                     const Ranges& ranges, Sequences sequences)
      : pool_(setup.pool), config_(candidate.floats.config), folder_(setup.folder / "mixed") {
    const auto entries = [&](Scheme own) {
      return quantised_entries(
          candidate, [=](const TensorSpec& /*spec*/) { return own; }, ranges);
    };
    assemble(candidate.floats, entries(scheme), entries(widened(scheme)), folder_.path(), pool_);
    list_layers(load_pack(folder_.path()).plan);

    for (std::vector<Token>& sequence : sequences)
      sequence.resize(std::min(sequence.size(), kTokensInSequence));
    probed_ = {sequences.front()};
    const std::size_t others = std::min(kCheckedSequences, sequences.size() - 1);
    for (std::size_t i = 1; i <= others; ++i)
      checked_.push_back(sequences[i * (sequences.size() - 1) / others]);
    if (checked_.empty()) checked_ = probed_;
    widest_ = logits(mixed(std::vector<bool>(layers.size(), true)), probed_);
    original_ = logits(load_pack(setup.checkpoint(Stage::kInput)), checked_);
  }

  Quality probe(const std::vector<bool>& wide) override {
    return compare(widest_, logits(mixed(wide), probed_));
  }
  Quality check(const std::vector<bool>& wide) override {
    return compare(original_, logits(mixed(wide), checked_));
  }

 private:
  void list_layers(const Plan& plan) {
    for (const TensorSpec& spec : tensor_table(config_)) {
      const std::size_t bytes = plan.tensor(spec.name).layout().bytes();
      if (!takes_scheme(spec)) {
        other_bytes += bytes;
        continue;
      }
      const auto found = std::ranges::find(layers, mixed_layer_of(spec), &MixedLayer::name);
      index_of_[spec.name] = found - layers.begin();
      MixedLayer& layer =
          found != layers.end() ? *found : layers.emplace_back(MixedLayer{mixed_layer_of(spec)});
      layer.narrow_bytes += bytes;
      layer.wide_bytes += plan.tensor(spec.name, Component::kPrefill).layout().bytes();
    }
  }

  [[nodiscard]] Pack mixed(const std::vector<bool>& wide) const {
    const auto container = std::make_shared<Container>(
        folder_.path() / kContainerFile,
        [&](std::string_view name) { return wide[index_of_.at(std::string(name))]; });
    return {folder_.path(), container, derive_plan(config_, container->index())};
  }

  [[nodiscard]] std::vector<float> logits(Pack pack, const Sequences& sequences) const {
    CpuModel model(std::move(pack), pool_, sequences.front().size());
    std::vector<float> all = model.logits(sequences.front());
    for (const std::vector<Token>& sequence : std::span(sequences).subspan(1)) {
      const std::vector<float> own = model.logits(sequence);
      all.insert(all.end(), own.begin(), own.end());
    }
    return all;
  }

  [[nodiscard]] Quality compare(std::span<const float> reference,
                                std::span<const float> output) const {
    Comparison comparison;
    comparison.add_rows(reference, output, config_.vocabulary, pool_);
    return {comparison.value(Metric::kKld), comparison.value(Metric::kSnr)};
  }

  ThreadPool& pool_;
  const ModelConfig& config_;
  TempFolder folder_;
  std::map<std::string, std::size_t> index_of_;  // Of each matrix's layer.
  Sequences probed_;
  Sequences checked_;
  std::vector<float> widest_;
  std::vector<float> original_;
};

}  // namespace

std::string mixed_layer_of(const TensorSpec& spec) {
  return spec.expert ? layer_tensor(spec.layer, name_of(spec.role)) : spec.name;
}

Mix mix_layers(const Setup& setup, const Candidate& candidate, const Mixing& mixing,
               const Ranges& ranges, const Sequences& sequences) {
  MixedLanguageModel model(setup, candidate, mixing.scheme, ranges, sequences);
  return choose_mix(model, mixing);
}

}  // namespace plangate::experiments
