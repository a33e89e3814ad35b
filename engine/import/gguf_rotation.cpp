// SPDX-License-Identifier: Apache-2.0
#include "engine/import/gguf_rotation.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "engine/import/gguf_names.h"

namespace plangate {
namespace {

constexpr std::string_view kEmbedding = "token_embd.weight";

std::string key(std::string_view name) { return fmt::format("{}{}", kRotationKeys, name); }

[[noreturn]] void refuse_unknown(const Gguf& file, std::string_view what) {
  refuse(Reason::kFeatureUnsupported, fmt::format("{}: {} is not supported", file.origin(), what),
         "use a file whose rotation is of version 1 or 2, or one that is not rotated");
}

void refuse_unknown_settings(const Gguf& file, const ModelConfig& config) {
  constexpr auto kKnown =
      names("version", "tied_output", "block_size", "transform", "axis", "sign_mode", "sign_widths",
            "sign_values", "weight_names", "inverse_weight_names", "gdn_v_grouped");
  if (const std::size_t version = file.size(key("version")); version != 1 && version != 2)
    refuse_unknown(file, fmt::format("{} {}", key("version"), version));
  for (const std::string_view found : file.keys_under(kRotationKeys)) {
    if (std::ranges::count(kKnown, found.substr(kRotationKeys.size())) == 0)
      refuse_unknown(file, fmt::format("the key {}", found));
  }
  const auto require = [&](std::string_view name, std::initializer_list<std::string_view> values) {
    if (std::ranges::count(values, file.string(key(name))) == 0)
      refuse_unknown(file, fmt::format("{} \"{}\"", key(name), file.string(key(name))));
  };
  require("transform", {kRotationTransform});
  require("axis", {kRotationAxis});
  require("sign_mode", {"explicit", "identity"});
  if (config.moe.experts != 0) refuse_unknown(file, "a rotated mixture of experts");
}

void read_names(const Gguf& file, ModelConfig& config) {
  HadamardConfig& hadamard = config.hadamard;
  const bool tied = file.number(key("tied_output"), 0) != 0;
  if (tied != (file.size(key("version")) == 2))
    file.reject(key("tied_output"), "true in version 2, and only there");
  if (file.has(key("inverse_weight_names"))) {
    const std::vector<std::string_view> inverse = file.strings(key("inverse_weight_names"));
    hadamard.embedding = !inverse.empty();
    if (hadamard.embedding && inverse != std::vector{kEmbedding})
      file.reject(key("inverse_weight_names"), fmt::format("empty, or just {}", kEmbedding));
  }
  if (tied != (hadamard.embedding && config.tied_head))
    file.reject(key("tied_output"),
                "true exactly when the embedding is rotated and there is no output.weight");

  std::map<std::string, std::string, std::less<>> foldable;
  for (const TensorSpec& spec : tensor_table(config)) {
    if (spec.use != Use::kParameter && (spec.name != kEmbeddingName || tied))
      foldable.emplace(gguf_name(config, spec), spec.name);
  }
  for (const std::string_view name : file.strings(key("weight_names"))) {
    const auto found = foldable.find(name);
    // A draft block that is not read has no rotation to carry.
    const auto is_it = [&](const auto& entry) { return entry.first == name; };
    if (found == foldable.end() && name.starts_with("blk.") &&
        std::strtoul(std::string(name.substr(4)).c_str(), nullptr, 10) >= config.layers.size() &&
        std::ranges::any_of(file.tensors().tensors, is_it))
      continue;
    if (found == foldable.end() || !hadamard.folded.insert(found->second).second)
      file.reject(key("weight_names"),
                  fmt::format("matrices of this model, each once; {} is not", name.substr(0, 100)));
  }
  if (tied) hadamard.folded.emplace(kEmbeddingName);
}

std::map<std::size_t, std::vector<float>> explicit_signs(const Gguf& file) {
  const std::vector<double> values = file.numbers(key("sign_values"));
  if (std::ranges::any_of(values, [](double sign) { return sign != 1 && sign != -1; }))
    file.reject(key("sign_values"), "all 1 or -1");
  std::map<std::size_t, std::vector<float>> signs;
  std::span<const double> rest = values;
  for (const double width : file.numbers(key("sign_widths"))) {
    if (!(width >= 1 && width <= static_cast<double>(rest.size())) || width != std::floor(width))
      file.reject(key("sign_widths"),
                  fmt::format("widths that sum to the {} signs", values.size()));
    const auto own = rest.first(static_cast<std::size_t>(width));
    if (!signs.try_emplace(own.size(), own.begin(), own.end()).second)
      file.reject(key("sign_widths"), "free of repeats");
    rest = rest.subspan(own.size());
  }
  if (!rest.empty())
    file.reject(key("sign_values"),
                fmt::format("{} long, as the widths say", values.size() - rest.size()));
  return signs;
}

}  // namespace

bool has_rotation(const Gguf& file) { return !file.keys_under(kRotationKeys).empty(); }

bool has_grouped_output(const Gguf& file) { return file.number(key("gdn_v_grouped"), 0) != 0; }

std::map<std::string, SourceTensor, std::less<>> read_rotation(const Gguf& file,
                                                               ModelConfig& config) {
  std::map<std::string, SourceTensor, std::less<>> tensors;
  if (!has_rotation(file)) return tensors;
  refuse_unknown_settings(file, config);
  read_names(file, config);
  config.hadamard.block = file.size(key("block_size"));
  if (config.hadamard.block == 0) file.reject(key("block_size"), "a power of two");
  validate(config, {file.origin(), Reason::kConfigInvalid, "download or convert the file again"});

  const bool identity = file.string(key("sign_mode")) == "identity";
  if (identity && file.has(key("sign_values")) && !file.numbers(key("sign_values")).empty())
    file.reject(key("sign_values"), "empty when sign_mode is identity");
  auto signs = identity ? std::map<std::size_t, std::vector<float>>() : explicit_signs(file);
  for (const std::size_t width : rotated_widths(config)) {
    if (identity) signs[width].assign(width, 1);
    if (!signs.contains(width))
      file.reject(key("sign_widths"), fmt::format("every rotated width, {} included", width));
    tensors[signs_name(width)] = float_tensor({width}, signs.at(width));
  }
  return tensors;
}

}  // namespace plangate
