// SPDX-License-Identifier: Apache-2.0
// Brings a Hugging Face checkpoint's tensors into the neutral form.
#include <fmt/core.h>

#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/portable_math.h"
#include "engine/base/progress.h"
#include "engine/import/hf.h"
#include "engine/plan/tensor_table.h"

namespace plangate {
namespace {

std::string text_model_prefix(const TensorPicker& picker) {
  for (std::string prefix :
       {"model.language_model.", "language_model.model.", "language_model.", ""}) {
    if (picker.has(prefix + "embed_tokens.weight") || picker.has(prefix + "norm.weight"))
      return prefix;
  }
  return "model.";
}

// From experts.gate_up_proj [experts][gate rows, then up rows], or experts.down_proj.
SourceTensor fused_expert(const TensorSpec& spec, std::size_t expert, const MoeConfig& moe,
                          const std::string& stem, TensorPicker& picker) {
  if (spec.role == Role::kExpertOut)
    return picker.take_stacked(stem + "down_proj", expert, moe.experts, spec.shape);
  const SourceTensor both = picker.take_stacked(stem + "gate_up_proj", expert, moe.experts,
                                                {2 * moe.width, spec.shape.back()});
  return slice_rows(both, spec.name.ends_with("up_proj.weight") ? moe.width : 0, spec.shape);
}

std::string stored_name(const TensorSpec& spec, const std::string& prefix) {
  if (!spec.in_draft_head)
    return spec.name.starts_with("model.") ? prefix + spec.name.substr(6) : spec.name;
  const std::string suffix = spec.name.substr(layer_tensor(spec.layer, "").size());
  if (suffix == kDraftEmbeddingNorm) return "mtp.pre_fc_norm_embedding.weight";
  if (suffix == kDraftHiddenNorm) return "mtp.pre_fc_norm_hidden.weight";
  return suffix.starts_with("mtp.") ? suffix : "mtp.layers.0." + suffix;
}

SourceTensor neutral_tensor(const TensorSpec& spec, const HfConfig& config,
                            const std::string& prefix, TensorPicker& picker) {
  const std::string name = stored_name(spec, prefix);
  if (spec.expert && *spec.expert < config.model.moe.experts) {
    const std::string stem = name.substr(0, name.rfind(".mlp.")) + ".mlp.experts.";
    if (picker.has(stem + "gate_up_proj"))
      return fused_expert(spec, *spec.expert, config.model.moe, stem, picker);
  }
  if (name.ends_with("linear_attn.a")) {
    const SourceTensor logs = picker.take(name.substr(0, name.size() - 1) + "A_log", spec.shape);
    return map_values(logs, [](float x) { return static_cast<float>(-portable_exp(x)); });
  }
  if (name.ends_with("conv1d.taps")) {
    SourceTensor conv =
        picker.take(name.substr(0, name.size() - 4) + "weight", {spec.shape[1], 1, spec.shape[0]});
    conv.shape = {spec.shape[1], spec.shape[0]};
    return transpose(conv);
  }
  SourceTensor tensor = picker.take(name, spec.shape);
  if (config.norms_add_one && spec.name.ends_with("norm.weight") &&
      !name.ends_with("linear_attn.norm.weight")) {
    return map_values(tensor, [](float x) { return 1 + x; });
  }
  return tensor;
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
  HfConfig config{.model = source.config, .norms_add_one = true};
  config.model.draft_head = true;
  TensorPicker picker(files);
  auto tensors = source.tensors;
  for (const TensorSpec& spec : tensor_table(config.model)) {
    if (spec.in_draft_head) tensors[spec.name] = neutral_tensor(spec, config, "", picker);
  }
  source.tensors = std::move(tensors);
  source.config = config.model;
}

Source read_hf_model(const Path& folder) {
  const HfConfig config = read_hf_config(folder);
  const TensorFiles files = read_hf_tensors(folder);
  TensorPicker picker(files);
  const std::string prefix = text_model_prefix(picker);

  Source source{.origin = folder.string(),
                .config = config.model,
                .rope = config.rope,
                .tokenizer = [folder] { return read_hf_tokenizer(folder); },
                .files = files.files};
  for (const TensorSpec& spec : tensor_table(config.model)) {
    source.tensors[spec.name] =
        spec.name == kRopeName
            ? float_tensor(spec.shape,
                           rope_frequencies(config.rope, config.model.attention.rotary_dims,
                                            (folder / "config.json").string()))
            : neutral_tensor(spec, config, prefix, picker);
  }
  if (config.model.tied_head && picker.has(kHeadName)) {
    const SourceTensor& embedding = source.tensors.find(kEmbeddingName)->second;
    check_stored_head_is_tied(embedding, picker.take(kHeadName, embedding.shape), folder);
  }
  picker.refuse_leftovers([&](std::string_view name) {
    return (name.starts_with(prefix + "layers.") && !name.ends_with("rotary_emb.inv_freq")) ||
           name.starts_with("lm_head.");
  });
  try {
    if (config.norms_add_one && picker.has("mtp.fc.weight")) read_hf_draft_head(files, source);
  } catch (const Refusal& refusal) {
    notice(fmt::format("warning: leaving out the draft head: {}", refusal.detail()));
  }
  return source;
}

}  // namespace plangate
