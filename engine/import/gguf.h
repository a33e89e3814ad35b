// SPDX-License-Identifier: Apache-2.0
// GGUF files.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/import/source.h"

namespace plangate {

// A metadata value, still in the file. Arrays are only walked when they are asked for.
struct GgufValue {
  std::uint32_t type;  // Of the elements, for an array.
  bool is_array;
  std::size_t count;
  Bytes bytes;
};

// A file's metadata, and the tensors of all its parts. A key of the wrong type is refused.
class Gguf {
 public:
  explicit Gguf(const Path& path);

  [[nodiscard]] const TensorFiles& tensors() const { return tensors_; }
  [[nodiscard]] const std::string& origin() const { return tensors_.origin; }

  [[nodiscard]] bool has(std::string_view key) const { return keys_.contains(key); }
  [[nodiscard]] std::vector<std::string_view> keys_under(std::string_view prefix) const;
  // Without `absent`, these refuse a key that is not there.
  [[nodiscard]] double number(std::string_view key,
                              std::optional<double> absent = std::nullopt) const;
  [[nodiscard]] std::size_t size(std::string_view key,
                                 std::optional<std::size_t> absent = std::nullopt) const;
  [[nodiscard]] std::string_view string(
      std::string_view key, std::optional<std::string_view> absent = std::nullopt) const;
  [[nodiscard]] std::vector<double> numbers(std::string_view key) const;
  [[nodiscard]] std::vector<std::string_view> strings(std::string_view key) const;
  [[noreturn]] void reject(std::string_view key, std::string_view expected) const;

 private:
  using Keys = std::map<std::string_view, GgufValue>;

  Gguf() = default;
  void read_part(const Path& path);
  void read_other_parts(const Path& first);

  Keys keys_;
  TensorFiles tensors_;
};

[[nodiscard]] bool is_gguf(const MappedFile& file);
// The paths of all parts, if `first` is named like the first of several; otherwise just itself.
[[nodiscard]] std::vector<Path> gguf_parts(const Path& first);

// Nothing if the file has none.
[[nodiscard]] std::optional<TokenizerSpec> read_gguf_tokenizer(const Gguf& file);
// The value of tokenizer.ggml.pre that stands for a byte-level tokenizer's steps, if there is one.
[[nodiscard]] std::optional<std::string_view> gguf_pre_tokenizer(const TokenizerSpec& spec);
[[nodiscard]] Source read_gguf_model(const Path& path, const SourceOptions& options);

}  // namespace plangate
