// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/import/q4nx.h"

namespace plangate {
namespace {

constexpr std::size_t kGroup = 32;
constexpr std::size_t kSharedBytes = 5120;  // Three kinds of chunk have this size.
constexpr std::size_t kQ8Bytes = 8704;
constexpr std::size_t kQ4KBytes = 4736;
constexpr std::size_t kSampledChunks = 8;  // Of each tensor, for evidence of the order.
constexpr std::size_t kMostPadding = 512;

struct ChunkKind {
  std::string_view name;
  std::size_t bytes;
  Format format;
  std::size_t codes_at;
  std::optional<CodeOrder> order;  // Nothing if converters differ.
  std::size_t cols = kTileCols;
};

constexpr Format format_of(Kind kind) { return {kind, kGroup, ScaleType::kBf16}; }

constexpr ChunkKind kOffset{"q4_1", kSharedBytes, format_of(Kind::kI4Offset), 1024};
constexpr ChunkKind kSigned{"q4_signed", kSharedBytes, format_of(Kind::kI4), 1024};
constexpr ChunkKind kNarrowQ8{"q8_narrow", kSharedBytes,       format_of(Kind::kI8),
                              512,         CodeOrder::kHalves, 128};
constexpr std::array kBySize{
    kOffset,
    ChunkKind{"q8", kQ8Bytes, format_of(Kind::kI8), 512},
    ChunkKind{"q4_signed", 4608, format_of(Kind::kI4), 512, CodeOrder::kColumns},
    ChunkKind{"q4_k", kQ4KBytes, format_of(Kind::kI4Offset), 512, CodeOrder::kColumns},
    ChunkKind{"t2", kT2TileBytes, {Kind::kT2, 128, ScaleType::kF16}, 0, CodeOrder::kColumns},
};

const ChunkKind* kind_by_size(const SafeTensor& tensor) {
  if ((tensor.dtype != "I8" && tensor.dtype != "U8") || tensor.shape.size() < 2 ||
      tensor.shape.size() > 3 || tensor.bytes.empty())
    return nullptr;
  const auto* const found = std::ranges::find(kBySize, tensor.shape.back(), &ChunkKind::bytes);
  return found == kBySize.end() ? nullptr : found;
}

// For chunks of the shared size. Null if their offsets are all zero and no scale is negative.
const ChunkKind* kind_by_bytes(Bytes all) {
  const auto is_zero = [](std::uint8_t byte) { return byte == 0; };
  bool narrow = true;
  bool offsets = false;
  bool negative = false;
  for (std::size_t at = 0; at < all.size() && (narrow || !offsets); at += kSharedBytes) {
    const Bytes chunk = all.subspan(at, kSharedBytes);
    narrow = narrow && std::ranges::equal(chunk.first(256), chunk.subspan(256, 256)) &&
             std::ranges::all_of(chunk.last(512), is_zero);
    for (std::size_t i = 0; i < 512; i += 2) {
      negative = negative || from_bf16(load<std::uint16_t>(&chunk[i])) < 0;
      offsets = offsets || from_bf16(load<std::uint16_t>(&chunk[512 + i])) != 0;
    }
  }
  if (std::ranges::all_of(all, is_zero)) return &kOffset;
  return narrow ? &kNarrowQ8 : offsets ? &kOffset : negative ? &kSigned : nullptr;
}

int code_at(const ChunkKind& kind, CodeOrder order, const std::uint8_t* chunk, std::size_t row,
            std::size_t col) {
  const std::uint8_t* codes = chunk + kind.codes_at;
  if (kind.format.kind == Kind::kT2) return ((codes[64 * row + col / 4] >> (col % 4 * 2)) & 3) - 1;
  const std::size_t index = order == CodeOrder::kHalves
                                ? (row / 16 * kind.cols + col) * 16 + row % 16
                                : col * kPanelRows + row;
  if (kind.format.kind == Kind::kI8) return load<std::int8_t>(codes + index);
  const int nibble = (codes[index / 2] >> (index % 2 * 4)) & 15;
  return kind.format.kind == Kind::kI4 ? (nibble ^ 8) - 8 : nibble;
}

// A quantiser sends a group's extreme to an end of the range of codes. Read in the wrong order,
// about one group in five has no such code.
std::size_t groups_without_an_end(const ChunkKind& kind, CodeOrder order,
                                  const std::uint8_t* chunk) {
  std::size_t misses = 0;
  for (std::size_t i = 0; i < kPanelRows * kind.cols / kGroup; ++i) {
    bool found = from_bf16(load<std::uint16_t>(chunk + 2 * i)) == 0;
    for (std::size_t k = 0; k < kGroup && !found; ++k) {
      const int code = code_at(kind, order, chunk, i % kPanelRows, i / kPanelRows * kGroup + k);
      found = kind.format.kind == Kind::kI4Offset ? code == 0
                                                  : std::abs(code) >= max_code(kind.format.kind);
    }
    misses += found ? 0 : 1;
  }
  return misses;
}

struct Grid {
  [[nodiscard]] const std::uint8_t* chunk(std::size_t row, std::size_t col) const {
    return &bytes[(row / kPanelRows * across + col / kind.cols) * kind.bytes];
  }

  void read_codes(std::size_t row, CodeRow& out) const {
    out.reset(kind.format, cols);
    const std::size_t lane = row % kPanelRows;
    for (std::size_t first = 0; first < cols; first += kind.format.group) {
      const std::uint8_t* at = chunk(row, first);
      const std::size_t within = first % kind.cols;
      const std::uint8_t* scale = kind.format.kind == Kind::kT2
                                      ? at + 2048 + 2 * (2 * lane + within / 128)
                                      : at + 2 * (within + lane);
      out.scales[first / kind.format.group] = load<std::uint16_t>(scale);
      if (!out.offsets.empty()) out.offsets[first / kGroup] = load<std::uint16_t>(scale + 512);
      for (std::size_t k = 0; k < std::min(kind.format.group, cols - first); ++k) {
        const int code = code_at(kind, order, at, lane, within + k);
        if (code > max_code(kind.format.kind))
          refuse(Reason::kFileCorrupt,
                 fmt::format("{}: row {} holds the reserved code 3", label, row),
                 "get or convert the file again");
        out.codes[first + k] = static_cast<std::int8_t>(code);
      }
    }
  }

  void read_q4_k(std::size_t row, std::span<float> out) const {
    const std::size_t lane = row % kPanelRows;
    for (std::size_t col = 0; col < cols; ++col) {
      const std::uint8_t* at = chunk(row, col);
      const std::size_t i = col % kTileCols / kGroup * kPanelRows + lane;
      const float step =
          from_bf16(load<std::uint16_t>(at + 4608 + 2 * lane)) * static_cast<float>(at[i]);
      const float offset =
          from_bf16(load<std::uint16_t>(at + 4672 + 2 * lane)) * static_cast<float>(at[256 + i]);
      out[col] =
          step * static_cast<float>(code_at(kind, order, at, lane, col % kTileCols)) + offset;
    }
  }

  ChunkKind kind;
  CodeOrder order;
  Bytes bytes;
  std::size_t across;
  std::size_t cols;
  std::string label;
  std::shared_ptr<const void> owner;
};

const ChunkKind* kind_of(const SafeTensor& tensor, std::optional<Q4Codes> declared) {
  const ChunkKind* kind = kind_by_size(tensor);
  if (kind == nullptr || kind->bytes != kSharedBytes) return kind;
  kind = kind_by_bytes(tensor.bytes);
  if (kind != nullptr || !declared) return kind;
  return declared == Q4Codes::kSigned ? &kSigned : &kOffset;
}

}  // namespace

Q4nxFile::Q4nxFile(const Path& path, SourceOptions options)
    : file_(std::make_shared<const SafetensorsFile>(path)), options_(std::move(options)) {
  for (const SafeTensor& tensor : file_->tensors()) {
    const ChunkKind* kind = kind_of(tensor, options_.q4_codes);
    if (kind == nullptr || kind->order) continue;
    for (std::size_t i = 0; i < std::min(kSampledChunks, tensor.bytes.size() / kind->bytes); ++i) {
      for (const CodeOrder order : all_of_enum<CodeOrder>())
        misses_[kind->bytes][static_cast<std::size_t>(order)] +=
            groups_without_an_end(*kind, order, &tensor.bytes[i * kind->bytes]);
    }
  }
}

bool Q4nxFile::is_chunked(const SafeTensor& tensor) { return kind_by_size(tensor) != nullptr; }

std::optional<std::vector<std::size_t>> Q4nxFile::grid_shape(const SafeTensor& tensor) {
  if (tensor.shape.size() != 3) return std::nullopt;
  return std::vector{tensor.shape[0] * kPanelRows,
                     tensor.shape[1] * kind_of(tensor, Q4Codes::kOffset)->cols};
}

// The codes can bear out the usual order. They are never trusted to choose another.
CodeOrder Q4nxFile::order_for(const SafeTensor& tensor, std::optional<CodeOrder> declared) const {
  if (declared) return *declared;
  const std::size_t bytes = tensor.shape.back();
  const auto [halves, columns] = misses_.at(bytes);
  const auto likely = columns >= 2 * halves + 16   ? CodeOrder::kHalves
                      : halves >= 2 * columns + 16 ? CodeOrder::kColumns
                                                   : std::optional<CodeOrder>();
  if (bytes == kSharedBytes && likely == CodeOrder::kHalves) return *likely;
  const std::string_view option = bytes == kQ8Bytes ? "--q8-order" : "--q4-order";
  refuse(Reason::kSourceAmbiguous,
         fmt::format("{}: converters order the codes of {}-byte chunks, such as {}'s, in two ways, "
                     "and the file does not say which",
                     file_->file().path().string(), bytes, tensor.name),
         fmt::format("give {0} halves or {0} columns{1}", option,
                     likely ? fmt::format("; the codes look like {}", name_of(*likely)) : ""));
}

SourceTensor Q4nxFile::matrix(const SafeTensor& tensor, const std::vector<std::size_t>& shape,
                              bool padded_cols) const {
  const std::string label =
      fmt::format("{}: tensor {}", file_->file().path().string(), tensor.name);
  const ChunkKind* kind = kind_of(tensor, options_.q4_codes);
  if (kind == nullptr)
    refuse(Reason::kSourceAmbiguous,
           label + " has no offset and no negative scale, so its codes may be signed or not",
           "give --q4-codes signed or --q4-codes offset");
  const std::size_t count = tensor.bytes.size() / kind->bytes;
  const std::size_t across =
      tensor.shape.size() == 3 ? tensor.shape[1]
      : padded_cols ? std::max<std::size_t>(count / ceil_div(shape.front(), kPanelRows), 1)
                    : ceil_div(shape.back(), kind->cols);
  const std::size_t rows = count / across * kPanelRows;
  const std::size_t cols = across * kind->cols;
  if (shape.size() != 2 || count % across != 0 || rows < shape.front() || cols < shape.back() ||
      rows > round_up(shape.front(), kMostPadding) || cols > round_up(shape.back(), kMostPadding)) {
    refuse(Reason::kTensorShape,
           fmt::format("{} has shape [{}] in chunks of {} x {}, which cannot be [{}]", label,
                       join(tensor.shape), kPanelRows, kind->cols, join(shape)),
           "check that the settings and the weights are of the same model");
  }
  const CodeOrder order =
      kind->order
          ? *kind->order
          : order_for(tensor, kind->bytes == kQ8Bytes ? options_.q8_order : options_.q4_order);
  const Grid grid{*kind, order, tensor.bytes, across, shape.back(), label, file_};
  SourceTensor matrix{
      .shape = shape, .type = std::string(kind->name), .bytes = tensor.bytes.size()};
  if (kind->bytes == kQ4KBytes) {
    matrix.read_floats = [grid](std::size_t row, std::span<float> out) {
      grid.read_q4_k(row, out);
    };
    return matrix;
  }
  matrix.code_format = kind->format;
  matrix.read_codes = [grid](std::size_t row, CodeRow& out) { grid.read_codes(row, out); };
  derive_floats_from_codes(matrix);
  return matrix;
}

}  // namespace plangate
