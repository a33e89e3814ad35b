// SPDX-License-Identifier: Apache-2.0
#include "engine/container/writer.h"

#include <array>
#include <stdexcept>

namespace plangate {
namespace {

std::size_t header_room(std::span<const std::string> tensor_names) {
  constexpr std::size_t kPerFile = 1024;
  constexpr std::size_t kPerTensor = 480;
  std::size_t bytes = kPerFile;
  for (const std::string& name : tensor_names) bytes += kPerTensor + 3 * name.size();
  return round_up(bytes, 4096);
}

}  // namespace

ContainerWriter::ContainerWriter(const Path& path, std::span<const std::string> tensor_names)
    : file_(path), header_bytes_(header_room(tensor_names)), tensor_start_(header_bytes_) {
  file_.truncate(header_bytes_);
}

// Writes end on huge pages, so that the page cache can keep the file in those. Weights then stream
// with fewer misses in the TLB.
void ContainerWriter::append(Bytes bytes) {
  constexpr std::size_t kHugePage = 2 << 20;
  hasher_.add(bytes);
  while (!bytes.empty()) {
    const Bytes part = bytes.first(std::min(bytes.size(), kHugePage - size() % kHugePage));
    unwritten_.insert(unwritten_.end(), part.begin(), part.end());
    bytes = bytes.subspan(part.size());
    if (size() % kHugePage != 0) continue;
    file_.append(unwritten_);
    unwritten_.clear();
  }
}

void ContainerWriter::discard() {
  if (file_.size() > tensor_start_) file_.truncate(tensor_start_);
  unwritten_.resize(tensor_start_ - file_.size());
  hasher_ = Hasher();
}

void ContainerWriter::finish_tensor(const TensorInfo& info, const Fidelity& fidelity) {
  const Layout layout = info.layout();
  const std::size_t bytes = size() - tensor_start_;
  if (bytes != layout.bytes() || (!layout.is_plain() && tensor_start_ % kVectorBytes != 0)) {
    throw std::logic_error(info.name + " was written with the wrong size or out of order");
  }
  const std::string checksum = to_hex(hasher_.finish());
  if (info.name.starts_with(kTwinPrefix)) {
    const auto& [own, own_checksum] = written_.at(info.name.substr(kTwinPrefix.size()));
    if (own.format == info.format && own.input == info.input && own_checksum == checksum)
      return discard();
  }
  written_[info.name] = {info, checksum};
  Json& entry = index_.emplace_back(to_json(info));
  const auto [first, is_new] = first_with_.emplace(
      checksum + std::to_string(bytes) + (layout.is_plain() ? "p" : ""), info.name);
  if (sharing_ && !is_new) {
    entry["data"] = first->second;
    discard();
  } else {
    const std::size_t begin = tensor_start_ - header_bytes_;
    entries_.members().emplace_back(
        info.name, layout.is_plain()
                       ? safetensors_entry("F32", info.shape, begin, begin + bytes)
                       : safetensors_entry("U8", std::array{bytes}, begin, begin + bytes));
  }
  entry["checksum"] = checksum;
  entry["exact"] = fidelity.exact;
  entry["error"] = static_cast<float>(fidelity.error);
  entry["truncated_scales"] = fidelity.truncated_scales;
  tensor_start_ = size();
  hasher_ = Hasher();
}

void ContainerWriter::commit(std::string_view recipe, std::string_view rope) {
  const std::string index = Json(index_).dump_compact();
  entries_["__metadata__"] =
      Json::object({{"format", kContainerFormat},
                    {"version", std::to_string(kContainerVersion)},
                    {"recipe", recipe},
                    {"tensors", index},
                    {"tensors_checksum", to_hex(hash_bytes(bytes_of(index)))}});
  if (!rope.empty()) entries_["__metadata__"]["rope"] = rope;
  const std::string header = safetensors_header(entries_, header_bytes_);
  if (header.size() != header_bytes_)
    throw std::logic_error("the container's header outgrew its room");
  file_.append(unwritten_);
  file_.write_at(0, bytes_of(header));
  file_.commit();
}

}  // namespace plangate
