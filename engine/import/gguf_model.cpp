// SPDX-License-Identifier: Apache-2.0
// Undoes what conversion to GGUF changed, to reach the neutral form.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/progress.h"
#include "engine/import/chat.h"
#include "engine/import/gguf.h"
#include "engine/import/gguf_names.h"
#include "engine/import/gguf_rotation.h"
#include "engine/import/keys.h"
#include "engine/import/pb16i.h"
#include "engine/import/sampling.h"
#include "engine/import/stops.h"

namespace plangate {
namespace {

const Family& family_in(const Gguf& file) {
  const std::string_view architecture = file.string("general.architecture");
  std::vector<std::string_view> supported;
  for (const Family& family : kFamilies) {
    if (family.gguf_architecture == architecture || is_listed(architecture, family.gguf_aliases))
      return family;
    if (std::ranges::count(supported, family.gguf_architecture) == 0)
      supported.push_back(family.gguf_architecture);
  }
  refuse(Reason::kArchitectureUnknown,
         fmt::format("{}: general.architecture is \"{}\"; the supported ones are {}", file.origin(),
                     architecture, join(supported)),
         "use a model of one of those families");
}

class Reader {
 public:
  Reader(const Gguf& file, const TensorFiles& tensors)
      : file_(file), files_(tensors.files), picker_(tensors), family_(family_in(file)) {
    read_config();
  }

  Source read() {
    Source source{.origin = file_.origin(), .rope = rope_, .files = files_};
    source.tensors = read_rotation(file_, config_);
    for (const TensorSpec& spec : tensor_table(config_)) {
      if (!source.tensors.contains(spec.name))
        source.tensors[spec.name] = is_rope(spec.name) ? frequencies(spec) : neutral(spec);
    }
    // The blocks after the model's own are a draft head's. Only a whole first one is read.
    for (std::size_t block = config_.layers.size(); block < size("block_count"); ++block)
      skipped_.push_back(fmt::format("blk.{}.", block));
    picker_.refuse_leftovers([&](std::string_view name) {
      return is_listed(name, "blk.* output* rope_* token_embd* position_embd*") &&
             std::ranges::none_of(
                 skipped_, [&](const std::string& prefix) { return name.starts_with(prefix); });
    });
    source.config = config_;
    return source;
  }

 private:
  [[nodiscard]] std::string key(std::string_view name) const {
    return fmt::format("{}.{}", architecture_, name);
  }
  [[nodiscard]] std::size_t size(std::string_view name,
                                 std::optional<std::size_t> absent = std::nullopt) const {
    return file_.size(key(name), absent);
  }
  [[nodiscard]] double number(std::string_view name,
                              std::optional<double> absent = std::nullopt) const {
    return file_.number(key(name), absent);
  }
  [[nodiscard]] std::size_t positive(std::string_view name,
                                     std::optional<std::size_t> absent = std::nullopt) const {
    if (size(name, absent) == 0) file_.reject(key(name), "above 0");
    return size(name, absent);
  }

  // Exports have these settings, and must keep their results.
  void note_unlike_llama_cpp(std::string_view what) const {
    notice(fmt::format("{} asks for {}, which llama.cpp does not apply", file_.origin(), what));
  }

  // Empty unless the key is a list, which must then have a value for each layer.
  [[nodiscard]] std::vector<double> for_each_layer(std::string_view name,
                                                   std::size_t layers) const {
    if (!file_.has(key(name))) return {};
    std::vector<double> values = file_.numbers(key(name));
    if (values.size() == 1) return {};
    if (values.size() != layers && values.size() != size("block_count"))
      file_.reject(key(name), fmt::format("one number, or one for each of {} layers", layers));
    values.resize(layers);
    return values;
  }

  // A hybrid's file may mark each layer, or give DeltaNet's no heads, or give only an interval.
  void read_layers(std::size_t layers) {
    config_.layers.assign(layers, Mixer::kAttn);
    if (!family_.has_delta_net()) return;
    const std::vector<double> marks = for_each_layer("attention.recurrent_layers", layers);
    const std::vector<double> heads = for_each_layer("attention.head_count_kv", layers);
    const bool by_heads = std::ranges::count(heads, 0) != 0;
    const std::size_t interval =
        positive("full_attention_interval", family_.default_attention_interval);
    for (std::size_t i = 0; i < layers; ++i) {
      if (!marks.empty() ? marks[i] != 0 : by_heads ? heads[i] == 0 : (i + 1) % interval != 0)
        config_.layers[i] = Mixer::kGdn;
    }
  }

  // A count that the attention layers share, whatever the others have.
  [[nodiscard]] std::size_t head_count(std::string_view name,
                                       std::optional<std::size_t> absent = std::nullopt) const {
    const std::vector<double> values = for_each_layer(name, config_.layers.size());
    if (values.empty()) return positive(name, absent);
    const std::size_t first = first_layer(Mixer::kAttn);
    const double count = first < values.size() ? values[first] : std::max(1.0, values.back());
    for (std::size_t i = first; i < values.size(); ++i) {
      if (config_.layers[i] == Mixer::kAttn && values[i] != count)
        refuse(Reason::kFeatureUnsupported,
               fmt::format("{}: {} differs between attention layers", file_.origin(), key(name)),
               "use a model whose layers are alike");
    }
    if (!(count >= 1 && count <= kMaxHeads) || count != std::floor(count))
      file_.reject(key(name), fmt::format("from 1 to {} in each attention layer", kMaxHeads));
    return static_cast<std::size_t>(count);
  }

  [[nodiscard]] std::size_t first_layer(Mixer mixer) const {
    return std::ranges::find(config_.layers, mixer) - config_.layers.begin();
  }

  void refuse_unsupported() const {
    const auto require = [&](bool holds, std::string_view name, std::string_view what) {
      if (!holds)
        refuse(Reason::kFeatureUnsupported,
               fmt::format("{}: {} ({}) is not supported", file_.origin(), what, key(name)),
               "use a model without it");
    };
    require(number("attention.causal", 1) != 0, "attention.causal", "attention to later tokens");
    const std::size_t head_dim = config_.attention.head_dim;
    require(size("attention.value_length", head_dim) == head_dim, "attention.value_length",
            "a value that is not as long as its key");
    require(
        number("ssm.v_head_reordered", 1) != 0 || config_.gdn.key_heads == config_.gdn.value_heads,
        "ssm.v_head_reordered", "another order of value heads");
  }

  void read_experts(const FamilyExperts& kind) {
    MoeConfig& moe = config_.moe;
    moe.experts = positive("expert_count");
    moe.active = size("expert_used_count");
    moe.width = size("expert_feed_forward_length");
    moe.shared_width = kind.shared ? size("expert_shared_feed_forward_length") : 0;
    // The second is Ollama's key.
    moe.normalise = number("expert_weights_norm", number("norm_top_k_prob", 1)) != 0;
    if (!moe.normalise) note_unlike_llama_cpp("experts' weights that are not normalised");
    for (std::size_t layer = 0; layer < config_.layers.size(); ++layer) {
      if (picker_.has(fmt::format("blk.{}.ffn_down.weight", layer))) moe.dense_layers.insert(layer);
    }
  }

  void read_config() {
    if (!family_.experts && size("expert_count", 0) != 0) {
      refuse(Reason::kFeatureUnsupported,
             fmt::format("{}: experts in the {} architecture are not supported", file_.origin(),
                         family_.gguf_architecture),
             "use a qwen3moe or qwen35moe model, or a dense one");
    }
    const std::size_t draft_blocks = size("nextn_predict_layers", 0);
    if (size("block_count") <= draft_blocks || size("block_count") > kMaxLayers)
      file_.reject(key("block_count"), fmt::format("from {} to {}", draft_blocks + 1, kMaxLayers));
    read_layers(size("block_count") - draft_blocks);

    const SourceTensor* embedding = picker_.peek("token_embd.weight");
    config_.vocabulary = embedding != nullptr ? embedding->rows() : 1;
    config_.hidden = size("embedding_length");
    set_family(config_, family_);
    if (architecture_ == families::kBitnetWithSilu) config_.style.activation = Nonlinearity::kSilu;
    if (family_.experts) read_experts(*family_.experts);
    if (config_.moe.experts == 0 || !config_.moe.dense_layers.empty())
      config_.ffn = size("feed_forward_length");
    config_.context = size("context_length");
    config_.norm_epsilon =
        static_cast<float>(number(config_.style.layer_norm ? "attention.layer_norm_epsilon"
                                                           : "attention.layer_norm_rms_epsilon"));
    config_.tied_head = !picker_.has("output.weight");
    config_.ffn_bias = picker_.has("blk.0.ffn_up.bias");

    AttentionConfig& attention = config_.attention;
    attention.heads = head_count("attention.head_count");
    attention.kv_heads = head_count("attention.head_count_kv", attention.heads);
    attention.head_dim = size("attention.key_length", config_.hidden / attention.heads);
    attention.query_gain = gguf_query_gain(config_);
    const auto has = [&](std::string_view name) {
      return picker_.has(fmt::format("blk.{}.{}", first_layer(Mixer::kAttn), name));
    };
    attention.qkv_bias = family_.qkv_bias.value || has("attn_q.bias") || has("attn_qkv.bias");
    attention.out_bias = has("attn_output.bias");
    attention.qk_norm = family_.qk_norm;
    attention.output_gate = family_.output_gate.value;
    if (config_.has(Mixer::kGdn)) read_gdn();
    if (family_.has_rope()) read_rope();
    read_window();
    refuse_unsupported();
    config_.stop_tokens = gguf_stop_tokens(file_, config_.vocabulary);
    validate(config_,
             {file_.origin(), Reason::kConfigInvalid, "download or convert the file again"});
    config_.draft_head = family_.has_draft_head() && draft_blocks != 0;
    if (config_.draft_head) config_.draft_head = has_whole_draft_head();
  }

  [[nodiscard]] bool has_whole_draft_head() const {
    return std::ranges::all_of(tensor_table(config_), [&](const TensorSpec& spec) {
      return !spec.in_draft_head || spec.role == Role::kExpertIn ||
             picker_.has(gguf_name(config_, spec)) || fused_qkv(spec);
    });
  }

  void read_gdn() {
    GdnConfig& gdn = config_.gdn;
    gdn = {.key_heads = size("ssm.group_count"),
           .value_heads = positive("ssm.time_step_rank"),
           .key_dim = size("ssm.state_size"),
           .conv_taps = size("ssm.conv_kernel")};
    gdn.value_dim = size("ssm.inner_size") / gdn.value_heads;
    const SourceTensor* out =
        picker_.peek(fmt::format("blk.{}.ssm_out.weight", first_layer(Mixer::kGdn)));
    // Columns can be moved only if they are plain floats.
    const bool fixed = has_rotation(file_) || (out != nullptr && !out->float_kind);
    out_is_tiled_ = gdn.key_heads != gdn.value_heads && !has_grouped_output(file_);
    gdn.tiled_output = out_is_tiled_ && fixed;
  }

  // The pattern marks each layer, or gives the period after which one sees everything.
  void read_window() {
    constexpr std::string_view kPattern = "attention.sliding_window_pattern";
    constexpr std::size_t kUsualPeriod = 6;
    const bool patterned = family_.window == WindowRule::kPattern;
    WindowConfig& window = config_.window;
    window = {.size = size("attention.sliding_window", 0),
              .own_rope = family_.default_local_theta != 0};
    if (window.size == 0) return settle_window(config_, rope_);
    const std::vector<double> marks = for_each_layer(kPattern, config_.layers.size());
    const std::size_t period = marks.empty() ? size(kPattern, patterned ? kUsualPeriod : 0) : 0;
    for (std::size_t i = 0; i < config_.layers.size(); ++i) {
      if (config_.layers[i] == Mixer::kAttn &&
          (marks.empty() ? period == 0 || (i + 1) % period != 0 : marks[i] != 0))
        window.layers.insert(i);
    }
    settle_window(config_, rope_);
    if (config_.has_window() && !patterned) note_unlike_llama_cpp("a sliding window");
    if (window.own_rope && config_.attention.rope_gain != 1)
      refuse(
          Reason::kFeatureUnsupported,
          file_.origin() + ": YaRN or an attn_factor beside a window's own rope is not supported",
          "use the model's checkpoint");
  }

  void read_longrope() {
    const auto divisors = [&](std::string_view name) {
      const std::vector<float> values =
          picker_.take(name, {config_.attention.rotary_dims / 2}).all_floats();
      return std::vector<double>(values.begin(), values.end());
    };
    rope_.scaling = RopeScaling::kLongRope;
    rope_.short_divisors = divisors("rope_factors_short.weight");
    rope_.long_divisors = divisors("rope_factors_long.weight");
    rope_.longest_context = std::min(config_.context, kMaxContext);
  }

  void read_rope() {
    config_.attention.rotary_dims = size("rope.dimension_count", config_.attention.head_dim);
    rope_.theta = number("rope.freq_base", rope_.theta);
    rope_.factor = number("rope.scaling.factor", number("rope.scale_linear", 1));
    if (rope_.factor == 0) rope_.factor = 1;
    rope_.scaling =
        rope_scaling_named(file_.string(key("rope.scaling.type"), "linear"), file_.origin());
    rope_.original_context = number("rope.scaling.original_context_length", 0);
    if (rope_.original_context == 0) rope_.original_context = static_cast<double>(config_.context);
    if (rope_.scaling == RopeScaling::kLongRope ||
        (rope_.scaling != RopeScaling::kYarn && picker_.has("rope_factors_long.weight")))
      read_longrope();
    config_.context = scaled_context(rope_, config_.context, kMaxContext);
    rope_.beta_fast = number("rope.scaling.yarn_beta_fast", rope_.beta_fast);
    rope_.beta_slow = number("rope.scaling.yarn_beta_slow", rope_.beta_slow);
    if (const RopeSettings usual;
        rope_.scaling == RopeScaling::kYarn &&
        (rope_.beta_fast != usual.beta_fast || rope_.beta_slow != usual.beta_slow))
      note_unlike_llama_cpp("betas of its own for YaRN");
    const double gain = rope_.scaling == RopeScaling::kYarn ? yarn_gain(rope_.factor) : 1;
    config_.attention.rope_gain = static_cast<float>(gain * number("rope.scaling.attn_factor", 1));
  }

  SourceTensor frequencies(const TensorSpec& spec) {
    const bool local = spec.name == kLocalRopeName;
    std::vector<float> values = rope_frequencies(
        local ? RopeSettings{.theta = number("rope.freq_base_swa", family_.default_local_theta)}
              : rope_,
        config_.attention.rotary_dims, file_.origin());
    if (!local && picker_.has("rope_freqs.weight")) {
      if (!family_.gguf_rotates_neighbours) note_unlike_llama_cpp("rope_freqs.weight");
      const std::vector<float> divisors =
          picker_.take("rope_freqs.weight", spec.shape).all_floats();
      for (std::size_t i = 0; i < values.size(); ++i) values[i] /= divisors[i];
    }
    return float_tensor(spec.shape, values);
  }

  // The tensor that has a layer's queries, keys and values in turn, if it has this one only there.
  [[nodiscard]] std::optional<std::string> fused_qkv(const TensorSpec& spec) const {
    if (spec.slot != Slot::kQuery && spec.slot != Slot::kKey && spec.slot != Slot::kValue)
      return std::nullopt;
    const std::string name =
        fmt::format("blk.{}.attn_qkv.{}", spec.layer, spec.bias ? "bias" : "weight");
    return picker_.has(name) && !picker_.has(gguf_name(config_, spec)) ? std::optional(name)
                                                                       : std::nullopt;
  }

  SourceTensor take_stored(const std::string& name, const TensorSpec& spec) {
    // Ollama leaves out the ending.
    if (const std::string bare = name.substr(0, name.rfind('.'));
        spec.slot == Slot::kDeltaDecayBias && !picker_.has(name) && picker_.has(bare))
      return picker_.take(bare, spec.shape);
    const std::optional<std::string> fused = fused_qkv(spec);
    return fused || family_.fuses(spec.slot)
               ? picker_.take_part(fused.value_or(name), spec, config_)
               : picker_.take(name, spec.shape);
  }

  SourceTensor neutral(const TensorSpec& spec) {
    const std::string name = gguf_name(config_, spec);
    if (spec.routed) {
      const std::string both = fmt::format("blk.{}.ffn_gate_up_exps.weight", spec.layer);
      const bool fused = spec.slot != Slot::kDown && picker_.has(both);
      return picker_.take_expert(fused ? both : name, spec, config_.moe, fused);
    }
    // A matrix of one row may have lost that dimension.
    if (const SourceTensor* stored = picker_.peek(name);
        stored != nullptr && stored->shape.size() == 1 && spec.use == Use::kRouter &&
        spec.shape.front() == 1)
      return slice_rows(picker_.take(name, {config_.hidden}), 0, spec.shape);
    const auto order = gguf_output_order(config_, spec);
    if (spec.slot == Slot::kDeltaConv)
      return transpose(permute_rows(picker_.take(name, {spec.shape[1], spec.shape[0]}), order));
    SourceTensor tensor = take_stored(name, spec);
    if (spec.slot == Slot::kDeltaOut && out_is_tiled_ && !config_.gdn.tiled_output) {
      const GdnConfig gdn = config_.gdn;
      return permute_cols(tensor, [gdn](std::size_t col) {
        return gdn.tiled_slot(col / gdn.value_dim) * gdn.value_dim + col % gdn.value_dim;
      });
    }
    if (!order) return tensor;
    return spec.shape.size() == 1 ? permute_cols(tensor, order) : permute_rows(tensor, order);
  }

  const Gguf& file_;
  std::vector<std::shared_ptr<const MappedFile>> files_;
  TensorPicker picker_;
  const Family& family_;
  std::string_view architecture_ = file_.string("general.architecture");
  ModelConfig config_;
  RopeSettings rope_;
  bool out_is_tiled_ = false;  // In the file.
  std::vector<std::string> skipped_;
};

}  // namespace

Source read_gguf_model(const Path& path, const SourceOptions& options) {
  const auto file = std::make_shared<const Gguf>(path);
  TensorFiles tensors = file->tensors();
  if (!options.pb16i.empty()) use_pb16i_side_files(options.pb16i, tensors);
  Reader reader(*file, tensors);
  KeyReview review;
  review_gguf_keys(*file, review);
  std::vector<std::string> accepted = review.settle(file->origin(), options.accepted_keys);
  Source source = reader.read();
  source.accepted_keys = std::move(accepted);
  source.sampling = gguf_sampling_defaults(*file);
  source.tokenizer = [file] { return read_gguf_tokenizer(*file); };
  source.chat = [file] { return read_gguf_chat(*file); };
  return source;
}

}  // namespace plangate
