// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <functional>

#include "engine/base/signals.h"
#include "engine/cli/command.h"

namespace plangate {

// The whole of a program's main: run_command_line, with the signals handled.
inline int run_program(int argc, char** argv, const std::function<void(const Command&)>& declare) {
  // A signal's refusal is printed as any other is, in JSON too if that was asked for.
  handle_signals([argc, argv](const Refusal& refusal) {
    return run_command_line(argc, argv, [&](const Command& /*program*/) {
      refuse(refusal.reason(), refusal.detail(), refusal.remedy());
    });
  });
  return run_command_line(argc, argv, declare);
}

}  // namespace plangate
