// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "engine/base/hash.h"
#include "engine/base/output.h"
#include "engine/container/container.h"

namespace plangate {

// Streams tensors into model.q4nx. Room is kept for the header, which is written last, so a
// tensor's kind need not be known before it has been tried.
class ContainerWriter {
 public:
  ContainerWriter(const Path& path, std::span<const std::string> tensor_names);

  // Adds to the tensor in hand.
  void append(Bytes bytes);
  // Forgets the tensor in hand.
  void discard();
  // Tiled tensors must all come before plain ones: safetensors allows no padding between them.
  // A twin that equals its tensor, which must have come first, is left out.
  void finish_tensor(const TensorInfo& info, const Fidelity& fidelity);
  // From now on, a tensor with the bytes of an earlier one only points at them.
  void share_equal_tensors() { sharing_ = true; }

  void commit(std::string_view recipe, std::string_view rope = "");

 private:
  [[nodiscard]] std::size_t size() const { return file_.size() + unwritten_.size(); }

  OutputFile file_;
  std::vector<std::uint8_t> unwritten_;
  std::size_t header_bytes_;
  std::size_t tensor_start_;
  Hasher hasher_;
  Json entries_ = Json::object();
  Json::Array index_;
  bool sharing_ = false;
  std::map<std::string, std::string> first_with_;  // By checksum and size.
  std::map<std::string, std::pair<TensorInfo, std::string>, std::less<>>
      written_;  // With their checksums.
};

}  // namespace plangate
