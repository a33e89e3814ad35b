// SPDX-License-Identifier: Apache-2.0
// What run.yaml and run.detail.yaml resolve to. docs/experiments.md describes each key.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/export/vendors.h"
#include "engine/graph/graph.h"
#include "gates/experiments/scheme.h"
#include "gates/report/metrics.h"

namespace plangate::experiments {

// A step, or the checkpoint after it. The input is the checkpoint before them all.
enum class Stage { kInput, kAdvancedQuantize, kGraphOptimize, kGraphQuantize };
constexpr auto enum_names(Stage /*unused*/) {
  return names("input_model", "advanced_quantize", "graph_optimize", "graph_quantize");
}

enum class Algorithm { kRtn, kAwq, kGptq, kAutoRound, kSmoothQuant };
constexpr auto enum_names(Algorithm /*unused*/) {
  return names("RTN", "AWQ", "GPTQ", "AUTOROUND", "SMOOTHQUANT");
}

enum class RangeMethod { kMinMax, kHistogram, kMovingAverage, kPercentile };
constexpr auto enum_names(RangeMethod /*unused*/) {
  return names("MINMAX", "HISTOGRAM", "MOVING_AVERAGE_MINMAX", "PERCENTILE");
}

// How much of a data set is used.
struct Sampling {
  std::int64_t samples = 64;  // The most; -1 for all.
  std::int64_t length = 256;  // Tokens in one, for a text.

  bool operator==(const Sampling&) const = default;
};

// One component's advanced_quantize.
struct Tuning {
  Algorithm algorithm = Algorithm::kRtn;
  Scheme scheme = Scheme::kW4A8Dynamic;
  std::int64_t group = 32;  // 0 for a whole row.
  RangeMethod method = RangeMethod::kMinMax;
  Sampling calibration;
  std::int64_t batch = 2;
  bool clip = true;          // AWQ
  double damping = 0.01;     // GPTQ
  bool act_order = true;     // GPTQ
  std::int64_t steps = 200;  // AUTOROUND
  double alpha = 0.5;        // SMOOTHQUANT

  bool operator==(const Tuning&) const = default;
};

// One component's graph_quantize.
struct Mixing {
  Scheme scheme = Scheme::kW8A8;
  Sampling calibration;
  bool greedy = false;
  std::optional<double> max_kld;
  std::optional<double> min_snr;
  std::optional<std::int64_t> max_bytes;
  graph::BufferType input_buffer = graph::BufferType::kInt8;  // A graph's edges.
  graph::BufferType output_buffer = graph::BufferType::kInt8;

  bool operator==(const Mixing&) const = default;
};

struct Checkpoint {
  std::string name;  // As it was asked for, in capitals.
  Stage stage = Stage::kInput;
};

struct Evaluation {
  Checkpoint model;
  Checkpoint baseline;
  Metric metric;
  std::optional<double> min;
  std::optional<double> max;
};

struct ResolvedSetting {
  std::string key;
  Json value;
  std::string origin;  // "run.yaml:7", or "default".
};

struct Settings {
  std::set<std::string> accepted_keys;  // Unknown keys of a language model's own settings.
  std::vector<Stage> steps;
  std::map<std::string, Tuning> tuning;  // By component.
  std::map<std::string, Mixing> mixing;
  std::vector<Checkpoint> profile;
  std::vector<Evaluation> evaluate;
  Sampling evaluation{16, 512};
  Json inference = Json::object();  // A graph's block, for its packs.
  std::optional<graph::Runtime> backend;
  std::string ethos_u;  // What Vela and MLIA profile for, if they are to.
  std::vector<ResolvedSetting> resolved;
  std::vector<std::string> warnings;
};

// What a run file is checked against.
struct Facts {
  bool language_model = true;
  std::vector<std::string> components{"prefill", "decode"};
  std::string target;
  std::vector<Scheme> schemes;
  bool model_known = true;  // Otherwise what suits either kind of model is accepted.
};

inline constexpr std::string_view kRunFile = "run.yaml";
inline constexpr std::string_view kDetailFile = "run.detail.yaml";

[[nodiscard]] bool is_supported_sequence(std::span<const Stage> steps);
inline constexpr std::string_view kSupportedSequences = "aq,go,gq; go,gq; aq; go; or gq";

// Also reads any run.detail.yaml beside it.
[[nodiscard]] Settings read_settings(const Path& run_file, const Facts& facts);

}  // namespace plangate::experiments
