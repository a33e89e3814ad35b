// SPDX-License-Identifier: Apache-2.0
#include "gates/experiments/llm/candidate.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

#include "engine/container/safetensors.h"

namespace plangate::experiments {
namespace {

void multiply(std::vector<float>& factors, std::size_t size,
              const std::function<float(std::size_t)>& by) {
  factors.resize(size, 1);
  for (std::size_t i = 0; i < size; ++i) factors[i] *= by(i);
}

bool are_powers_of_two(std::span<const float> factors) {
  return std::ranges::all_of(
      factors, [](float factor) { return (std::bit_cast<std::uint32_t>(factor) & 0x7fffff) == 0; });
}

SourceTensor scaled(const SourceTensor& tensor, const Changes::Factors& factors) {
  const bool keeps_kind = tensor.float_kind == Kind::kBf16 && are_powers_of_two(factors.rows) &&
                          are_powers_of_two(factors.cols);
  return {.shape = tensor.shape,
          .type = tensor.type,
          .bytes = tensor.bytes,
          .read_floats =
              [read = tensor.read_floats, factors](std::size_t row, std::span<float> out) {
                read(row, out);
                const float own = factors.rows.empty() ? 1 : factors.rows[row];
                for (std::size_t k = 0; k < out.size(); ++k)
                  out[k] *= factors.cols.empty() ? own : own * factors.cols[k];
              },
          .float_kind = keeps_kind ? Kind::kBf16 : Kind::kF32};
}

std::vector<float> floats_of(Bytes bytes) {
  std::vector<float> values(bytes.size() / sizeof(float));
  std::ranges::copy(bytes, reinterpret_cast<std::uint8_t*>(values.data()));
  return values;
}

}  // namespace

void Changes::fold(const FoldSite& site, std::span<const float> scales) {
  const auto inverse = [&](std::size_t i) { return 1 / scales[i]; };
  multiply(site.from_matrix ? factors[site.producer].rows : factors[site.producer].cols,
           site.channels, inverse);
  if (!site.bias.empty()) multiply(factors[site.bias].cols, site.channels, inverse);
  for (const std::string& consumer : site.consumers)
    multiply(factors[consumer].cols, site.channel_of.size(),
             [&](std::size_t col) { return scales[site.channel_of[col]]; });
}

void Changes::save(const Path& file) const {
  std::vector<SafeTensor> tensors;
  for (const auto& [name, own] : factors) {
    if (!own.rows.empty())
      tensors.push_back({name + "/rows", "F32", {own.rows.size()}, bytes_of(own.rows)});
    if (!own.cols.empty())
      tensors.push_back({name + "/cols", "F32", {own.cols.size()}, bytes_of(own.cols)});
  }
  for (const auto& [name, own] : rounded) {
    tensors.push_back({name + "/scales", "F32", {own.rows(), own.spans()}, bytes_of(own.scales)});
    tensors.push_back({name + "/codes", "I8", {own.rows(), own.cols}, bytes_of(own.codes)});
  }
  write_safetensors(file, tensors,
                    Json::object({{"format", "plangate.changes"}, {"version", "1"}}));
}

void Candidate::apply(const Path& file, const Grid& grid) {
  const auto saved = std::make_shared<const SafetensorsFile>(file);
  std::map<std::string, Changes::Factors> factors;
  for (const auto& entry : floats.tensors) {
    const std::string& name = entry.first;
    const std::size_t rows = entry.second.rows();
    const std::size_t cols = entry.second.cols();
    const auto part = [&](const char* suffix, std::size_t bytes, bool required = false) {
      const SafeTensor* found = saved->find(name + suffix);
      if (found == nullptr ? required : found->bytes.size() != bytes)
        refuse(Reason::kFileCorrupt,
               fmt::format("{}: {}{} does not fit the model", file.string(), name, suffix),
               "delete the step's folder, and run the experiment again");
      return found == nullptr ? Bytes() : found->bytes;
    };
    Changes::Factors own{floats_of(part("/rows", rows * sizeof(float))),
                         floats_of(part("/cols", cols * sizeof(float)))};
    if (!own.rows.empty() || !own.cols.empty()) factors[name] = std::move(own);
    const Bytes stored = part("/codes", rows * cols);
    if (stored.empty()) continue;
    const std::size_t scale_bytes = ceil_div(cols, grid.span(cols)) * sizeof(float);
    const Bytes scales = part("/scales", rows * scale_bytes, true);
    codes[name] = {Attempt::kGiven, grid.format(), 0,
                   [saved, stored, scales, cols, scale_bytes, grid](std::size_t row, CodeRow& out) {
                     const Bytes line = stored.subspan(row * cols, cols);
                     Rounded{cols,
                             grid.span(cols),
                             {line.begin(), line.end()},
                             floats_of(scales.subspan(row * scale_bytes, scale_bytes))}
                         .to_code_row(0, grid.format(), out);
                   }};
  }
  scale(factors);
  floats.files.emplace_back(saved, &saved->file());
}

void Candidate::scale(const std::map<std::string, Changes::Factors>& factors) {
  for (const auto& [name, own] : factors)
    floats.tensors.at(name) = scaled(floats.tensors.at(name), own);
}

void Candidate::round(const Grid& grid) {
  for (const TensorSpec& spec : tensor_table(floats.config)) {
    if (!takes_scheme(spec)) continue;
    codes[spec.name] = {
        Attempt::kGiven, grid.format(), 0,
        [tensor = floats.tensors.at(spec.name), grid](std::size_t row, CodeRow& out) {
          std::vector<float> values(tensor.cols());
          tensor.read_floats(row, values);
          grid.round(values, values.size()).to_code_row(0, grid.format(), out);
        }};
  }
}

SourceTensor Candidate::decoded(const std::string& name) const {
  SourceTensor tensor = floats.tensors.at(name);
  if (const auto found = codes.find(name); found != codes.end()) {
    tensor.code_format = found->second.format;
    tensor.read_codes = found->second.codes;
    derive_floats_from_codes(tensor);
  }
  return tensor;
}

}  // namespace plangate::experiments
