// SPDX-License-Identifier: Apache-2.0
#include "engine/import/tensor_encoder.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <string_view>

#include "engine/quantize/exact.h"
#include "engine/quantize/nearest.h"

namespace plangate {
namespace {

constexpr std::size_t kBatchBytes = 4 << 20;
constexpr float kMostScaleError = 0x1p-11F;  // That of an f16 which is not subnormal.

struct Tally {
  double squared_error = 0;
  double squared_value = 0;
  std::size_t truncated = 0;
  bool nonzero = false;
  std::optional<std::size_t> failed_row;
};

// One thread's work on one attempt.
class RowEncoder {
 public:
  RowEncoder(const SourceTensor& tensor, const Attempt& attempt, const Layout& layout,
             std::string_view label)
      : tensor_(tensor),
        attempt_(attempt),
        layout_(layout),
        label_(label),
        values_(layout.cols),
        decoded_(layout.cols) {}

  Tally encode_panel(std::size_t panel, std::uint8_t* bytes, std::uint8_t* exponents) {
    Tally tally;
    for (std::size_t lane = 0; lane < kPanelRows; ++lane) {
      const std::size_t row = panel * kPanelRows + lane;
      if (attempt_.method == Attempt::kCopyFloats) {
        if (row < layout_.rows) put_floats(layout_, read(row, tally), bytes, lane);
        continue;
      }
      if (row >= layout_.rows) {
        codes_.reset(layout_.format, layout_.cols);
      } else if (!make_codes(row, tally)) {
        tally.failed_row = row;
        break;
      }
      const RowScaling scaling = put_codes(layout_, codes_, bytes, lane);
      store(exponents + row, scaling.exponent);
      tally.truncated += scaling.truncated;
    }
    return tally;
  }

  std::span<const float> read(std::size_t row, Tally& tally) {
    tensor_.read_floats(row, values_);
    std::uint32_t top = 0;
    for (const float value : values_)
      top = std::max(top, std::bit_cast<std::uint32_t>(value) & 0x7fffffff);
    if (top >= 0x7f800000) refuse_not_finite(row);
    tally.nonzero = tally.nonzero || top != 0;
    return values_;
  }

 private:
  bool make_codes(std::size_t row, Tally& tally) {
    if (attempt_.method == Attempt::kFindTernary)
      return fit_ternary(read(row, tally), layout_.format, codes_);
    if (attempt_.method == Attempt::kKeepCodes) {
      tensor_.read_codes(row, source_codes_);
      for (const auto* list : {&source_codes_.scales, &source_codes_.offsets}) {
        for (const std::uint16_t bits : *list) {
          if (!std::isfinite(scale_value(bits, tensor_.code_format.scale))) refuse_not_finite(row);
        }
      }
      if (!tally.nonzero) read(row, tally);
      return fit_codes(source_codes_, tensor_.code_format, layout_.cols, layout_.format, codes_);
    }
    read(row, tally);
    if (attempt_.method == Attempt::kGiven) attempt_.codes(row, codes_);
    if (attempt_.method == Attempt::kRound)
      round_to_nearest(values_, layout_.format, attempt_.span, codes_);
    if (attempt_.method == Attempt::kRoundScales &&
        !fit_ternary(values_, layout_.format, codes_, kMostScaleError))
      return false;
    codes_.to_floats(layout_.format, decoded_);
    for (std::size_t k = 0; k < values_.size(); ++k) {
      const double value = values_[k];
      tally.squared_error += (value - decoded_[k]) * (value - decoded_[k]);
      tally.squared_value += value * value;
    }
    return true;
  }

  [[noreturn]] void refuse_not_finite(std::size_t row) const {
    refuse(Reason::kTensorNotFinite,
           fmt::format("{} has a NaN or an infinity in row {}", label_, row),
           "the checkpoint is damaged: get or export it again");
  }

  const SourceTensor& tensor_;
  const Attempt& attempt_;
  const Layout& layout_;
  std::string_view label_;
  std::vector<float> values_;
  std::vector<float> decoded_;
  CodeRow source_codes_;
  CodeRow codes_;
};

}  // namespace

EncodedTensor TensorEncoder::encode(const TensorSpec& spec, const SourceTensor& tensor,
                                    std::span<const Attempt> attempts, const InputFormat& input) {
  std::size_t furthest = 0;
  for (const Attempt& attempt : attempts) {
    std::size_t failed_row = 0;
    if (auto encoded = try_encode(spec, tensor, attempt, failed_row)) {
      if (is_quantised(attempt.format.kind)) encoded->info.input = input;
      if (spec.use != Use::kLookup && spec.use != Use::kParameter &&
          tensor.cols() > max_inputs(attempt.format.kind)) {
        refuse(Reason::kWidthLimit,
               fmt::format("{} has {} inputs; a 64-bit sum is safe for {} in {}", spec.name,
                           tensor.cols(), max_inputs(attempt.format.kind),
                           name_of(attempt.format.kind)),
               "use --weights i4 or --weights float");
      }
      writer_.finish_tensor(encoded->info, encoded->fidelity);
      return *encoded;
    }
    writer_.discard();
    furthest = std::max(furthest, failed_row);
  }
  refuse(
      Reason::kNotTernary,
      fmt::format("{}: row {} of {} ({}) is not -s, 0 and +s with one 16-bit s for each 128 inputs",
                  origin_, furthest, spec.name, tensor.type),
      "t2 never rounds: use --weights auto, which keeps what is ternary as t2, or i4 or i8");
}

std::optional<EncodedTensor> TensorEncoder::try_encode(const TensorSpec& spec,
                                                       const SourceTensor& tensor,
                                                       const Attempt& attempt,
                                                       std::size_t& failed_row) {
  const TensorInfo info{spec.name, spec.shape, attempt.format};
  const Layout layout = info.layout();
  const std::string label = fmt::format("{}: {}", origin_, spec.name);
  std::vector<RowEncoder> encoders(pool_.size(), RowEncoder(tensor, attempt, layout, label));
  Tally total;
  if (layout.is_plain()) {
    for (std::size_t row = 0; row < layout.rows; ++row)
      writer_.append(bytes_of(encoders[0].read(row, total)));
    return EncodedTensor{info, {}, !total.nonzero};
  }

  const std::size_t panel_bytes = layout.panel_bytes();
  std::vector<std::uint8_t> exponents(round_up(layout.rows, kVectorBytes));
  // The first batch is one panel, as most attempts that fail do so at once.
  for (std::size_t first = 0, count = 1; first < layout.panels(); first += count) {
    count = first == 0 ? 1
                       : std::min(layout.panels() - first,
                                  std::max(kBatchBytes / panel_bytes, 2 * pool_.size()));
    batch_.assign(count * panel_bytes, 0);
    std::vector<Tally> tallies(count);
    pool_.for_each(count, [&](std::size_t i, std::size_t thread) {
      tallies[i] =
          encoders[thread].encode_panel(first + i, &batch_[i * panel_bytes], exponents.data());
    });
    for (const Tally& tally : tallies) {
      if (tally.failed_row) {
        failed_row = *tally.failed_row;
        return std::nullopt;
      }
      total = {total.squared_error + tally.squared_error, total.squared_value + tally.squared_value,
               total.truncated + tally.truncated, total.nonzero || tally.nonzero};
    }
    writer_.append(batch_);
  }
  exponents.resize(layout.bytes() - layout.exponents_offset());
  writer_.append(exponents);
  const bool exact = total.squared_error == 0;
  return EncodedTensor{
      info,
      {exact, exact ? 0 : std::sqrt(total.squared_error / total.squared_value), total.truncated},
      !total.nonzero};
}

}  // namespace plangate
