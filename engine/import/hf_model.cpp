// SPDX-License-Identifier: Apache-2.0
// Brings a Hugging Face checkpoint's tensors into the neutral form.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/portable_math.h"
#include "engine/base/progress.h"
#include "engine/import/hf.h"
#include "engine/import/hf_quantised.h"
#include "engine/import/keys.h"
#include "engine/plan/tensor_table.h"

namespace plangate {
namespace {

// What varies between the tools that save a checkpoint.
struct HfLayout {
  std::string prefix;  // Of the text model's tensors.
  std::string head{kHeadName};
  bool from_mlx = false;  // It moves a convolution's taps, and adds the 1 to a hybrid's norms.
};

std::string text_model_prefix(const TensorPicker& picker, const HfPlaces& places) {
  for (std::string prefix :
       {"model.language_model.", "language_model.model.", "language_model.", "transformer.", ""}) {
    if (picker.has(prefix + std::string(places.embedding)) ||
        picker.has(prefix + std::string(places.final_norm)))
      return prefix;
  }
  return "model.";
}

HfLayout layout_of(const TensorFiles& files, const TensorPicker& picker, const HfPlaces& places) {
  HfLayout layout{text_model_prefix(picker, places)};
  if (picker.has("language_model." + layout.head)) layout.head.insert(0, "language_model.");
  layout.from_mlx = std::ranges::any_of(files.tensors, [](const auto& entry) {
    const std::vector<std::size_t>& shape = entry.second.shape;
    return entry.first.ends_with("linear_attn.conv1d.weight") && shape.size() == 3 &&
           shape[1] > 1 && shape[2] == 1;
  });
  return layout;
}

std::string stored_name(const TensorSpec& spec, const Family& family, const std::string& prefix) {
  const HfPlaces& places = family.hf_places;
  if (!spec.slot) {
    const std::string_view weight = spec.name == kEmbeddingName   ? places.embedding
                                    : spec.name == kPositionsName ? places.positions
                                                                  : places.final_norm;
    return prefix + (spec.bias ? bias_name(weight) : std::string(weight));
  }
  const std::string own = name_in(family.hf_names, spec)
                              .value_or(spec.name.substr(layer_tensor(spec.layer, "").size()));
  // The draft head's input and its last norm lie outside its layer.
  if (spec.in_draft_head)
    return spec.role == Role::kDraftIn || spec.role == Role::kHead
               ? own
               : std::string(family.hf_draft_layer) + own;
  return fmt::format("{}{}{}.{}", prefix, places.layers, spec.layer, own);
}

SourceTensor neutral_tensor(const TensorSpec& spec, const HfConfig& config, const HfLayout& layout,
                            TensorPicker& picker) {
  std::string name = stored_name(spec, config.family, layout.prefix);
  // Tied weights may be stored under either name.
  if (spec.name == kHeadName || (spec.name == kEmbeddingName && config.model.tied_head &&
                                 !picker.has(name) && picker.has(layout.head)))
    name = layout.head;
  if (spec.routed) {
    const std::string stem = name.substr(0, name.rfind(".mlp.")) + ".mlp.experts.";
    if (picker.has(stem + "gate_up_proj"))
      return picker.take_expert(stem + (spec.slot == Slot::kDown ? "down_proj" : "gate_up_proj"),
                                spec, config.model.moe, true);
    const std::string stacked = name.substr(0, name.rfind(".mlp.")) + ".mlp.switch_mlp" +
                                name.substr(name.rfind('.', name.rfind('.') - 1));
    if (picker.has(stacked)) return picker.take_expert(stacked, spec, config.model.moe);
  }
  if (spec.slot == Slot::kDeltaConv) {
    SourceTensor conv = layout.from_mlx ? picker.take(name, {spec.shape[1], spec.shape[0], 1})
                                        : picker.take(name, {spec.shape[1], 1, spec.shape[0]});
    conv.shape = {spec.shape[1], spec.shape[0]};
    return transpose(conv);
  }
  const bool transposed =
      config.family.hf_places.transposed && spec.slot && spec.use == Use::kProjection;
  if (config.family.fuses(spec.slot)) return picker.take_part(name, spec, config.model, transposed);
  if (transposed) return picker.take_transposed(name, spec.shape);
  SourceTensor tensor = picker.take(name, spec.shape);
  if (spec.slot == Slot::kDeltaDecayRate)
    return map_values(tensor, [](float x) { return static_cast<float>(-portable_exp(x)); });
  if (config.family.hf_norms_add_one && !layout.from_mlx &&
      (spec.slot ? is_norm(*spec.slot) : spec.name == kFinalNormName))
    return map_values(tensor, [](float x) { return 1 + x; });
  return tensor;
}

// Stored masks and frequencies are not, since transformers makes them afresh.
bool is_of_text_model(std::string_view name, const HfLayout& layout, const HfPlaces& places) {
  if (!name.starts_with(layout.prefix))
    return is_listed(name, "lm_head.* language_model.lm_head.*");
  name.remove_prefix(layout.prefix.size());
  const auto is_within = [&](std::string_view place) {
    return !place.empty() && name.starts_with(place.substr(0, place.find('.') + 1));
  };
  return std::ranges::any_of(std::array{places.layers, places.embedding, places.final_norm,
                                        places.positions, kHeadName},
                             is_within) &&
         !is_listed(name, "*rotary_emb.inv_freq *.attn.bias *.attn.masked_bias");
}

void check_stored_head_is_tied(const SourceTensor& embedding, const SourceTensor& head,
                               const Path& folder) {
  std::vector<float> expected(embedding.cols());
  std::vector<float> found(embedding.cols());
  for (std::size_t row = 0; row < embedding.rows(); ++row) {
    embedding.read_floats(row, expected);
    head.read_floats(row, found);
    if (std::memcmp(expected.data(), found.data(), found.size() * sizeof(float)) == 0) continue;
    refuse(
        Reason::kSourceAmbiguous,
        fmt::format("{}: tie_word_embeddings is true, but {} differs from the embedding in row {}",
                    folder.string(), kHeadName, row),
        "set tie_word_embeddings to false to use the stored head, or remove that tensor");
  }
}

}  // namespace

void read_hf_draft_head(const TensorFiles& files, Source& source) {
  HfConfig config{.model = source.config, .family = *find_family(source.config.family)};
  config.model.draft_head = true;
  TensorPicker picker(files);
  auto tensors = source.tensors;
  for (const TensorSpec& spec : tensor_table(config.model)) {
    if (spec.in_draft_head) tensors[spec.name] = neutral_tensor(spec, config, {}, picker);
  }
  source.tensors = std::move(tensors);
  source.config = config.model;
}

Source read_hf_model(const Path& folder, const SourceOptions& options) {
  const HfConfig config = read_hf_config(folder);
  const HfSettings settings(folder);
  KeyReview review;
  review_hf_keys(settings.root(), settings.text(), review);
  const std::optional<Unpacker> unpacker = unpacker_for(settings.root(), settings.text(), review);
  std::vector<std::string> accepted = review.settle(settings.origin().file, options.accepted_keys);

  TensorFiles files = read_hf_tensors(folder);
  if (unpacker) unpack_matrices(*unpacker, files);
  TensorPicker picker(files);
  const HfLayout layout = layout_of(files, picker, config.family.hf_places);
  Source source{.origin = folder.string(),
                .config = config.model,
                .rope = config.rope,
                .tokenizer = [folder] { return read_hf_tokenizer(folder); },
                .files = files.files,
                .accepted_keys = std::move(accepted)};
  for (const TensorSpec& spec : tensor_table(config.model)) {
    SourceTensor& tensor = source.tensors[spec.name];
    tensor = is_rope(spec.name) ? config.frequencies(spec, folder)
                                : neutral_tensor(spec, config, layout, picker);
    if (unpacker && unpacker->round && spec.slot && spec.use != Use::kParameter)
      tensor = unpacker->round(tensor);
  }
  if (config.model.tied_head && picker.has(layout.head)) {
    const SourceTensor& embedding = source.tensors.find(kEmbeddingName)->second;
    check_stored_head_is_tied(embedding, picker.take(layout.head, embedding.shape), folder);
  }
  picker.refuse_leftovers([&](std::string_view name) {
    return is_of_text_model(name, layout, config.family.hf_places);
  });
  try {
    if (config.family.has_draft_head() && picker.has("mtp.fc.weight"))
      read_hf_draft_head(files, source);
  } catch (const Refusal& refusal) {
    notice(fmt::format("warning: leaving out the draft head: {}", refusal.detail()));
  }
  return source;
}

}  // namespace plangate
