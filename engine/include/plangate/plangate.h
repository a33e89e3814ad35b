// SPDX-License-Identifier: Apache-2.0
// plangate's C++ library. Link plangate::plangate. One object is for one thread at a time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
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
// The same, in spite of these unknown keys of the model's settings, as with --accept-key.
[[nodiscard, gnu::visibility("default")]] GateReport gate_accepting(
    const std::string& model, const Options& options, const std::vector<std::string>& only,
    const std::vector<std::string>& accepted_keys);

// A draw depends only on the seed and the position, so no batch and no machine can change it.
struct Sampling {
  double temperature = 0;  // 0 is greedy.
  std::size_t top_k = 0;   // 0 keeps all.
  double top_p = 1;
  std::uint64_t seed = 0;
};

// The token at `position`, from the one row of logits before it.
[[nodiscard, gnu::visibility("default")]] std::uint32_t sample(std::span<const float> logits,
                                                               const Sampling& sampling,
                                                               std::size_t position);

struct GenerateOptions {
  std::size_t max_tokens = 128;
  Sampling sampling = {};
  bool ignore_stop_tokens = false;
  // Gets each new token as it comes, with the whole characters that it completes. Give false to
  // stop. It may tokenize, but not run or change a sequence of the same model.
  std::function<bool(std::uint32_t token, std::string_view text)> on_token = {};
};

struct Generated {
  std::vector<std::uint32_t> ids;  // With the stop token, if one came.
  std::string text;
};

class Sequence;

enum class Want { kNothing, kLastBest, kLastLogits, kAllLogits };

// One sequence's share of a step.
struct Feed {
  Sequence* sequence = nullptr;
  std::span<const std::uint32_t> ids;
  Want want = Want::kLastLogits;
  bool generated =
      false;  // The model chose these. Only a pack with twin weights tells the difference.
};

// It lasts until the next call on the model or on any of its sequences. `best` may be fed to that
// call.
struct Prediction {
  std::span<const float> logits;        // [rows][vocabulary]
  std::span<const std::uint32_t> best;  // [rows]
};

// Weights on a target, which any number of sequences share. Copies are the same model, and it stays
// open while a sequence or a snapshot needs it. All of these are for one thread at a time.
class [[gnu::visibility("default")]] Model {
 public:
  // A pack, a Hugging Face folder or id, a GGUF file, or fixture:NAME.
  explicit Model(const std::string& model, const Options& options = {});
  // In spite of these unknown keys of its settings, as with --accept-key.
  Model(const std::string& model, const Options& options,
        const std::vector<std::string>& accepted_keys);
  Model(const Model&) = default;
  Model& operator=(const Model&) = default;

  [[nodiscard]] std::size_t vocabulary() const;
  [[nodiscard]] std::size_t context() const;
  [[nodiscard]] const std::vector<std::uint32_t>& stop_tokens() const;
  [[nodiscard]] std::vector<std::uint32_t> tokenize(std::string_view text) const;
  [[nodiscard]] std::string detokenize(std::span<const std::uint32_t> ids) const;

  // Appends each feed to its sequence, sharing each pass over the weights. A sequence gets the bits
  // that it would get alone. Bad input changes nothing. If the target fails, the sequences that had
  // begun are refused as `sequence-spoilt` until they are reset or restored.
  std::vector<Prediction> step(std::span<const Feed> feeds);

 private:
  friend class Sequence;
  struct State;
  std::shared_ptr<State> state_;
};

// A sequence's state, its drafter's included. Any sequence of the same model can take it up.
class Snapshot {
 public:
  Snapshot(const Snapshot&) = default;
  Snapshot& operator=(const Snapshot&) = default;

 private:
  friend class Sequence;
  struct State;
  explicit Snapshot(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  std::shared_ptr<const State> state_;
};

// One conversation.
class [[gnu::visibility("default")]] Sequence {
 public:
  // It holds `context` positions, or as many as the model has if that is fewer.
  explicit Sequence(const Model& model, std::size_t context = 4096);
  Sequence(Sequence && other) noexcept;
  Sequence& operator=(Sequence&& other) noexcept;
  ~Sequence();

  // What it has read.
  [[nodiscard]] std::span<const std::uint32_t> ids() const;
  // Reads the prompt after that, and continues it, with the plan's drafter if it has one. The last
  // new token is not read, so begin the next prompt with it.
  Generated generate(std::span<const std::uint32_t> prompt, const GenerateOptions& options = {});

  void reset();
  [[nodiscard]] Snapshot snapshot();
  void restore(const Snapshot& snapshot);

 private:
  friend class Model;
  struct State;
  std::unique_ptr<State> state_;
};

// A model with one sequence. Its target may also be "oracle".
class [[gnu::visibility("default")]] LanguageModel {
 public:
  // A pack, a Hugging Face folder or id, a GGUF file, or fixture:NAME. It holds `context`
  // positions, or as many as the model has if that is fewer.
  explicit LanguageModel(const std::string& model, const Options& options = {},
                         std::size_t context = 4096);
  // In spite of these unknown keys of its settings, as with --accept-key.
  LanguageModel(const std::string& model, const Options& options, std::size_t context,
                const std::vector<std::string>& accepted_keys);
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
