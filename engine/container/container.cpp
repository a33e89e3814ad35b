// SPDX-License-Identifier: Apache-2.0
#include "engine/container/container.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "engine/base/hash.h"
#include "engine/contract/contract.h"

namespace plangate {
namespace {

constexpr std::size_t kMaxExtent = 1 << 24;
constexpr const char* kRepack = "pack the model again; a pack in the cache can simply be deleted";

InputFormat input_from(const Field& field) {
  const auto scheme = field.find("activations");
  InputFormat input{scheme ? scheme->choice<InputScheme>() : InputScheme::kI8Dynamic};
  if (!input.is_static()) return input;
  const double scale = field.at("input_scale").number();
  if (!(scale >= contract::kMinStaticScale / 2 && scale <= contract::kMaxStaticScale * 2))
    field.at("input_scale").reject("from 2^-100 to 2^100");
  input.scale = static_cast<float>(scale);
  const Field zero_point = field.at("input_zero_point");
  input.zero_point = static_cast<int>(input.planes() == 1 ? zero_point.integer(-128, 127)
                                                          : zero_point.integer(0, 0));
  return input;
}

}  // namespace

Json to_json(const TensorInfo& info) {
  Json json = Json::object(
      {{"name", info.name}, {"shape", Json::array(info.shape)}, {"kind", info.format.kind}});
  if (is_quantised(info.format.kind)) {
    json["group"] = info.format.group;
    json["scale"] = info.format.scale;
  }
  json["order"] = info.format.order;
  if (!info.input.is_default()) json["activations"] = info.input.scheme;
  if (info.input.is_static()) {
    json["input_scale"] = info.input.scale;
    json["input_zero_point"] = info.input.zero_point;
  }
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
    info.input = input_from(field);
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
    const SafeTensor* stored = file_.find(entry.string_or("data", tensor.info.name));
    tensor.shared = entry.find("data").has_value();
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

Container::Container(const Path& path, const std::function<bool(std::string_view)>& take_twin)
    : Container(path) {
  std::vector<StoredTensor> chosen;
  for (const StoredTensor& tensor : tensors_) {
    const std::string& name = tensor.info.name;
    if (name.starts_with(kTwinPrefix)) continue;
    const StoredTensor* twin = find(twin_name(name));
    chosen.push_back(twin != nullptr && take_twin(name) ? *twin : tensor);
    chosen.back().info.name = name;
  }
  tensors_ = std::move(chosen);
  by_name_.clear();
  for (const StoredTensor& tensor : tensors_) by_name_.emplace(tensor.info.name, by_name_.size());
}

std::vector<TensorInfo> Container::index() const { return collect(tensors_, &StoredTensor::info); }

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
