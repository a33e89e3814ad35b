// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <filesystem>
#include <initializer_list>

#include "engine/core/files.h"
#include "engine/plan/pack.h"

namespace plangate {

// Refuses an output that is one of the command's inputs, or a main file of one that is a folder.
inline void check_not_an_input(const Path& output, std::initializer_list<Path> inputs) {
  for (const Path& input : inputs) {
    for (const Path& file : {input, input / kContainerFile, input / kPlanFile, input / kConfigFile,
                             input / "model.safetensors"}) {
      if (std::error_code absent; std::filesystem::is_regular_file(file, absent) &&
                                  std::filesystem::equivalent(output, file, absent))
        refuse(Reason::kOutputExists, output.string() + " is also an input, and would be replaced",
               "give another path for the output");
    }
  }
}

}  // namespace plangate
