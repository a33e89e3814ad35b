// SPDX-License-Identifier: Apache-2.0
// Undoes what conversion to GGUF changed, to reach the neutral form.
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/import/gguf.h"
#include "engine/import/gguf_names.h"
#include "engine/import/gguf_rotation.h"
#include "engine/import/pb16i.h"
#include "engine/import/sampling.h"
#include "engine/import/stops.h"

namespace plangate {
namespace {

const Family& family_in(const Gguf& file) {
  const std::string_view architecture = file.string("general.architecture");
  std::vector<std::string_view> supported;
  for (const Family& family : kFamilies) {
    if (family.gguf_architecture == architecture) return family;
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
        source.tensors[spec.name] = spec.name == kRopeName ? frequencies(spec) : neutral(spec);
    }
    // The blocks after the model's own are a draft head's. Only a whole first one is read.
    for (std::size_t block = config_.layers.size(); block < size("block_count"); ++block)
      skipped_.push_back(fmt::format("blk.{}.", block));
    picker_.refuse_leftovers([&](std::string_view name) {
      return (name.starts_with("blk.") || name.starts_with("output") ||
              name.starts_with("rope_")) &&
             std::ranges::none_of(
                 skipped_, [&](const std::string& prefix) { return name.starts_with(prefix); });
    });
    source.config = config_;
    return source;
  }

 private:
  [[nodiscard]] std::string key(std::string_view name) const {
    return fmt::format("{}.{}", family_.gguf_architecture, name);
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

  void read_experts(const FamilyExperts& kind) {
    MoeConfig& moe = config_.moe;
    moe.experts = positive("expert_count");
    moe.active = size("expert_used_count");
    moe.width = size("expert_feed_forward_length");
    moe.shared_width = kind.shared ? size("expert_shared_feed_forward_length") : 0;
    moe.normalise = number("expert_weights_norm", 1) != 0;
    for (std::size_t layer = 0; layer < config_.layers.size(); ++layer) {
      if (picker_.has(fmt::format("blk.{}.ffn_down.weight", layer))) moe.dense_layers.insert(layer);
    }
  }

  void read_config() {
    config_.family = family_.name;
    if (!family_.experts && size("expert_count", 0) != 0) {
      refuse(Reason::kFeatureUnsupported,
             fmt::format("{}: experts in the {} architecture are not supported", file_.origin(),
                         family_.gguf_architecture),
             "use a qwen3moe or qwen35moe model, or a dense one");
    }
    const std::size_t draft_blocks = size("nextn_predict_layers", 0);
    if (size("block_count") <= draft_blocks || size("block_count") > kMaxLayers)
      file_.reject(key("block_count"), fmt::format("from {} to {}", draft_blocks + 1, kMaxLayers));
    const std::size_t interval =
        family_.has_delta_net()
            ? positive("full_attention_interval", family_.default_attention_interval)
            : 1;
    for (std::size_t i = 1; i <= size("block_count") - draft_blocks; ++i)
      config_.layers.push_back(i % interval == 0 ? Mixer::kAttn : Mixer::kGdn);

    const SourceTensor* embedding = picker_.peek("token_embd.weight");
    config_.vocabulary = embedding != nullptr ? embedding->rows() : 1;
    config_.hidden = size("embedding_length");
    if (family_.experts) read_experts(*family_.experts);
    if (config_.moe.experts == 0 || !config_.moe.dense_layers.empty())
      config_.ffn = size("feed_forward_length");
    config_.context = size("context_length");
    config_.norm_epsilon = static_cast<float>(number("attention.layer_norm_rms_epsilon"));
    config_.tied_head = !picker_.has("output.weight");
    config_.ffn_bias = picker_.has("blk.0.ffn_up.bias");

    AttentionConfig& attention = config_.attention;
    attention.heads = positive("attention.head_count");
    attention.kv_heads = size("attention.head_count_kv", attention.heads);
    attention.head_dim = size("attention.key_length", config_.hidden / attention.heads);
    attention.rotary_dims = size("rope.dimension_count", attention.head_dim);
    attention.qkv_bias =
        family_.qkv_bias.value || picker_.has(fmt::format("blk.{}.attn_q.bias", interval - 1));
    attention.out_bias = picker_.has(fmt::format("blk.{}.attn_output.bias", interval - 1));
    attention.qk_norm = family_.qk_norm;
    attention.output_gate = family_.output_gate.value;
    if (config_.has(Mixer::kGdn)) read_gdn();
    read_rope();
    config_.stop_tokens = gguf_stop_tokens(file_, config_.vocabulary);
    validate(config_,
             {file_.origin(), Reason::kConfigInvalid, "download or convert the file again"});
    config_.draft_head = family_.has_draft_head() && draft_blocks != 0;
    if (config_.draft_head) config_.draft_head = has_whole_draft_head();
  }

  [[nodiscard]] bool has_whole_draft_head() const {
    return std::ranges::all_of(tensor_table(config_), [&](const TensorSpec& spec) {
      return !spec.in_draft_head || spec.role == Role::kExpertIn ||
             picker_.has(gguf_name(config_, spec));
    });
  }

  void read_gdn() {
    GdnConfig& gdn = config_.gdn;
    gdn = {.key_heads = size("ssm.group_count"),
           .value_heads = positive("ssm.time_step_rank"),
           .key_dim = size("ssm.state_size"),
           .conv_taps = size("ssm.conv_kernel")};
    gdn.value_dim = size("ssm.inner_size") / gdn.value_heads;
    const SourceTensor* out = picker_.peek("blk.0.ssm_out.weight");
    // Columns can be moved only if they are plain floats.
    const bool fixed = has_rotation(file_) || (out != nullptr && !out->float_kind);
    out_is_tiled_ = gdn.key_heads != gdn.value_heads && !has_grouped_output(file_);
    gdn.tiled_output = out_is_tiled_ && fixed;
  }

  void read_rope() {
    rope_.theta = number("rope.freq_base", rope_.theta);
    rope_.factor = number("rope.scaling.factor", number("rope.scale_linear", 1));
    if (rope_.factor == 0) rope_.factor = 1;
    rope_.scaling =
        rope_scaling_named(file_.string(key("rope.scaling.type"), "linear"), file_.origin());
    rope_.original_context =
        number("rope.scaling.original_context_length", static_cast<double>(config_.context));
    rope_.beta_fast = number("rope.scaling.yarn_beta_fast", rope_.beta_fast);
    rope_.beta_slow = number("rope.scaling.yarn_beta_slow", rope_.beta_slow);
    const double gain = rope_.scaling == RopeScaling::kYarn ? yarn_gain(rope_.factor) : 1;
    config_.attention.rope_gain = static_cast<float>(gain * number("rope.scaling.attn_factor", 1));
  }

  SourceTensor frequencies(const TensorSpec& spec) {
    std::vector<float> values =
        rope_frequencies(rope_, config_.attention.rotary_dims, file_.origin());
    if (picker_.has("rope_freqs.weight")) {
      const std::vector<float> divisors =
          picker_.take("rope_freqs.weight", spec.shape).all_floats();
      for (std::size_t i = 0; i < values.size(); ++i) values[i] /= divisors[i];
    }
    return float_tensor(spec.shape, values);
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
    SourceTensor tensor = picker_.take(name, spec.shape);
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
  Source source = Reader(*file, tensors).read();
  source.sampling = gguf_sampling_defaults(*file);
  source.tokenizer = [file] { return read_gguf_tokenizer(*file); };
  return source;
}

}  // namespace plangate
