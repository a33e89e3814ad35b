// SPDX-License-Identifier: Apache-2.0
#include "engine/container/container.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "engine/core/hash.h"

namespace plangate {
namespace {

constexpr std::size_t kMaxExtent = 1 << 24;
constexpr const char* kRepack = "pack the model again; a pack in the cache can simply be deleted";

}  // namespace

Json to_json(const TensorInfo& info) {
  Json json = Json::object(
      {{"name", info.name}, {"shape", Json::array(info.shape)}, {"kind", info.format.kind}});
  if (is_quantised(info.format.kind)) {
    json["group"] = info.format.group;
    json["scale"] = info.format.scale;
  }
  json["order"] = info.format.order;
  return json;
}

TensorInfo tensor_info_from(const Field& field) {
  TensorInfo info{field.at("name").string(), {}, {.kind = field.at("kind").choice<Kind>()}};
  for (const Field& extent : field.at("shape").items())
    info.shape.push_back(extent.size(1, kMaxExtent));
  if (info.shape.empty() || info.shape.size() > 2) field.at("shape").reject("of rank 1 or 2");
  if (is_quantised(info.format.kind)) {
    info.format.group = field.at("group").size();
    info.format.scale = field.at("scale").choice<ScaleType>();
  }
  info.format.order = field.at("order").choice<TileOrder>();
  if (!is_storable(info.format)) field.reject("a kind, group and order that go together");
  return info;
}

Container::Container(const Path& path) : file_(path) {
  if (file_.metadata("format") != kContainerFormat) {
    refuse(Reason::kFormatUnknown,
           fmt::format("{} is a safetensors file, but not a plangate container", path.string()),
           "make a pack with `plangate pack SOURCE -o DIR`");
  }
  if (file_.metadata("version") != std::to_string(kContainerVersion)) {
    refuse(Reason::kVersionUnsupported,
           fmt::format("{} is container version {}; this build reads version {}", path.string(),
                       file_.metadata("version"), kContainerVersion),
           "use a newer plangate, or pack the source again with this one");
  }
  const std::string text = file_.metadata("tensors");
  if (to_hex(hash_bytes(bytes_of(text))) != file_.metadata("tensors_checksum")) {
    refuse(Reason::kChecksumMismatch,
           fmt::format("{}: the index has changed since it was packed", path.string()), kRepack);
  }
  const Json index = Json::parse(text, path.string());
  const JsonOrigin origin{path.string(), Reason::kFileCorrupt, kRepack};
  for (const Field& entry : Field(index, origin, "tensors").items()) {
    StoredTensor tensor{tensor_info_from(entry),
                        {entry.at("exact").boolean(), entry.at("error").number(),
                         entry.at("truncated_scales").size()},
                        entry.at("checksum").string(),
                        {}};
    const Layout layout = tensor.info.layout();
    const SafeTensor* stored = file_.find(tensor.info.name);
    const std::size_t alignment = layout.is_plain() ? sizeof(float) : kVectorBytes;
    if (stored == nullptr || stored->bytes.size() != layout.bytes() ||
        (stored->bytes.data() - file().bytes().data()) % alignment != 0) {
      entry.reject(fmt::format("stored as {} bytes, aligned to {}", layout.bytes(), alignment));
    }
    if (!by_name_.emplace(tensor.info.name, tensors_.size()).second)
      entry.reject("listed only once");
    tensor.bytes = stored->bytes;
    tensors_.push_back(std::move(tensor));
  }
  file().pages().prefer_huge_pages();
}

std::vector<TensorInfo> Container::index() const {
  std::vector<TensorInfo> infos;
  infos.reserve(tensors_.size());
  for (const StoredTensor& tensor : tensors_) infos.push_back(tensor.info);
  return infos;
}

const StoredTensor* Container::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : &tensors_[found->second];
}

const StoredTensor& Container::at(std::string_view name) const {
  if (const StoredTensor* tensor = find(name)) return *tensor;
  refuse(Reason::kTensorMissing, fmt::format("{} has no tensor {}", file().path().string(), name),
         "`plangate inspect` lists its tensors");
}

bool Container::lossless() const {
  return std::ranges::all_of(tensors_,
                             [](const StoredTensor& tensor) { return tensor.fidelity.lossless(); });
}

void Container::verify(ThreadPool& pool) const {
  pool.for_each(tensors_.size(), [&](std::size_t index, std::size_t /*thread*/) {
    const StoredTensor& tensor = tensors_[index];
    const std::string found = to_hex(hash_bytes(tensor.bytes));
    if (found == tensor.checksum) return;
    refuse(Reason::kChecksumMismatch,
           fmt::format("{}: {} has checksum {}, and was packed with {}", file().path().string(),
                       tensor.info.name, found, tensor.checksum),
           kRepack);
  });
}

}  // namespace plangate
