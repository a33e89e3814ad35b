// SPDX-License-Identifier: Apache-2.0
// Whole programs on the array model. Products run its tile programs. The other instructions get
// their results from the host's versions, and are charged for the bytes that they move.
#pragma once

#include <memory>

#include "engine/target/target.h"
#include "targets/xdna/interface/device.h"

namespace plangate::xdna {

// `products` is the model that runs single steps.
[[nodiscard]] std::unique_ptr<Target> with_programs(std::unique_ptr<Target> products,
                                                    std::shared_ptr<const Device> device,
                                                    ThreadPool& pool);

// For any instruction but a quantised product.
[[nodiscard]] double seconds_of(const pg_instruction& instruction, const pg_arguments& arguments,
                                const Device& device);

}  // namespace plangate::xdna
