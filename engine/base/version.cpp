// SPDX-License-Identifier: Apache-2.0
#include "engine/base/version.h"

namespace plangate {

std::string_view program_version() { return PLANGATE_VERSION; }

}  // namespace plangate
