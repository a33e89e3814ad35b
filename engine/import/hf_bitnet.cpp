// SPDX-License-Identifier: Apache-2.0
// BitNet's checkpoints: ternary matrices under one scale each, packed or still to be rounded.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "engine/base/progress.h"
#include "engine/import/hf_quantised.h"

namespace plangate {
namespace {

// Each byte holds an element of the four quarters of the rows, the first in its lowest bits.
PackedMatrix read_bitnet(MatrixParts& parts, bool divides) {
  const std::vector<std::size_t> stored = parts.shape("weight", 2);
  const Bytes bytes = parts.integers("weight", "U8", stored);
  const std::vector<std::size_t>& scale_shape = parts.find("weight_scale")->shape;
  const float given = parts.floats(
      "weight_scale", scale_shape.empty() ? scale_shape : std::vector<std::size_t>{1})(0);
  return {.shape = {4 * stored[0], stored[1]},
          .type = "bitnet",
          .bits = 2,
          .groups = 1,
          .group_size = stored[1],
          .code =
              [bytes, quarter = stored[0], cols = stored[1]](std::size_t row, std::size_t col) {
                return bytes[row % quarter * cols + col] >> (row / quarter * 2) & 3;
              },
          .group =
              [scale = divides ? 1 / given : given](std::size_t /*row*/, std::size_t /*group*/) {
                return PackedMatrix::Group{scale, 1};
              }};
}

// The scale is the mean magnitude, which is found when a row is first read.
SourceTensor rounded_to_ternary(const SourceTensor& floats) {
  struct Scale {
    std::once_flag found;
    float inverse = 0;
  };
  const auto read = [floats, scale = std::make_shared<Scale>()](std::size_t row,
                                                                std::span<float> out) {
    std::call_once(scale->found, [&] {
      double sum = 0;
      for (std::size_t each = 0; each < floats.rows(); ++each) {
        floats.read_floats(each, out);
        for (const float value : out) sum += std::abs(value);
      }
      const double mean = sum / static_cast<double>(floats.rows() * out.size());
      scale->inverse = 1 / std::max(static_cast<float>(mean), 1e-5F);
    });
    floats.read_floats(row, out);
    for (float& value : out)
      value = std::clamp(std::nearbyint(value * scale->inverse), -1.0F, 1.0F) / scale->inverse;
  };
  return {.shape = floats.shape, .type = "bitnet", .bytes = floats.bytes, .read_floats = read};
}

}  // namespace

Unpacker bitnet_unpacker(const Field& settings, const std::string& path, KeyReview& review) {
  review.check(settings, path,
               {"quant_method linear_class quantization_mode modules_to_not_convert use_rms_norm "
                "rms_norm_eps"});
  require_form(settings, path, "linear_class", "bitlinear autobitlinear");
  require_form(settings, path, "quantization_mode", "offline online");
  if (settings.boolean_or("use_rms_norm", false)) review.add(path, "use_rms_norm");
  notice(
      fmt::format("{}: BitNet's rounding of activations is not applied; the plan's own is, unless "
                  "--weights is float",
                  settings.file()));
  const bool divides = settings.string_or("linear_class", "bitlinear") == "bitlinear";
  if (divides || settings.string_or("quantization_mode", "offline") == "offline")
    return {"weight_scale", [divides](MatrixParts& parts) { return read_bitnet(parts, divides); }};
  if (const auto kept = settings.find("modules_to_not_convert");
      kept && kept->json() != Json(Json::Array{"lm_head"}))
    review.add(path, "modules_to_not_convert");
  return {.round = rounded_to_ternary};
}

}  // namespace plangate
