// SPDX-License-Identifier: Apache-2.0
// Brings a Q4NX folder into the neutral form. Its values are neutral already, but for q_proj's
// rows.
#include <fmt/core.h>

#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/import/hf.h"
#include "engine/import/keys.h"
#include "engine/import/q4nx.h"
#include "engine/plan/pack.h"
#include "engine/plan/tensor_table.h"

namespace plangate {
namespace {

std::string q4nx_name(const TensorSpec& spec, const Family& family) {
  const auto own = name_in(family.q4nx_names, spec);
  return own ? layer_tensor(spec.layer, *own) : spec.name;
}

// Some packs keep an unrounded copy of a small matrix beside its chunks.
std::string float_copy_of(const std::string& name) {
  return name.substr(0, name.rfind('.')) + ".bf16.weight";
}

SourceTensor neutral(const TensorSpec& spec, const ModelConfig& config, const Q4nxFile& file,
                     TensorPicker& picker) {
  std::string name = q4nx_name(spec, *find_family(config.family));
  if (spec.use == Use::kSensitive && picker.has(float_copy_of(name))) name = float_copy_of(name);
  const SafeTensor* stored = file.file().find(name);
  SourceTensor tensor = stored != nullptr && Q4nxFile::is_chunked(*stored)
                            ? file.matrix(*stored, spec.shape, spec.role == Role::kFfnOut)
                            : picker.take(name, spec.shape);
  if (!config.attention.output_gate || spec.slot != Slot::kQuery) return tensor;
  // The file has all queries, then all gates.
  const auto order = [dim = config.attention.head_dim,
                      width = config.attention.query_width()](std::size_t row) {
    return row / dim % 2 * width + row / (2 * dim) * dim + row % dim;
  };
  return spec.shape.size() == 1 ? permute_cols(tensor, order) : permute_rows(tensor, order);
}

SourceTensor without_config(const Q4nxFile& file, const SafeTensor& stored,
                            const std::vector<std::size_t>& declared) {
  const auto shape = declared.empty() ? Q4nxFile::grid_shape(stored) : declared;
  if (!shape) {
    refuse(Reason::kSourceAmbiguous,
           fmt::format("{}: tensor {} is {} chunks, and the file does not say how many make a row",
                       file.file().file().path().string(), stored.name, stored.shape.front()),
           "give --shape ROWS,COLUMNS");
  }
  return file.matrix(stored, *shape, false);
}

}  // namespace

TensorFiles read_q4nx_tensors(const Path& file, const SourceOptions& options) {
  TensorFiles files = read_safetensors(file);
  const Q4nxFile chunks(file, options);
  for (auto& entry : files.tensors) {
    const SafeTensor& stored = *chunks.file().find(entry.first);
    if (!Q4nxFile::is_chunked(stored)) continue;
    try {
      entry.second = without_config(chunks, stored, options.shape);
    } catch (const Refusal& refusal) {
      entry.second.refuse_reading = [refusal] {
        refuse(refusal.reason(), refusal.detail(), refusal.remedy());
      };
    }
  }
  return files;
}

Source read_q4nx_model(const Path& folder, const SourceOptions& options) {
  HfConfig config = read_hf_config(folder);
  if (config.model.moe.experts != 0)
    refuse(Reason::kFeatureUnsupported,
           fmt::format("{}: a mixture of experts in a Q4NX pack is not supported", folder.string()),
           "use the model's GGUF file or its checkpoint");
  if (config.model.style != LayerStyle{} || config.family.fuses_qkv)
    refuse(Reason::kFeatureUnsupported,
           fmt::format("{}: the layers of this {} model are not supported in a Q4NX pack",
                       folder.string(), config.family.name),
           "use the model's GGUF file or its checkpoint");
  const HfSettings settings(folder);
  KeyReview review;
  review_hf_keys(settings.root(), settings.text(), review);
  // The chunks say how they are quantised, so another method's settings have no place here.
  for (const std::string_view key : {"quantization", "quantization_config"}) {
    if (settings.root().find(key) || settings.text().find(key)) review.add("", key);
  }
  std::vector<std::string> accepted = review.settle(settings.origin().file, options.accepted_keys);
  const TensorFiles files = read_safetensors(folder / kContainerFile);
  const Q4nxFile file(folder / kContainerFile, options);
  TensorPicker picker(files);
  // A tied head is stored again, rounded, and that copy is the one that the pack was made to run.
  config.model.tied_head = config.model.tied_head && !picker.has(kHeadName);

  Source source{.origin = folder.string(),
                .config = config.model,
                .rope = config.rope,
                .tokenizer = [folder] { return read_hf_tokenizer(folder); },
                .files = {files.files.front(), file.mapping()},
                .accepted_keys = std::move(accepted)};
  std::set<std::string, std::less<>> expected;
  for (const TensorSpec& spec : tensor_table(config.model)) {
    expected.insert(q4nx_name(spec, config.family));
    source.tensors[spec.name] = is_rope(spec.name) ? config.frequencies(spec, folder)
                                                   : neutral(spec, config.model, file, picker);
  }
  picker.refuse_leftovers([&](std::string_view name) {
    return name.starts_with("model.layers.") && !expected.contains(name);
  });
  return source;
}

}  // namespace plangate
