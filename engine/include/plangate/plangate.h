// SPDX-License-Identifier: Apache-2.0
// plangate's C++ library. Link plangate::plangate. One object is for one thread at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace plangate::api {

// Every failure that bad input can cause. docs/reference.md lists the names, which are stable.
class [[gnu::visibility("default")]] Refusal : public std::runtime_error {
 public:
  Refusal(std::string refusal_name, const std::string& detail, std::string way_out)
      : std::runtime_error(detail), name(std::move(refusal_name)), remedy(std::move(way_out)) {}

  std::string name;
  std::string remedy;
};

// As on the command line.
struct Options {
  std::string target = "cpu";
  std::size_t threads = 0;  // 0 for every usable core.
  std::vector<std::string> trust;
};

struct GateReport {
  bool passed = false;
  std::string verdict;  // One line.
  std::string json;     // docs/schemas/report.schema.json
};

// Runs the named gates, or the model's default ones.
[[nodiscard, gnu::visibility("default")]] GateReport gate(
    const std::string& model, const Options& options = {},
    const std::vector<std::string>& only = {});

class [[gnu::visibility("default")]] LanguageModel {
 public:
  // A pack, a Hugging Face folder or id, a GGUF file, or fixture:NAME. It holds `context`
  // positions, or as many as the model has if that is fewer.
  explicit LanguageModel(const std::string& model, const Options& options = {},
                         std::size_t context = 4096);
  LanguageModel(LanguageModel && other) noexcept;
  LanguageModel& operator=(LanguageModel&& other) noexcept;
  ~LanguageModel();

  [[nodiscard]] std::vector<std::uint32_t> tokenize(std::string_view text) const;
  // Each of these starts a new sequence. Logits are [ids][vocabulary].
  [[nodiscard]] std::vector<float> logits(std::span<const std::uint32_t> ids);
  // Greedy, until a stop token or `max_tokens`.
  [[nodiscard]] std::string generate(std::string_view prompt, std::size_t max_tokens);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// real = (code - zero_point) * scale
struct QuantParameters {
  float scale = 1;
  int zero_point = 0;
};

enum class ElementType { kFloat32, kBf16, kInt8 };

// A graph's output. Its bytes are the graph's own buffer, and last until the next run.
struct Tensor {
  std::string name;
  ElementType type = ElementType::kFloat32;
  std::vector<std::size_t> shape;  // As the bytes lie, with any padding.
  std::size_t channel_axis = 0;
  std::size_t channels = 0;  // Without the padding.
  bool nhwc = false;
  std::optional<QuantParameters> quant;  // For int8.
  std::span<const std::byte> bytes;
};

struct GraphOptions {
  Options run;
  std::string component;  // May be empty if the model has only one.
  std::string config;     // A file with an `inference:` block, as `infer --config` takes.
  // Sets the four handle_ flags, over the file's.
  std::optional<bool> handle_all;
};

class [[gnu::visibility("default")]] Graph {
 public:
  struct Input {
    std::string name;
    std::vector<std::size_t> shape;
  };

  // A .pt2 or ONNX file, a folder with graphs.json, or a pack.
  explicit Graph(const std::string& model, const GraphOptions& options = {});
  Graph(Graph && other) noexcept;
  Graph& operator=(Graph&& other) noexcept;
  ~Graph();

  [[nodiscard]] std::vector<Input> inputs() const;
  // From safetensors, or from a PNG or JPEG with the model's preprocessing.
  [[nodiscard]] std::vector<std::vector<float>> read_inputs(const std::string& file) const;
  [[nodiscard]] std::vector<Tensor> run(const std::vector<std::vector<float>>& inputs);

  // The embedded ones. A tensor that has none is refused: there are no defaults.
  [[nodiscard]] QuantParameters quant_parameters(std::string_view tensor) const;
  [[nodiscard]] const std::vector<std::string>& labels() const;
  // Of the `inference:` block, and of each scale that is overridden.
  [[nodiscard]] std::vector<std::string> warnings() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace plangate::api
