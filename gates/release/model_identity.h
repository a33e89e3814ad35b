// SPDX-License-Identifier: Apache-2.0
// How a report names a model: its `id`, the hub's `revision`, and the formats of its `weights`.
#pragma once

#include <optional>
#include <string>

#include "engine/open/model_options.h"

namespace plangate::gates {

// `id` is MODEL as it was given. A pack takes the revision of its `source`.
[[nodiscard]] Json identity_of(const OpenedModel& model, const std::string& id,
                               const std::optional<std::string>& source);
[[nodiscard]] Json identity_of(const graph::Model& model, const std::string& id);

}  // namespace plangate::gates
