// SPDX-License-Identifier: Apache-2.0
// MLX's affine quantisation: a weight is code * scale + bias, and codes run along a row.
#include <fmt/core.h>

#include <cstddef>
#include <string>
#include <vector>

#include "engine/import/hf_quantised.h"

namespace plangate {
namespace {

constexpr KeyList kMlxSettings = "bits group_size mode";

bool is_object(const Field& field) { return field.json().get<Json::Object>() != nullptr; }

PackedMatrix read_mlx(MatrixParts& parts, const Field& all) {
  const auto own = all.find(parts.stem());
  const Field& settings = own && is_object(*own) ? *own : all;
  const std::size_t bits = settings.size_or("bits", 4);
  const std::size_t size = settings.size_or("group_size", 64);
  std::vector<std::size_t> shape = parts.shape("weight", 0);
  const std::size_t words = shape.back();
  const BitLines codes{parts.integers("weight", "U32", shape), bits, words};
  const std::size_t cols = words * 32 / bits;
  if (words * 32 % (bits * size) != 0)
    parts.reject(Reason::kTensorShape, "weight",
                 fmt::format("does not hold whole groups of {} codes of {} bits", size, bits));
  const std::size_t groups = cols / size;
  shape.back() = groups;
  const auto scales = parts.floats("scales", shape);
  const auto offsets = parts.floats("biases", shape);
  shape.back() = cols;
  return {.shape = shape,
          .type = fmt::format("mlx{}", bits),
          .bits = bits,
          .groups = groups,
          .group_size = size,
          .code = [codes](std::size_t row, std::size_t col) { return codes.at(row, col); },
          .group =
              [=](std::size_t row, std::size_t group) {
                const std::size_t at = row * groups + group;
                return PackedMatrix::Group{.scale = scales(at), .offset = offsets(at)};
              }};
}

void check_mlx_settings(const Field& settings, const std::string& path) {
  require_form(settings, path, "mode", "affine");
  if (const auto bits = settings.find("bits")) static_cast<void>(bits->size(1, 8));
  if (const auto size = settings.find("group_size")) static_cast<void>(size->size(1, kMaxWidth));
}

}  // namespace

Unpacker mlx_unpacker(const Field& settings, const std::string& path, KeyReview& review) {
  check_mlx_settings(settings, path);
  // The other keys are matrices, each with its own settings or with whether it is quantised.
  for (const auto& [key, value] : settings.members()) {
    if (is_object(value)) {
      const std::string inner = fmt::format("{}{}.", path, key);
      check_mlx_settings(value, inner);
      review.check(value, inner, {kMlxSettings});
    } else if (!is_listed(key, kMlxSettings) && !is_listed(key, "lm_head") &&
               key.find('.') == std::string_view::npos) {
      review.add(path, key);
    }
  }
  return {"scales", [settings](MatrixParts& parts) { return read_mlx(parts, settings); }};
}

}  // namespace plangate
