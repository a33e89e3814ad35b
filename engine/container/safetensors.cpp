// SPDX-License-Identifier: Apache-2.0
#include "engine/container/safetensors.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "engine/base/output.h"

namespace plangate {
namespace {

constexpr std::size_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

// 0 for a type whose size is not known here; such a tensor can be listed, but not read.
std::size_t dtype_bytes(std::string_view dtype) {
  if (dtype == "F64" || dtype == "I64" || dtype == "U64") return 8;
  if (dtype == "F32" || dtype == "I32" || dtype == "U32") return 4;
  if (dtype == "F16" || dtype == "BF16" || dtype == "I16" || dtype == "U16") return 2;
  return dtype == "I8" || dtype == "U8" || dtype == "BOOL" ? 1 : 0;
}

Bytes header_of(const MappedFile& file) {
  file.refuse_stand_ins();
  const std::string_view start = text_of(file.bytes());
  const auto length = load<std::uint64_t>(file.slice(0, 8, "the header's length").data());
  if (length <= kMaxHeaderBytes && (start.size() == 8 || start[8] == '{'))
    return file.slice(8, length, "the header");
  // Text that has a brace there has no zeros before it.
  if (length >> 48 == 0 && start.size() > 8 && start[8] == '{') {
    refuse(Reason::kFileTooLarge,
           fmt::format("{} has a safetensors header of {} bytes, and the format's limit is {}",
                       file.path().string(), length, kMaxHeaderBytes),
           "save the tensors in several files, or get the file again");
  }
  if (start.starts_with("PK\x03\x04") || start.starts_with("\x80\x02")) {
    refuse(Reason::kPickleWeights,
           fmt::format("{} is a zip or a Python pickle; pickles can run code, and are not read",
                       file.path().string()),
           "convert it: load the model with transformers and call save_pretrained, which writes "
           "safetensors");
  }
  refuse(Reason::kFormatUnknown,
         fmt::format("{} is neither safetensors nor GGUF", file.path().string()),
         "a model is a pack, a Hugging Face folder or id, a GGUF file or fixture:NAME; a graph's "
         "inputs are safetensors or images");
}

}  // namespace

SafetensorsFile::SafetensorsFile(const Path& path) : file_(path) {
  const Bytes text = header_of(file_);
  const Json header = Json::parse(text_of(text), path.string());
  const JsonOrigin origin{path.string(), Reason::kFileCorrupt, "download or write the file again"};
  std::vector<std::pair<std::size_t, std::size_t>> ranges;
  std::size_t data_bytes = 0;
  for (const auto& [name, entry] : Field(header, origin).members()) {
    if (name == "__metadata__") {
      metadata_ = entry.json();
      continue;
    }
    SafeTensor tensor{std::string(name), entry.at("dtype").string(), entry.at("shape").sizes(), {}};
    const Field offsets = entry.at("data_offsets");
    const std::vector<std::size_t> range = offsets.sizes();
    if (range.size() != 2 || range[0] > range[1]) offsets.reject("a start and an end");
    std::size_t expected = dtype_bytes(tensor.dtype);
    for (const std::size_t extent : tensor.shape) expected = saturating_product(expected, extent);
    if (dtype_bytes(tensor.dtype) != 0 && expected != range[1] - range[0]) {
      offsets.reject(fmt::format("{} bytes apart, for its type and shape", expected));
    }
    if (!by_name_.emplace(name, tensors_.size()).second) entry.reject("listed only once");
    ranges.emplace_back(range[0], range[1]);
    data_bytes = std::max(data_bytes, range[1]);
    tensors_.push_back(std::move(tensor));
  }
  const Bytes data = file_.slice(8 + text.size(), data_bytes, "its tensors");
  for (std::size_t i = 0; i < ranges.size(); ++i) {
    tensors_[i].bytes = data.subspan(ranges[i].first, ranges[i].second - ranges[i].first);
  }
  std::sort(ranges.begin(), ranges.end());
  for (std::size_t i = 1; i < ranges.size(); ++i) {
    if (ranges[i].first < ranges[i - 1].second)
      origin.reject(fmt::format("two tensors overlap at data byte {}", ranges[i].first));
  }
}

const SafeTensor* SafetensorsFile::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : &tensors_[found->second];
}

std::string SafetensorsFile::metadata(std::string_view key) const {
  const Json* value = metadata_.find(key);
  return value != nullptr && value->get<std::string>() != nullptr ? *value->get<std::string>() : "";
}

Json safetensors_entry(std::string_view dtype, std::span<const std::size_t> shape,
                       std::size_t begin, std::size_t end) {
  return Json::object(
      {{"dtype", dtype}, {"shape", Json::array(shape)}, {"data_offsets", Json::Array{begin, end}}});
}

std::string safetensors_header(const Json& entries, std::size_t alignment) {
  std::string header = std::string(8, '\0') + entries.dump_compact();
  header.resize(round_up(header.size(), alignment), ' ');
  store<std::uint64_t>(header.data(), header.size() - 8);
  return header;
}

void write_safetensors(const Path& path, std::span<const SafeTensor> tensors,
                       const Json& metadata) {
  // Widest elements first, so that every tensor is aligned with no gaps, which the format forbids.
  std::vector<SafeTensor> ordered(tensors.begin(), tensors.end());
  std::stable_sort(ordered.begin(), ordered.end(), [](const SafeTensor& a, const SafeTensor& b) {
    return dtype_bytes(a.dtype) > dtype_bytes(b.dtype);
  });
  Json entries = Json::object({{"__metadata__", metadata}});
  std::size_t offset = 0;
  for (const SafeTensor& tensor : ordered) {
    entries.members().emplace_back(
        tensor.name,
        safetensors_entry(tensor.dtype, tensor.shape, offset, offset + tensor.bytes.size()));
    offset += tensor.bytes.size();
  }
  OutputFile file(path);
  file.append(bytes_of(safetensors_header(entries, 8)));
  for (const SafeTensor& tensor : ordered) file.append(tensor.bytes);
  file.commit();
}

}  // namespace plangate
