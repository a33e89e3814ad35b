// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>

#include "engine/core/forward.h"
#include "engine/plan/pack.h"

namespace plangate::oracle {

// The plan in plain loops: the definition of what every target must give. It reads the container
// itself. The pack and the pool must outlive it.
[[nodiscard]] std::unique_ptr<Forward> open(const Pack& pack, ThreadPool& pool);

// Fills one row of the named matrix, from any thread.
using RowReader = std::function<void(std::string_view name, std::size_t row, std::span<float> out)>;

// What a `--weights float` pack of those rows would give, without the cost of packing them.
[[nodiscard]] std::unique_ptr<Forward> open_in_floats(const Pack& pack, ThreadPool& pool,
                                                      RowReader rows);

}  // namespace plangate::oracle
