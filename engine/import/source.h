// SPDX-License-Identifier: Apache-2.0
// What every reader ends in, and the packer starts from.
#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/files.h"
#include "engine/container/tiles.h"
#include "engine/import/rope.h"
#include "engine/plan/tensor_table.h"
#include "engine/text/chat_settings.h"
#include "engine/text/spec.h"

namespace plangate {

// Read a row at a time, from any thread. A row is the last dimension.
struct SourceTensor {
  std::vector<std::size_t> shape;
  std::string type;  // As its file names it.
  std::size_t bytes = 0;
  // Empty for a type that is not read here.
  std::function<void(std::size_t row, std::span<float> out)> read_floats;
  // If it is empty only for want of an option, refuses with that option's name.
  std::function<void()> refuse_reading;
  // The float kind that the file uses. Nothing if it is quantised.
  std::optional<Kind> float_kind;
  // Set where the file holds integers under 16-bit scales. The kind is the one that the type is
  // meant to fit; the codes themselves may not.
  Format code_format;
  std::function<void(std::size_t row, CodeRow& out)> read_codes;
  // The bytes of a safetensors file's own tensor, which TensorFiles::files keep alive.
  Bytes raw;

  [[nodiscard]] std::size_t cols() const { return shape.empty() ? 1 : shape.back(); }
  [[nodiscard]] std::size_t rows() const;
  [[nodiscard]] std::vector<float> all_floats() const;
};

// Unaligned f32, f16 or bf16 values. `owner` keeps the bytes alive.
[[nodiscard]] SourceTensor float_tensor(std::vector<std::size_t> shape, Kind kind, Bytes bytes,
                                        const std::shared_ptr<const void>& owner);
[[nodiscard]] SourceTensor float_tensor(std::vector<std::size_t> shape, std::vector<float> values);
[[nodiscard]] float float_at(Bytes values, Kind kind, std::size_t index);
// Gives a tensor that has read_codes the read_floats that follows from it.
void derive_floats_from_codes(SourceTensor& tensor);
// The result has `shape`, and its row r is row `first + r`.
[[nodiscard]] SourceTensor slice_rows(SourceTensor tensor, std::size_t first,
                                      std::vector<std::size_t> shape);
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

  [[nodiscard]] bool has(std::string_view name) const { return all_.contains(name); }
  // Null if it is absent.
  [[nodiscard]] const SourceTensor* peek(std::string_view name) const;
  // A tensor may be taken more than once.
  [[nodiscard]] SourceTensor take(std::string_view name, const std::vector<std::size_t>& shape);
  // A routed expert's matrix, from those stacked along the first dimension of `name`. With `fused`,
  // each expert's gate rows are followed there by its up rows.
  [[nodiscard]] SourceTensor take_expert(std::string_view name, const TensorSpec& spec,
                                         const MoeConfig& moe, bool fused = false);
  // A layer's queries, keys, values, gate or up, from the tensor that holds its fellows too.
  [[nodiscard]] SourceTensor take_part(std::string_view name, const TensorSpec& spec,
                                       const ModelConfig& config, bool transposed = false);
  // `shape` is that of the result. A matrix that is stored quantised is never transposed.
  [[nodiscard]] SourceTensor take_transposed(std::string_view name,
                                             const std::vector<std::size_t>& shape);
  // Refuses the first tensor not taken for which `matters` holds.
  void refuse_leftovers(const std::function<bool(std::string_view)>& matters) const;

 private:
  std::string origin_;
  std::map<std::string_view, const SourceTensor*> all_;
  std::set<std::string_view> taken_;
};

// Which way a Q4NX chunk's codes run. docs/sources.md says when it must be declared.
enum class CodeOrder { kHalves, kColumns };
constexpr auto enum_names(CodeOrder /*unused*/) { return names("halves", "columns"); }

enum class Q4Codes { kOffset, kSigned };
constexpr auto enum_names(Q4Codes /*unused*/) { return names("offset", "signed"); }

// What a source's own bytes cannot say.
struct SourceOptions {
  std::optional<CodeOrder> q4_order;  // Of 5,120-byte chunks.
  std::optional<Q4Codes> q4_codes;
  std::optional<CodeOrder> q8_order;  // Of 8,704-byte chunks.
  std::vector<std::size_t> shape;     // Of a Q4NX matrix that is read with no config.
  Path pb16i;                         // A folder of side files that stand in for a GGUF's matrices.
  Path mtp;                           // A file that has the draft head.
  std::size_t max_context = 0;        // In place of the model's own context.
  // Unknown keys of the model's settings that the user lets pass.
  std::set<std::string> accepted_keys;

  // As command-line arguments.
  [[nodiscard]] std::vector<std::string> arguments() const;
};

struct Source {
  std::string origin;
  ModelConfig config;
  std::optional<RopeSettings> rope;  // What the frequencies came from, if that is known.
  std::map<std::string, SourceTensor, std::less<>> tensors;  // Just those of tensor_table.
  std::function<std::optional<TokenizerSpec>()> tokenizer;
  std::vector<std::shared_ptr<const MappedFile>> files;
  std::vector<std::string> accepted_keys;  // Unknown ones that it has, and that are not applied.
  Json::Object sampling;                   // The publisher's defaults.
  std::function<ChatSettings()> chat;      // May be empty.
};

// Drops a window that no context of the model would notice.
void settle_window(ModelConfig& config, const RopeSettings& rope);
// Refuses more than the model can have. With LongRoPE, it also chooses the frequencies.
void set_context(Source& source, std::size_t context);

}  // namespace plangate
