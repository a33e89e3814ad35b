// SPDX-License-Identifier: Apache-2.0
// Which layers of config.json have a sliding window.
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <set>
#include <vector>

#include "engine/import/hf.h"

namespace plangate {
namespace {

std::set<std::size_t> layers_listed_as_sliding(const Field& text) {
  std::set<std::size_t> layers;
  const std::vector<Field> types = text.items_in("layer_types");
  for (std::size_t i = 0; i < types.size(); ++i) {
    if (types[i].string() == "sliding_attention") layers.insert(i);
  }
  return layers;
}

std::set<std::size_t> sliding_layers(const Field& text, const Family& family, std::size_t count) {
  constexpr std::size_t kUsualFirstLayer = 28;
  const WindowRule rule = family.window;
  if (rule != WindowRule::kAll && rule != WindowRule::kSwitched && text.find("layer_types"))
    return layers_listed_as_sliding(text);
  const std::size_t first =
      rule == WindowRule::kLaterLayers ? text.size_or("max_window_layers", kUsualFirstLayer) : 0;
  const std::size_t period = rule == WindowRule::kPattern
                                 ? size_in(text, family, "sliding_window_pattern", kMaxContext)
                                 : count + 1;
  std::set<std::size_t> layers;
  for (std::size_t i = first; i < count; ++i) {
    if ((i + 1) % period != 0) layers.insert(i);
  }
  return layers;
}

}  // namespace

void read_hf_window(const Field& text, HfConfig& config) {
  const Family& family = config.family;
  const WindowRule rule = family.window;
  const bool switched = rule == WindowRule::kSwitched || rule == WindowRule::kLaterLayers;
  const bool off =
      rule == WindowRule::kNever || (switched && !text.boolean_or("use_sliding_window", false));
  WindowConfig& window = config.model.window;
  window.size = off ? 0 : size_in(text, family, "sliding_window", ~std::size_t{0} >> 1, 0);
  if (window.size != 0 || window.own_rope)
    window.layers = sliding_layers(text, family, config.model.layers.size());
  if (window.size == 0 && !(window.layers.empty() && layers_listed_as_sliding(text).empty()))
    refuse(Reason::kFeatureUnsupported,
           fmt::format("{}: the layer type \"sliding_attention\" with no window is not supported",
                       text.file()),
           "give the model its sliding_window");
  settle_window(config.model, config.rope);
  if (rule != WindowRule::kUnclear || window.layers.empty()) return;
  refuse(Reason::kFeatureUnsupported,
         fmt::format("{}: sliding_window is {}, which transformers applies to a {} model's cache "
                     "and not to its prompts",
                     text.file(), window.size, family.name),
         "remove that key for full attention; a llama model with a window is a mistral");
}

}  // namespace plangate
