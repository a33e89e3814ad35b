// SPDX-License-Identifier: Apache-2.0
#include "engine/import/packed_matrix.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <optional>
#include <span>
#include <utility>

namespace plangate {
namespace {

struct OwnedMatrix : PackedMatrix {
  std::vector<std::shared_ptr<const MappedFile>> files;

  [[nodiscard]] std::size_t group_at(std::size_t col) const {
    return group_of.empty() ? col / group_size : group_of[col];
  }
};

// The widest of the container's groups whose inputs always share a scale.
std::optional<std::size_t> widest_group(const OwnedMatrix& matrix) {
  for (const std::size_t width : {128, 64, 32}) {
    bool fits = true;
    for (std::size_t col = 0; fits && col < matrix.shape.back(); ++col)
      fits = matrix.group_at(col) == matrix.group_at(col / width * width);
    if (fits) return width;
  }
  return std::nullopt;
}

// What all the groups of a matrix have in common.
struct GroupSurvey {
  bool f16 = true, bf16 = true;  // That type holds every scale and offset.
  bool no_offsets = true;
  bool centred = true;  // Each offset is minus its scale, as when ternary codes are 0, 1 and 2.
  int least_zero = 1 << 8, most_zero = 0;

  void add(const PackedMatrix::Group& group) {
    for (const float value : {group.scale, group.offset}) {
      f16 = f16 && from_f16(to_f16(value)) == value;
      bf16 = bf16 && !std::isnan(value) && from_bf16(to_bf16(value)) == value;
    }
    no_offsets = no_offsets && group.offset == 0;
    centred = centred && group.offset == -group.scale;
    least_zero = std::min(least_zero, group.zero);
    most_zero = std::max(most_zero, group.zero);
  }
};

struct CodeFit {
  Format format;
  int shift = 0;  // Taken from every code, in place of the offsets.
};

std::optional<CodeFit> fit_of(const OwnedMatrix& matrix, std::size_t rows) {
  const std::optional<std::size_t> width = widest_group(matrix);
  if (!width) return std::nullopt;
  GroupSurvey survey;
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t group = 0; group < matrix.groups; ++group)
      survey.add(matrix.group(row, group));
  }
  if (!survey.f16 && !survey.bf16) return std::nullopt;
  const int shift = !survey.no_offsets && survey.centred && matrix.bits == 2 ? 1 : 0;
  const int low = -survey.most_zero - shift;
  const int high = (1 << matrix.bits) - 1 - survey.least_zero - shift;
  const bool offsets = !survey.no_offsets && shift == 0;
  const ScaleType scale = survey.f16 ? ScaleType::kF16 : ScaleType::kBf16;
  // The packer widens t2 to i4 if the fourth code is used.
  if (!offsets && low == -1 && high == 2) return CodeFit{{Kind::kT2, *width, scale}, shift};
  for (const Kind kind : {Kind::kI4, Kind::kI4Offset, Kind::kI8}) {
    if (offsets == (kind == Kind::kI4Offset) && low >= min_code(kind) && high <= max_code(kind))
      return CodeFit{{kind, *width, scale}, shift};
  }
  return std::nullopt;
}

void read_packed_codes(const OwnedMatrix& matrix, const CodeFit& fit, std::size_t row,
                       CodeRow& out) {
  const std::size_t cols = matrix.shape.back();
  const std::size_t width = fit.format.group;
  out.reset(fit.format, cols);
  for (std::size_t first = 0; first < cols; first += width) {
    const PackedMatrix::Group group = matrix.group(row, matrix.group_at(first));
    out.scales[first / width] = scale_bits(group.scale, fit.format.scale);
    if (!out.offsets.empty())
      out.offsets[first / width] = scale_bits(group.offset, fit.format.scale);
    for (std::size_t col = first; col < std::min(cols, first + width); ++col)
      out.codes[col] = static_cast<std::int8_t>(matrix.code(row, col) - group.zero - fit.shift);
  }
}

void read_packed_floats(const OwnedMatrix& matrix, std::size_t row, std::span<float> out) {
  std::vector<PackedMatrix::Group> groups(matrix.groups);
  for (std::size_t group = 0; group < groups.size(); ++group)
    groups[group] = matrix.group(row, group);
  for (std::size_t col = 0; col < out.size(); ++col) {
    const PackedMatrix::Group& group = groups[matrix.group_at(col)];
    out[col] = static_cast<float>(matrix.code(row, col) - group.zero) * group.scale + group.offset;
  }
}

}  // namespace

SourceTensor packed_tensor(PackedMatrix matrix, const TensorFiles& files) {
  SourceTensor tensor{.shape = matrix.shape, .type = matrix.type, .bytes = matrix.bytes};
  const auto owned =
      std::make_shared<const OwnedMatrix>(OwnedMatrix{std::move(matrix), files.files});
  if (const std::optional<CodeFit> fit = fit_of(*owned, tensor.rows())) {
    tensor.code_format = fit->format;
    tensor.read_codes = [owned, fit = *fit](std::size_t row, CodeRow& out) {
      read_packed_codes(*owned, fit, row, out);
    };
    derive_floats_from_codes(tensor);
  } else {
    tensor.read_floats = [owned](std::size_t row, std::span<float> out) {
      read_packed_floats(*owned, row, out);
    };
  }
  return tensor;
}

}  // namespace plangate
