// SPDX-License-Identifier: Apache-2.0
#include "engine/graph/inference.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <string_view>
#include <tuple>
#include <utility>

namespace plangate::graph {
namespace {

constexpr auto kFlags = names("handle_dequantization_and_depadding", "handle_transpose",
                              "handle_postamble", "handle_preamble");
constexpr std::array kExtraGraphKeys{"preamble_onnx", "postamble_onnx"};
constexpr std::string_view kAll = "handle_all";
constexpr std::string_view kTable = "dequantize_using_lut";
constexpr std::string_view kIntraThreads = "postamble_onnxruntime_intra_op_num_threads";
constexpr std::string_view kInterThreads = "postamble_onnxruntime_inter_op_num_threads";
constexpr double kScaleReach = 1e30;

// Adds a file's block, after those of the templates under it.
void read_layers(const Path& path, std::vector<Json>& blocks, Inference& overrides,
                 std::size_t depth) {
  YamlFile file(path, Reason::kInferenceInvalid);
  const Setting root = file.root();
  if (const Setting base = root["template"]; base.has_value()) {
    if (depth == 8)
      base.refuse_here("templates name each other without end", "remove one `template`");
    read_layers(path.parent_path() / base.text(), blocks, overrides, depth + 1);
  }
  blocks.push_back(read_inference_block(root["inference"], path.parent_path()));
  if (const Setting factor = root["preprocess-config"]["quant-scale-factor"]; factor.has_value())
    overrides.input_factor = factor.number(1 / kScaleReach, kScaleReach);
  if (const Setting scales = root["postprocess-config"]["model-params"]["quant-scale-factors"];
      scales.has_value()) {
    overrides.output_scales.clear();
    for (const Setting& scale : scales.items())
      overrides.output_scales.push_back(scale.number(1 / kScaleReach, kScaleReach));
    if (overrides.output_scales.empty()) scales.reject("one scale for each output");
  }
  file.refuse_unknown_keys();
}

}  // namespace

Json Inference::to_json() const {
  return Json::object({{std::string(kFlags[0]), dequantize},
                       {std::string(kFlags[1]), transpose},
                       {std::string(kFlags[2]), postamble},
                       {std::string(kFlags[3]), preamble},
                       {std::string(kTable), use_table},
                       {"preamble_onnx", preamble_graph.string()},
                       {"postamble_onnx", postamble_graph.string()},
                       {std::string(kIntraThreads), postamble_threads},
                       {std::string(kInterThreads), postamble_ops_at_once}});
}

Json read_inference_block(const Setting& block, const Path& folder) {
  Json json = Json::object();
  if (block[kAll].has_value()) json[kAll] = block[kAll].boolean();
  for (const std::string_view flag : kFlags) {
    if (!block[flag].has_value()) continue;
    if (block[kAll].has_value())
      block[flag].refuse_here(fmt::format("{} is set together with handle_all", flag),
                              "keep either handle_all or the single flags");
    json[flag] = block[flag].boolean();
  }
  if (block[kTable].has_value()) json[kTable] = block[kTable].boolean();
  for (const std::string_view key : {kIntraThreads, kInterThreads}) {
    if (block[key].has_value()) json[key] = block[key].integer(1, 1024);
  }
  for (const char* key : kExtraGraphKeys) {
    if (!block[key].has_value()) continue;
    const Path path =
        block[key].text().empty() ? Path() : std::filesystem::absolute(folder / block[key].text());
    if (!path.empty() && (!is_present(path) || is_folder(path)))
      block[key].refuse_here(fmt::format("{} is not a file: {}", key, path.string()),
                             "give an .onnx or .pt2 file");
    json[key] = path.string();
  }
  return json;
}

std::vector<std::pair<std::string, Path>> extra_graphs(const Json& block) {
  std::vector<std::pair<std::string, Path>> files;
  for (const char* key : kExtraGraphKeys) {
    const auto* name = block.find(key) != nullptr ? block.find(key)->get<std::string>() : nullptr;
    if (name != nullptr && !name->empty()) files.emplace_back(key, *name);
  }
  return files;
}

Inference resolve_inference(std::span<const Json> blocks) {
  const JsonOrigin origin{"the plan's inference block", Reason::kInferenceInvalid,
                          "docs/graphs.md describes its keys"};
  Inference result;
  const std::array flags{&result.dequantize, &result.transpose, &result.postamble,
                         &result.preamble};
  bool from_all = false;
  for (const Json& json : blocks) {
    const Field block(json, origin);
    block.allow_only({kAll, kFlags[0], kFlags[1], kFlags[2], kFlags[3], kTable, kIntraThreads,
                      kInterThreads, "preamble_onnx", "postamble_onnx"});
    const bool has_flags = std::ranges::any_of(
        kFlags, [&](std::string_view flag) { return block.find(flag).has_value(); });
    if (has_flags && block.find(kAll)) block.reject("with either handle_all or the single flags");
    for (std::size_t i = 0; i < flags.size(); ++i)
      *flags.at(i) = block.boolean_or(
          kAll, block.boolean_or(kFlags.at(i), *flags.at(i) || (from_all && has_flags)));
    from_all = block.find(kAll) || (from_all && !has_flags);
    result.use_table = block.boolean_or(kTable, result.use_table);
    result.preamble_graph = block.string_or("preamble_onnx", result.preamble_graph.string());
    result.postamble_graph = block.string_or("postamble_onnx", result.postamble_graph.string());
    if (const auto threads = block.find(kIntraThreads))
      result.postamble_threads = threads->size(1, 1024);
    if (const auto ops = block.find(kInterThreads))
      result.postamble_ops_at_once = ops->size(1, 1024);
  }
  for (std::size_t i = 0; result.postamble && i < 2; ++i) {
    if (!std::exchange(*flags.at(i), true))
      result.warnings.push_back(
          fmt::format("handle_postamble is true, so {} is forced to true", kFlags.at(i)));
  }
  for (const auto& [part, handled, path] :
       {std::tuple{"preamble", result.preamble, result.preamble_graph},
        {"postamble", result.postamble, result.postamble_graph}}) {
    if (!path.empty())
      result.warnings.push_back(fmt::format("{0}_onnx replaces the compiled {0}{1}", part,
                                            handled ? "" : ", and is left for the caller to run"));
  }
  return result;
}

Inference read_inference(const Path& file, Json packed, const Path& pack) {
  for (const auto& [key, name] : extra_graphs(packed)) packed[key] = (pack / name).string();
  std::vector<Json> blocks{packed};
  Inference overrides;
  if (!file.empty()) read_layers(file, blocks, overrides, 0);
  Inference result = resolve_inference(blocks);
  result.input_factor = overrides.input_factor;
  result.output_scales = overrides.output_scales;
  return result;
}

}  // namespace plangate::graph
