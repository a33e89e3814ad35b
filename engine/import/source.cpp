// SPDX-License-Identifier: Apache-2.0
#include "engine/import/source.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <numeric>

namespace plangate {

std::size_t SourceTensor::rows() const {
  return shape.empty()
             ? 1
             : std::accumulate(shape.begin(), shape.end() - 1, std::size_t{1}, saturating_product);
}

std::vector<float> SourceTensor::all_floats() const {
  std::vector<float> values(rows() * cols());
  for (std::size_t row = 0; !values.empty() && row < rows(); ++row)
    read_floats(row, std::span(values).subspan(row * cols(), cols()));
  return values;
}

SourceTensor float_tensor(std::vector<std::size_t> shape, Kind kind, Bytes bytes,
                          const std::shared_ptr<const void>& owner) {
  const auto read = [kind, bytes, owner](std::size_t row, std::span<float> out) {
    const std::uint8_t* from = bytes.data() + row * out.size() * bits_of(kind) / 8;
    if (kind == Kind::kF32) {
      std::memcpy(out.data(), from, out.size_bytes());
    } else if (kind == Kind::kBf16) {
      for (std::size_t k = 0; k < out.size(); ++k)
        out[k] = from_bf16(load<std::uint16_t>(from + 2 * k));
    } else {
      for (std::size_t k = 0; k < out.size(); ++k)
        out[k] = from_f16(load<std::uint16_t>(from + 2 * k));
    }
  };
  return {.shape = std::move(shape),
          .type = std::string(name_of(kind)),
          .bytes = bytes.size(),
          .read_floats = read,
          .float_kind = kind};
}

SourceTensor float_tensor(std::vector<std::size_t> shape, std::vector<float> values) {
  const auto owner = std::make_shared<std::vector<float>>(std::move(values));
  return float_tensor(std::move(shape), Kind::kF32, bytes_of(*owner), owner);
}

float float_at(Bytes values, Kind kind, std::size_t index) {
  if (kind == Kind::kF32) return load<float>(&values[4 * index]);
  const auto half = load<std::uint16_t>(&values[2 * index]);
  return kind == Kind::kF16 ? from_f16(half) : from_bf16(half);
}

void derive_floats_from_codes(SourceTensor& tensor) {
  tensor.read_floats = [read = tensor.read_codes, format = tensor.code_format](
                           std::size_t row, std::span<float> out) {
    thread_local CodeRow codes;
    read(row, codes);
    codes.to_floats(format, out);
  };
}

SourceTensor permute_rows(SourceTensor tensor,
                          const std::function<std::size_t(std::size_t)>& source_row) {
  tensor.read_floats = [read = tensor.read_floats, source_row](
                           std::size_t row, std::span<float> out) { read(source_row(row), out); };
  if (tensor.read_codes) {
    tensor.read_codes = [read = tensor.read_codes, source_row](std::size_t row, CodeRow& out) {
      read(source_row(row), out);
    };
  }
  return tensor;
}

SourceTensor slice_rows(SourceTensor tensor, std::size_t first, std::vector<std::size_t> shape) {
  const std::size_t row_bytes = tensor.bytes / tensor.rows();
  tensor.shape = std::move(shape);
  tensor.bytes = row_bytes * tensor.rows();
  return permute_rows(std::move(tensor), [first](std::size_t row) { return first + row; });
}

SourceTensor permute_cols(SourceTensor tensor,
                          const std::function<std::size_t(std::size_t)>& source_col) {
  std::vector<std::size_t> order(tensor.cols());
  for (std::size_t col = 0; col < order.size(); ++col) order[col] = source_col(col);
  tensor.read_codes = nullptr;
  tensor.read_floats = [read = tensor.read_floats, order](std::size_t row, std::span<float> out) {
    std::vector<float> stored(out.size());
    read(row, stored);
    for (std::size_t col = 0; col < out.size(); ++col) out[col] = stored[order[col]];
  };
  return tensor;
}

SourceTensor map_values(const SourceTensor& tensor, const std::function<float(float)>& change) {
  std::vector<float> values = tensor.all_floats();
  // What is not finite stays so, for the packer to refuse.
  for (float& value : values) value = std::isfinite(value) ? change(value) : value;
  return float_tensor(tensor.shape, std::move(values));
}

SourceTensor transpose(const SourceTensor& tensor) {
  const std::vector<float> values = tensor.all_floats();
  const std::size_t rows = tensor.rows();
  const std::size_t cols = tensor.cols();
  std::vector<float> flipped(values.size());
  for (std::size_t i = 0; i < values.size(); ++i) flipped[i % cols * rows + i / cols] = values[i];
  return float_tensor({cols, rows}, std::move(flipped));
}

void require_readable(const SourceTensor& tensor, std::string_view name, std::string_view origin) {
  if (tensor.read_floats) return;
  if (tensor.refuse_reading) tensor.refuse_reading();
  refuse(
      Reason::kTensorTypeUnknown,
      fmt::format("{}: tensor {} is of type {}, which is not read here", origin, name, tensor.type),
      "use a copy of the model in one of the types that docs/sources.md lists");
}

TensorPicker::TensorPicker(const TensorFiles& files) : origin_(files.origin) {
  for (const auto& [name, tensor] : files.tensors) all_.emplace(name, &tensor);
}

const SourceTensor* TensorPicker::peek(std::string_view name) const {
  const auto found = all_.find(name);
  return found == all_.end() ? nullptr : found->second;
}

SourceTensor TensorPicker::take(std::string_view name, const std::vector<std::size_t>& shape) {
  constexpr const char* kRemedy =
      "check that the settings and the weights are of the same model, and get them again";
  const auto found = all_.find(name);
  if (found == all_.end())
    refuse(Reason::kTensorMissing,
           fmt::format("{} has no tensor {}, which its settings call for", origin_, name), kRemedy);
  const SourceTensor& tensor = *found->second;
  taken_.insert(found->first);
  require_readable(tensor, name, origin_);
  if (tensor.shape != shape) {
    refuse(Reason::kTensorShape,
           fmt::format("{}: tensor {} has shape [{}], and the settings call for [{}]", origin_,
                       name, join(tensor.shape), join(shape)),
           kRemedy);
  }
  return tensor;
}

SourceTensor TensorPicker::take_expert(std::string_view name, const TensorSpec& spec,
                                       const MoeConfig& moe, bool fused) {
  const std::size_t rows = spec.shape.front() * (fused && spec.slot != Slot::kDown ? 2 : 1);
  const std::size_t first =
      spec.expert.value() * rows + (fused && spec.slot == Slot::kUp ? moe.width : 0);
  return slice_rows(take(name, {moe.experts, rows, spec.shape.back()}), first, spec.shape);
}

SourceTensor TensorPicker::take_part(std::string_view name, const TensorSpec& spec,
                                     const ModelConfig& config, bool transposed) {
  const AttentionConfig& attention = config.attention;
  const std::size_t queries = attention.query_width() * (attention.output_gate ? 2 : 1);
  const std::size_t own = spec.shape.front();
  const std::size_t first = spec.slot == Slot::kUp      ? own
                            : spec.slot == Slot::kKey   ? queries
                            : spec.slot == Slot::kValue ? queries + own
                                                        : 0;
  std::vector<std::size_t> shape = spec.shape;
  shape.front() = spec.role == Role::kAttnIn ? queries + 2 * attention.kv_width() : 2 * own;
  if (!spec.bias)
    return slice_rows(transposed ? take_transposed(name, shape) : take(name, shape), first,
                      spec.shape);
  const std::vector<float> values = take(name, shape).all_floats();
  const auto part = std::span(values).subspan(first, own);
  return float_tensor(spec.shape, {part.begin(), part.end()});
}

SourceTensor TensorPicker::take_transposed(std::string_view name,
                                           const std::vector<std::size_t>& shape) {
  if (const SourceTensor* stored = peek(name); stored == nullptr || !stored->float_kind)
    return take(name, shape);
  SourceTensor tensor = take(name, {shape.back(), shape.front()});
  const Kind kind = tensor.float_kind.value_or(Kind::kF32);
  tensor.shape = shape;
  tensor.read_floats = [owner = tensor.read_floats, raw = tensor.raw, kind, rows = shape.front()](
                           std::size_t row, std::span<float> out) {
    for (std::size_t col = 0; col < out.size(); ++col)
      out[col] = float_at(raw, kind, col * rows + row);
  };
  return tensor;
}

void TensorPicker::refuse_leftovers(const std::function<bool(std::string_view)>& matters) const {
  for (const auto& [name, tensor] : all_) {
    if (taken_.contains(name) || !matters(name)) continue;
    refuse(Reason::kTensorUnexpected,
           fmt::format("{} has the tensor {}, which its settings do not call for", origin_, name),
           "check the number of layers and the bias settings: without this tensor it would be "
           "another model");
  }
}

std::vector<std::string> SourceOptions::arguments() const {
  std::vector<std::string> words;
  words.reserve(accepted_keys.size());
  if (q4_order) words.push_back(fmt::format("--q4-order={}", name_of(*q4_order)));
  if (q4_codes) words.push_back(fmt::format("--q4-codes={}", name_of(*q4_codes)));
  if (q8_order) words.push_back(fmt::format("--q8-order={}", name_of(*q8_order)));
  if (!pb16i.empty()) words.push_back("--pb16i=" + std::filesystem::absolute(pb16i).string());
  if (!mtp.empty()) words.push_back("--mtp=" + std::filesystem::absolute(mtp).string());
  if (max_context != 0) words.push_back(fmt::format("--max-context={}", max_context));
  for (const std::string& key : accepted_keys) words.push_back("--accept-key=" + key);
  return words;
}

void settle_window(ModelConfig& config, const RopeSettings& rope) {
  WindowConfig& window = config.window;
  const std::size_t longest = std::max(config.context, rope.longest_context);
  window.size = std::min(window.size, longest);
  if (window.layers.empty() || (window.size == longest && !window.own_rope)) window = {};
}

void set_context(Source& source, std::size_t context) {
  ModelConfig& config = source.config;
  const RopeSettings rope = source.rope.value_or(RopeSettings{});
  if (const std::size_t longest = std::max(config.context, rope.longest_context); context > longest)
    refuse(Reason::kContextExceeded,
           fmt::format("--max-context is {}, and {} holds at most {} positions", context,
                       source.origin, longest),
           fmt::format("give at most {}", longest));
  config.context = context;
  if (config.learned_positions) {
    SourceTensor& table = source.tensors.find(kPositionsName)->second;
    table = slice_rows(table, 0, {context, config.hidden});
  }
  if (rope.scaling != RopeScaling::kLongRope) return;
  SourceTensor& frequencies = source.tensors.find(kRopeName)->second;
  frequencies = float_tensor(frequencies.shape, rope_frequencies(rope, config.attention.rotary_dims,
                                                                 source.origin, context));
}

}  // namespace plangate
