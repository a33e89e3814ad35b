// SPDX-License-Identifier: Apache-2.0
// Targets behind the C interface.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "engine/target/target.h"

namespace plangate {

struct Plugin {
  const pg_api& api;
  const pg_program_api* programs = nullptr;
};

// Loads a shared library into this process, where it stays.
[[nodiscard]] Plugin load_plugin(const Path& library);

// `plan_json` may be empty. The tables must outlive the target.
[[nodiscard]] std::unique_ptr<Target> open_plugin(const Plugin& plugin,
                                                  const std::string& plan_json,
                                                  const Path& kernels_dir, std::size_t threads);

// Refuses caps that cannot be true.
void check_caps(const pg_caps& caps, std::string_view target_name, bool has_programs);
// Refuses versions other than this build's.
void check_versions(std::uint64_t abi, std::uint64_t contract, std::string_view who);

}  // namespace plangate
