// SPDX-License-Identifier: Apache-2.0
// compressed-tensors: signed codes, either packed along a row or one to a byte.
#include <fmt/core.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "engine/import/hf_quantised.h"

namespace plangate {
namespace {

constexpr KeyList kCompressedFormats =
    "pack-quantized int-quantized naive-quantized mixed-precision";

// One of config_groups.
struct CompressedScheme {
  std::size_t bits = 0;
  std::size_t group_size = 0;  // 0 for a whole row.
  bool symmetric = true;
  bool reordered = false;

  [[nodiscard]] std::size_t groups(std::size_t cols) const {
    return group_size == 0 ? 1 : ceil_div(cols, group_size);
  }
};

CompressedScheme scheme_from(const Field& weights, const std::string& path, KeyReview& review) {
  review.check(weights, path,
               {"num_bits type strategy group_size symmetric actorder",
                "dynamic observer observer_kwargs scale_dtype zp_dtype"});
  require_form(weights, path, "type", "int");
  require_form(weights, path, "strategy", "tensor channel group");
  const auto size = weights.find("group_size");
  const auto order = weights.find("actorder");
  const std::int64_t inputs = size ? size->integer(-1, kMaxWidth) : 0;
  return {.bits = weights.find("num_bits") ? weights.at("num_bits").size(1, 8) : 8,
          .group_size = inputs < 0 ? 0 : static_cast<std::size_t>(inputs),
          .symmetric = weights.boolean_or("symmetric", true),
          .reordered = order && (order->json() == Json("group") || order->json() == Json(true))};
}

std::vector<std::size_t> unpacked_shape(MatrixParts& parts) {
  if (parts.find("weight_packed") == nullptr) return parts.shape("weight", 2);
  const Bytes raw = parts.integers("weight_shape", "I64 I32", {2});
  std::vector<std::size_t> shape(2);
  for (std::size_t i = 0; i < shape.size(); ++i) {
    shape[i] =
        raw.size() == 16 ? load<std::uint64_t>(&raw[8 * i]) : load<std::uint32_t>(&raw[4 * i]);
    if (shape[i] == 0 || shape[i] > kMaxVocabulary)
      parts.reject(Reason::kTensorShape, "weight_shape", fmt::format("holds {}", shape[i]));
  }
  return shape;
}

// The groups' targets are patterns over modules and classes. The shapes say as much, more simply.
CompressedScheme scheme_for(const MatrixParts& parts, const std::vector<CompressedScheme>& schemes,
                            std::size_t cols) {
  const SourceTensor* packed = parts.find("weight_packed");
  std::vector<CompressedScheme> fitting;
  for (const CompressedScheme& scheme : schemes) {
    if ((packed == nullptr || packed->cols() == ceil_div(cols * scheme.bits, 32)) &&
        parts.find("weight_scale")->cols() == scheme.groups(cols))
      fitting.push_back(scheme);
  }
  if (fitting.empty())
    parts.reject(Reason::kTensorShape, "weight_scale",
                 "and its codes fit the num_bits and group_size of none of config_groups");
  CompressedScheme found = fitting.front();
  for (const CompressedScheme& other : fitting) {
    if ((packed != nullptr && other.bits != found.bits) ||
        (found.groups(cols) > 1 && other.group_size != found.group_size))
      parts.reject(Reason::kSourceAmbiguous, "weight_scale", "fits two of config_groups");
    found.symmetric = found.symmetric || other.symmetric;
    found.reordered = found.reordered && other.reordered;
  }
  return found;
}

// The signed zero point of a row's group. `index` gives its place among the scales.
std::function<int(std::size_t, std::size_t)> compressed_zeros(
    MatrixParts& parts, const PackedMatrix& matrix, bool symmetric,
    const std::function<std::size_t(std::size_t, std::size_t)>& index) {
  constexpr std::string_view kPart = "weight_zero_point";
  const SourceTensor* stored = parts.find(kPart);
  if (stored == nullptr && symmetric) return [](std::size_t, std::size_t) { return 0; };
  if (stored != nullptr && stored->type == "I32") {
    const std::size_t words = ceil_div(matrix.shape[0] * matrix.bits, 32);
    const BitLines zeros{parts.integers(kPart, "I32", {words, matrix.groups}), matrix.bits, 1,
                         matrix.groups};
    return [zeros](std::size_t row, std::size_t group) {
      return zeros.at(group, row) - (1 << (zeros.bits - 1));
    };
  }
  const Bytes raw = parts.integers(kPart, "I8", parts.find("weight_scale")->shape);
  return [raw, index](std::size_t row, std::size_t group) {
    return (raw[index(row, group)] ^ 128) - 128;
  };
}

PackedMatrix read_compressed(MatrixParts& parts, const std::vector<CompressedScheme>& schemes) {
  PackedMatrix matrix{.shape = unpacked_shape(parts)};
  const std::size_t rows = matrix.shape[0];
  const std::size_t cols = matrix.shape[1];
  const CompressedScheme scheme = scheme_for(parts, schemes, cols);
  const bool packed = parts.find("weight_packed") != nullptr;
  matrix.bits = packed ? scheme.bits : 8;
  matrix.type = fmt::format("int{}", scheme.bits);
  matrix.groups = scheme.groups(cols);
  matrix.group_size = scheme.group_size == 0 ? cols : scheme.group_size;
  if (packed) {
    const std::size_t words = ceil_div(cols * scheme.bits, 32);
    const BitLines codes{parts.integers("weight_packed", "I32", {rows, words}), scheme.bits, words};
    matrix.code = [codes](std::size_t row, std::size_t col) { return codes.at(row, col); };
  } else {
    matrix.code = [raw = parts.integers("weight", "I8", matrix.shape), cols](
                      std::size_t row, std::size_t col) { return raw[row * cols + col] ^ 128; };
  }
  if (scheme.reordered || parts.find("weight_g_idx") != nullptr)
    matrix.group_of = parts.group_index("weight_g_idx", cols, matrix.groups);

  const SourceTensor& stored = *parts.find("weight_scale");
  const bool one_scale = stored.rows() == 1 && stored.cols() == 1;
  const auto scales =
      parts.floats("weight_scale", one_scale ? stored.shape : std::vector{rows, matrix.groups});
  const auto index = [step = one_scale ? 0 : matrix.groups](std::size_t row, std::size_t group) {
    return row * step + group;
  };
  const auto zeros = compressed_zeros(parts, matrix, scheme.symmetric, index);
  matrix.group = [=, middle = 1 << (matrix.bits - 1)](std::size_t row, std::size_t group) {
    return PackedMatrix::Group{scales(index(row, group)), middle + zeros(row, group)};
  };
  return matrix;
}

}  // namespace

Unpacker compressed_unpacker(const Field& settings, const std::string& path, KeyReview& review) {
  // A group's activations are left unknown, so that the user can accept to run the weights alone.
  review.check(settings, path,
               {"quant_method format config_groups quantization_status sparsity_config "
                "transform_config",
                "ignore global_compression_ratio run_compressed"});
  require_form(settings, path, "format", kCompressedFormats);
  require_form(settings, path, "quantization_status", "compressed frozen");
  if (const auto sparsity = settings.find("sparsity_config"))
    require_form(*sparsity, path + "sparsity_config.", "format", "dense");
  if (const auto transform = settings.find("transform_config");
      transform && !transform->members().empty())
    refuse(Reason::kFeatureUnsupported,
           fmt::format("{}: {}transform_config is not supported", settings.file(), path),
           "use a checkpoint whose weights are not rotated");

  std::vector<CompressedScheme> schemes;
  bool activations = false;
  for (const auto& [name, group] : settings.at("config_groups").members()) {
    const std::string inner = fmt::format("{}config_groups.{}.", path, name);
    review.check(group, inner, {"targets weights format"});
    require_form(group, inner, "format", kCompressedFormats);
    activations =
        activations || group.find("input_activations") || group.find("output_activations");
    if (const auto weights = group.find("weights"))
      schemes.push_back(scheme_from(*weights, inner + "weights.", review));
  }
  return {"weight_scale", [schemes, activations](MatrixParts& parts) {
            for (const char* part :
                 {"input_scale", "input_zero_point", "output_scale", "output_zero_point"}) {
              if (activations) parts.skip(part);
            }
            return read_compressed(parts, schemes);
          }};
}

}  // namespace plangate
