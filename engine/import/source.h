// SPDX-License-Identifier: Apache-2.0
// What every reader ends in, and the packer starts from.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/container/tiles.h"
#include "engine/core/files.h"
#include "engine/plan/config.h"
#include "engine/text/spec.h"

namespace plangate {

// Read a row at a time, from any thread. A row is the last dimension.
struct SourceTensor {
  std::vector<std::size_t> shape;
  std::string type;  // As its file names it.
  std::size_t bytes = 0;
  // Empty for a type that is not read here.
  std::function<void(std::size_t row, std::span<float> out)> read_floats;
  // The float kind that the file uses. Nothing if it is quantised.
  std::optional<Kind> float_kind;
  // Set where the file holds integers under 16-bit scales. The kind is the one that the type is
  // meant to fit; the codes themselves may not.
  Format code_format;
  std::function<void(std::size_t row, CodeRow& out)> read_codes;

  [[nodiscard]] std::size_t cols() const { return shape.empty() ? 1 : shape.back(); }
  [[nodiscard]] std::size_t rows() const;
  [[nodiscard]] std::vector<float> all_floats() const;
};

// Unaligned f32, f16 or bf16 values. `owner` keeps the bytes alive.
[[nodiscard]] SourceTensor float_tensor(std::vector<std::size_t> shape, Kind kind, Bytes bytes,
                                        const std::shared_ptr<const void>& owner);
[[nodiscard]] SourceTensor float_tensor(std::vector<std::size_t> shape, std::vector<float> values);
// Gives a tensor that has read_codes the read_floats that follows from it.
void derive_floats_from_codes(SourceTensor& tensor);
// Row r of the result is row source_row(r).
[[nodiscard]] SourceTensor permute_rows(SourceTensor tensor,
                                        const std::function<std::size_t(std::size_t)>& source_row);
// The same for columns, which leaves only floats.
[[nodiscard]] SourceTensor permute_cols(SourceTensor tensor,
                                        const std::function<std::size_t(std::size_t)>& source_col);
[[nodiscard]] SourceTensor map_values(const SourceTensor& tensor,
                                      const std::function<float(float)>& change);
// Requires rank 2.
[[nodiscard]] SourceTensor transpose(const SourceTensor& tensor);

// The tensors of some files, under the files' own names.
struct TensorFiles {
  std::string origin;
  std::vector<std::pair<std::string, SourceTensor>> tensors;
  std::vector<std::shared_ptr<const MappedFile>> files;
};

// Refuses a tensor whose type is not read here.
void require_readable(const SourceTensor& tensor, std::string_view name, std::string_view origin);

// Hands out a file's tensors to a reader, refusing any that disagree with the settings.
class TensorPicker {
 public:
  explicit TensorPicker(const TensorFiles& files);

  [[nodiscard]] bool has(std::string_view name) const { return left_.contains(name); }
  [[nodiscard]] SourceTensor take(std::string_view name, const std::vector<std::size_t>& shape);
  // Refuses the first tensor not taken for which `matters` holds.
  void refuse_leftovers(const std::function<bool(std::string_view)>& matters) const;

 private:
  std::string origin_;
  std::map<std::string_view, const SourceTensor*> left_;
};

struct Source {
  std::string origin;
  ModelConfig config;
  std::map<std::string, SourceTensor, std::less<>> tensors;  // Just those of tensor_table.
  std::function<std::optional<TokenizerSpec>()> tokenizer;
  std::vector<std::shared_ptr<const MappedFile>> files;
};

}  // namespace plangate
