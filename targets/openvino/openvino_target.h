// SPDX-License-Identifier: Apache-2.0
// OpenVINO's C++ interface changes between versions, so its plug-in is built against the user's
// own.
#pragma once

#include <string>

#include "engine/base/files.h"

namespace plangate::openvino {

// The plug-in for that device, built with $CXX on first use and then kept in the cache. The package
// is the one that PLANGATE_PYTHON, or else python3, would import.
[[nodiscard]] Path plugin_for(const std::string& device);

}  // namespace plangate::openvino
