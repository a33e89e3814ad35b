// SPDX-License-Identifier: Apache-2.0
// Finds and opens the weight files of a Hugging Face folder.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/container/safetensors.h"
#include "engine/import/hf.h"

namespace plangate {
namespace {

using SharedFile = std::shared_ptr<const SafetensorsFile>;

SharedFile open_into(TensorFiles& files, const Path& path) {
  auto file = std::make_shared<const SafetensorsFile>(path);
  files.files.emplace_back(file, &file->file());
  return file;
}

void add_tensor(TensorFiles& files, const SharedFile& file, const SafeTensor& tensor) {
  const auto kind = tensor.dtype == "F32"    ? Kind::kF32
                    : tensor.dtype == "F16"  ? Kind::kF16
                    : tensor.dtype == "BF16" ? Kind::kBf16
                                             : std::optional<Kind>();
  SourceTensor added =
      kind
          ? float_tensor(tensor.shape, *kind, tensor.bytes, file)
          : SourceTensor{.shape = tensor.shape, .type = tensor.dtype, .bytes = tensor.bytes.size()};
  added.raw = tensor.bytes;
  files.tensors.emplace_back(tensor.name, std::move(added));
}

std::string name_within_folder(const Field& name, std::string_view expected) {
  const Path path = Path(name.string()).lexically_normal();
  if (path.empty() || path.is_absolute() || *path.begin() == "..") name.reject(expected);
  return path.string();
}

// Empty unless config.json has transformers_weights.
Path named_weights(const Path& folder) {
  const Path config = folder / "config.json";
  if (!is_present(config)) return {};
  const Json json = read_json(config);
  const JsonOrigin origin{config.string(), Reason::kConfigInvalid, "mend config.json"};
  const auto given = Field(json, origin).find("transformers_weights");
  if (!given) return {};
  constexpr std::string_view kExpected = "a safetensors file or index in the model's folder";
  const std::string name = name_within_folder(*given, kExpected);
  if (!name.ends_with(".safetensors") && !name.ends_with(".safetensors.index.json"))
    given->reject(kExpected);
  if (!is_present(folder / name))
    refuse(Reason::kFileMissing,
           fmt::format("{}: transformers_weights names {}, which is absent", origin.file, name),
           "download that file into the same folder");
  return folder / name;
}

// Tensor name to shard name.
std::map<std::string, std::string> weight_map(const Path& index) {
  const Json json = read_json(index);
  const JsonOrigin origin{index.string(), Reason::kFileCorrupt, "get the index again"};
  std::map<std::string, std::string> shards;
  for (const auto& [name, shard] : Field(json, origin).at("weight_map").members())
    shards.emplace(name, name_within_folder(shard, "a file in the index's own folder"));
  return shards;
}

TensorFiles read_indexed(const Path& folder, const Path& index) {
  const std::vector<std::string> shards = shards_of(index);
  TensorFiles files{.origin = folder.string()};
  std::map<std::string, SharedFile> opened;
  for (const std::string& shard : shards) {
    if (!is_present(folder / shard)) {
      refuse(Reason::kShardMissing,
             fmt::format("{} names the shard {}, which is absent", index.string(), shard),
             "download that shard into the same folder");
    }
    opened.emplace(shard, open_into(files, folder / shard));
  }
  for (const auto& [name, shard] : weight_map(index)) {
    const SafeTensor* tensor = opened.at(shard)->find(name);
    if (tensor == nullptr) {
      refuse(Reason::kTensorMissing,
             fmt::format("{} puts {} in {}, which lacks it", index.string(), name, shard),
             "get the index and the shards again, together");
    }
    add_tensor(files, opened.at(shard), *tensor);
  }
  return files;
}

}  // namespace

std::vector<std::string> shards_of(const Path& index) {
  std::set<std::string> names;
  for (const auto& [tensor, shard] : weight_map(index)) names.insert(shard);
  return {names.begin(), names.end()};
}

TensorFiles read_safetensors(const Path& file) {
  TensorFiles files{.origin = file.string()};
  const SharedFile opened = open_into(files, file);
  for (const SafeTensor& tensor : opened->tensors()) add_tensor(files, opened, tensor);
  return files;
}

Path hf_weights_file(const Path& folder) {
  if (Path named = named_weights(folder); !named.empty()) return named;
  const Path single = folder / "model.safetensors";
  const Path index = folder / "model.safetensors.index.json";
  if (!is_present(index)) return is_present(single) ? single : Path();
  // An index that does not name the single file is left over from an earlier save.
  return is_present(single) && std::ranges::count(shards_of(index), "model.safetensors") == 0
             ? single
             : index;
}

TensorFiles read_hf_tensors(const Path& folder) {
  if (const Path file = hf_weights_file(folder); !file.empty())
    return file.extension() == ".json" ? read_indexed(folder, file) : read_safetensors(file);

  std::vector<std::string> others;
  std::string pickle;
  for (const Path& entry : list_folder(folder)) {
    const std::string name = entry.filename();
    if (name.starts_with('.')) continue;
    if (name.ends_with(".safetensors")) others.push_back(name);
    if (name.starts_with("pytorch_model") || name.ends_with(".pth") || name.ends_with(".pt"))
      pickle = name;
  }
  if (others.size() == 1 && others.front().find("-of-") == std::string::npos)
    return read_safetensors(folder / others.front());
  if (!others.empty()) {
    refuse(Reason::kFileMissing,
           fmt::format("{} has {}, and no model.safetensors.index.json to say which to read",
                       folder.string(), join(others)),
           "download the index into the same folder");
  }
  if (!pickle.empty()) {
    refuse(Reason::kPickleWeights,
           fmt::format("{} has only {}; pickles can run code, and are not read", folder.string(),
                       pickle),
           "convert it: load the model with transformers and call save_pretrained, which writes "
           "safetensors");
  }
  refuse(Reason::kFileMissing, fmt::format("{} has no model.safetensors", folder.string()),
         "download the model's weights into that folder");
}

}  // namespace plangate
