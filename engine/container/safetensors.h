// SPDX-License-Identifier: Apache-2.0
// The safetensors file format, which sources, containers and replay cases all use.
#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/files.h"

namespace plangate {

struct SafeTensor {
  std::string name;
  std::string dtype;
  std::vector<std::size_t> shape;
  Bytes bytes;  // Of any alignment.
};

class SafetensorsFile {
 public:
  // Checks every entry against the file's size.
  explicit SafetensorsFile(const Path& path);

  [[nodiscard]] const MappedFile& file() const { return file_; }
  [[nodiscard]] const std::vector<SafeTensor>& tensors() const { return tensors_; }
  [[nodiscard]] const SafeTensor* find(std::string_view name) const;
  // Empty if the key is absent.
  [[nodiscard]] std::string metadata(std::string_view key) const;

 private:
  MappedFile file_;
  Json metadata_;
  std::vector<SafeTensor> tensors_;
  std::map<std::string, std::size_t, std::less<>> by_name_;
};

[[nodiscard]] Json safetensors_entry(std::string_view dtype, std::span<const std::size_t> shape,
                                     std::size_t begin, std::size_t end);

// The length and the JSON, padded with spaces so that the whole is a multiple of `alignment`.
[[nodiscard]] std::string safetensors_header(const Json& entries, std::size_t alignment);

// `metadata` is an object of strings.
void write_safetensors(const Path& path, std::span<const SafeTensor> tensors, const Json& metadata);

}  // namespace plangate
