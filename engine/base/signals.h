// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <functional>

#include "engine/base/refusal.h"

namespace plangate {

// Only for a program's main: the library leaves its host's signals alone.
//
// - A limit on file size fails the write, and does not end the process.
// - A mapped file that is cut short while in use is given to `report`, and the process exits with
//   the status that it returns.
// - SIGINT, SIGTERM and SIGHUP end the process as usual, once its unfinished outputs are removed.
void handle_signals(std::function<int(const Refusal&)> report);

}  // namespace plangate
