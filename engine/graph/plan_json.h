// SPDX-License-Identifier: Apache-2.0
// A graph pack's plan.json.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "engine/graph/graph.h"

namespace plangate::graph {

inline constexpr std::string_view kPlanFormat = "plangate.graph-plan";

// The container's name for a constant.
[[nodiscard]] std::string tensor_name(const Component& component, std::size_t value);

[[nodiscard]] Json to_json(const Model& model);
// With who converts it.
[[nodiscard]] Json edge_json(const Component& component, const Port& edge, bool is_input);
// Refuses a plan that contradicts itself or the container.
[[nodiscard]] Model model_from(const Json& json, const std::string& file,
                               const std::shared_ptr<const Container>& container);
// Reads `preprocessing` and `labels`, which graphs.json has too.
void read_description(const Field& root, Model& model);

}  // namespace plangate::graph
