// SPDX-License-Identifier: Apache-2.0
// Attributes, items and methods, as Jinja's immutable sandbox gives them.
#pragma once

#include <string_view>

#include "engine/text/jinja/value.h"

namespace plangate::jinja {

// object.name: a method comes before an item of that name.
[[nodiscard]] Value attribute_of(const Value& object, const std::string& name);
// object[key]: an item comes before a method.
[[nodiscard]] Value item_of(const Value& object, const Value& key);
// A dict's members as tuples.
[[nodiscard]] Values pairs_of(const Value& dict);

}  // namespace plangate::jinja
