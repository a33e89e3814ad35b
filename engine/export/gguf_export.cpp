// SPDX-License-Identifier: Apache-2.0
#include "engine/export/gguf_export.h"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <functional>
#include <numeric>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/progress.h"
#include "engine/export/gguf_keys.h"
#include "engine/import/gguf_names.h"

namespace plangate {
namespace {

constexpr std::size_t kRowsAtOnce = 512;

// One GGUF tensor: a single one of the model, a layer's experts stacked, or fused matrices in turn.
struct Entry {
  std::string name;
  std::vector<SourceTensor> parts;
  bool stacked = false;
  bool parameter = false;
  bool rounded = false;
};

std::function<std::size_t(std::size_t)> inverse_of(
    const std::function<std::size_t(std::size_t)>& order, std::size_t size) {
  std::vector<std::size_t> back(size);
  for (std::size_t i = 0; i < size; ++i) back[order(i)] = i;
  return [back](std::size_t index) { return back[index]; };
}

// Whole heads move, so codes keep their scales if no group spans two heads.
SourceTensor with_tiled_columns(const SourceTensor& tensor, const GdnConfig& gdn) {
  const auto source_col = inverse_of(
      [&](std::size_t col) {
        return gdn.tiled_slot(col / gdn.value_dim) * gdn.value_dim + col % gdn.value_dim;
      },
      tensor.cols());
  SourceTensor tiled = permute_cols(tensor, source_col);
  const std::size_t group = std::gcd(tensor.code_format.group, gdn.value_dim);
  if (!tensor.read_codes || group < kColStep) return tiled;
  tiled.code_format.group = group;
  tiled.read_codes = [tensor, source_col, format = tiled.code_format](std::size_t row,
                                                                      CodeRow& out) {
    CodeRow stored;
    tensor.read_codes(row, stored);
    out.reset(format, tensor.cols());
    for (std::size_t i = 0; i < out.scales.size(); ++i) {
      const std::size_t from = source_col(i * format.group);
      std::copy_n(&stored.codes[from], format.group, &out.codes[i * format.group]);
      out.scales[i] = stored.scales[from / tensor.code_format.group];
      if (!out.offsets.empty()) out.offsets[i] = stored.offsets[from / tensor.code_format.group];
    }
  };
  return tiled;
}

// Redoes what the reader undid.
SourceTensor in_gguf_form(const Source& source, const TensorSpec& spec) {
  const ModelConfig& config = source.config;
  SourceTensor tensor = source.tensors.at(spec.name);
  if (spec.slot == Slot::kDeltaConv) tensor = transpose(tensor);
  if (const float gain = config.attention.query_gain / gguf_query_gain(config);
      spec.slot == Slot::kQueryNorm && gain != 1)
    return map_values(tensor, [gain](float x) { return x * gain; });
  if (spec.slot == Slot::kSharedExpertGate) tensor.shape = {config.hidden};
  if (spec.slot == Slot::kDeltaOut && !config.gdn.tiled_output &&
      config.gdn.key_heads != config.gdn.value_heads && config.hadamard.block == 0)
    return with_tiled_columns(tensor, config.gdn);
  const auto order = gguf_output_order(config, spec);
  if (!order) return tensor;
  const auto back = inverse_of(order, tensor.shape.front());
  return tensor.shape.size() == 1 ? permute_cols(tensor, back) : permute_rows(tensor, back);
}

std::vector<Entry> entries_of(const Source& source) {
  std::vector<Entry> entries;
  std::map<std::string, std::size_t> by_name;
  for (const TensorSpec& spec : tensor_table(source.config)) {
    if (is_rope(spec.name) || spec.name == signs_name(spec.shape.back())) continue;
    const std::string name = gguf_name(source.config, spec);
    if (by_name.emplace(name, entries.size()).second) {
      entries.push_back({.name = name,
                         .stacked = spec.routed,
                         .parameter = spec.use == Use::kParameter || spec.use == Use::kRouter});
    }
    entries[by_name.at(name)].parts.push_back(in_gguf_form(source, spec));
  }
  return entries;
}

// Calls take(bytes) for each run of rows. False at the first that the type cannot hold.
bool encode(const Entry& entry, const BlockType& type, ThreadPool& pool,
            const std::function<void(Bytes)>& take) {
  std::vector<std::uint8_t> bytes;
  for (const SourceTensor& part : entry.parts) {
    if (part.cols() % type.weights != 0 || (!type.float_kind && !part.read_codes)) return false;
    const std::size_t row_bytes = part.cols() / type.weights * type.bytes;
    for (std::size_t first = 0; first < part.rows(); first += kRowsAtOnce) {
      const std::size_t count = std::min(kRowsAtOnce, part.rows() - first);
      bytes.resize(count * row_bytes);
      std::atomic<bool> exact = true;
      pool.for_each(count, [&](std::size_t i, std::size_t /*thread*/) {
        if (!encode_row(type, part, first + i, std::span(bytes).subspan(i * row_bytes, row_bytes)))
          exact = false;
      });
      if (!exact) return false;
      take(bytes);
    }
  }
  return true;
}

// Null if none holds it.
const BlockType* first_to_hold(const Entry& entry, const std::vector<std::string_view>& types,
                               ThreadPool& pool) {
  for (const std::string_view name : types) {
    const BlockType* type = find_block_type(name);
    if (encode(entry, *type, pool, [](Bytes /*bytes*/) {})) return type;
  }
  return nullptr;
}

const BlockType& chosen_ternary(const Entry& entry, TernaryType ternary, ThreadPool& pool) {
  if (const BlockType* type = first_to_hold(entry, {name_of(ternary)}, pool)) return *type;
  refuse(Reason::kExportInexact,
         fmt::format("{} cannot hold {} ({} inputs) exactly: it needs whole blocks of {} under one "
                     "fp16 scale{}",
                     name_of(ternary), entry.name, entry.parts.front().cols(),
                     find_block_type(name_of(ternary))->weights,
                     ternary == TernaryType::kQ1 ? ", and no zero" : ""),
         "leave out --ternary, and each matrix gets a type that holds it");
}

struct TypeRules {
  std::optional<TernaryType> ternary;
  bool for_prism = false;  // Its fork of llama.cpp has more types.
  bool may_round = false;
};

// Rounds the entry's groups near zero, if they alone would turn all of it into floats.
const BlockType& settle_type(Entry& entry, const TypeRules& rules, ThreadPool& pool) {
  const BlockType& widest = *find_block_type("f32");
  const SourceTensor& first = entry.parts.front();
  if (entry.parameter || first.float_kind == Kind::kF32) return widest;
  std::vector<std::string_view> floats{"f16", "bf16"};
  if (first.float_kind) {
    floats = {name_of(*first.float_kind)};
  } else {
    std::vector<std::string_view> blocks{"q4_0", "q4_1", "q8_0"};
    if (first.read_codes && first.code_format.kind == Kind::kT2) {
      if (rules.ternary) return chosen_ternary(entry, *rules.ternary, pool);
      if (rules.for_prism) blocks.insert(blocks.begin(), "pq2_0");
      blocks.insert(blocks.begin(), "tq2_0");
    }
    if (const BlockType* type = first_to_hold(entry, blocks, pool)) return *type;
    if (rules.may_round) {
      Entry rounded = entry;
      rounded.rounded = true;
      for (SourceTensor& part : rounded.parts) part = with_tiny_scales_rounded(part).value_or(part);
      if (const BlockType* type = first_to_hold(rounded, blocks, pool)) {
        entry = std::move(rounded);
        return *type;
      }
    }
  }
  const BlockType* type = first_to_hold(entry, floats, pool);
  return type != nullptr ? *type : widest;
}

}  // namespace

std::map<std::string, std::size_t> export_gguf(const Source& source,
                                               std::optional<TernaryType> ternary, const Path& path,
                                               ThreadPool& pool, const ExportChoices& choices) {
  GgufWriter writer;
  const LlamaCppModel& model = llama_cpp_model(source);
  add_model_keys(source, model, writer);
  add_tokenizer_keys(source, choices.tokenizer, writer);
  const bool rotated = source.config.hadamard.block != 0;
  const TypeRules rules{ternary, rotated, !choices.exact_weights};
  std::vector<Entry> entries = entries_of(source);
  std::map<std::string, std::size_t> counts;
  Progress progress("exporting");
  std::size_t steps = 0;
  const auto advance = [&] {
    for (const auto& file : source.files) file->release_pages();
    progress.update(++steps, 2 * entries.size());
  };
  for (Entry& entry : entries) {
    const BlockType* type = &settle_type(entry, rules, pool);
    ++counts[std::string(type->name)];
    std::vector<std::size_t> shape = entry.parts.front().shape;
    if (entry.stacked) {
      shape.insert(shape.begin(), entry.parts.size());
    } else {
      for (const SourceTensor& part : std::span(entry.parts).subspan(1))
        shape.front() += part.shape.front();
    }
    writer.add_tensor(entry.name, shape, type->id, type->bytes_for(shape),
                      [&, type, own = &entry](OutputFile& out) {
                        encode(*own, *type, pool, [&](Bytes bytes) { out.append(bytes); });
                        advance();
                      });
    advance();
  }
  writer.write(path);
  progress.finish();
  if (const auto rounded = std::ranges::count(entries, true, &Entry::rounded); rounded != 0)
    notice(
        fmt::format("lossy: in {} of the matrices, weights near zero moved by under 4e-6; --exact "
                    "keeps them, as floats",
                    rounded));
  if (source.config.attention.query_gain != gguf_query_gain(source.config))
    notice("lossy: the scores' own scale went into the queries' norm, which moves their last bits");
  if (!model.only_in.empty())
    notice(fmt::format("only {} have this architecture; llama.cpp itself will not load it",
                       model.only_in));
  if (rotated)
    notice("the weights are rotated, which older builds of llama.cpp ignore, writing nonsense");
  return counts;
}

}  // namespace plangate
