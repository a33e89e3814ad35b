// SPDX-License-Identifier: Apache-2.0
// Finds and opens the weight files of a Hugging Face folder.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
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
  files.tensors.emplace_back(
      tensor.name,
      kind ? float_tensor(tensor.shape, *kind, tensor.bytes, file)
           : SourceTensor{
                 .shape = tensor.shape, .type = tensor.dtype, .bytes = tensor.bytes.size()});
}

// Tensor name to shard name.
std::map<std::string, std::string> weight_map(const Path& index) {
  const Json json = read_json(index);
  const JsonOrigin origin{index.string(), Reason::kFileCorrupt, "get the index again"};
  std::map<std::string, std::string> shards;
  for (const auto& [name, shard] : Field(json, origin).at("weight_map").members()) {
    const Path path = Path(shard.string()).lexically_normal();
    if (path.empty() || path.is_absolute() || *path.begin() == "..")
      shard.reject("a file in the index's own folder");
    shards.emplace(name, path.string());
  }
  return shards;
}

TensorFiles read_indexed(const Path& folder, const Path& index) {
  const std::vector<std::string> shards = shards_of(index);
  if (is_present(folder / "model.safetensors") &&
      std::ranges::count(shards, "model.safetensors") == 0) {
    refuse(Reason::kSourceAmbiguous,
           fmt::format("{} has both model.safetensors and {}, which names other files",
                       folder.string(), index.filename().string()),
           "move away whichever is left over from an earlier save");
  }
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

TensorFiles read_hf_tensors(const Path& folder) {
  if (const Path index = folder / "model.safetensors.index.json"; is_present(index))
    return read_indexed(folder, index);
  if (is_present(folder / "model.safetensors"))
    return read_safetensors(folder / "model.safetensors");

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
