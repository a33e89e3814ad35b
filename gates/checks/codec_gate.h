// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "gates/runner/gate.h"

namespace plangate::gates {

// Checksums and both decoders, and with a source, each tensor's values or stated error.
void check_container(const Container& container, const Source* source, ThreadPool& pool,
                     Result& result);

}  // namespace plangate::gates
