// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>

#include "engine/base/files.h"

namespace plangate {

struct HubSettings {
  std::string endpoint;
  Path cache;
  std::string token;
  bool offline = false;

  // From the variables and the saved token that huggingface_hub reads. docs/models.md lists them.
  [[nodiscard]] static HubSettings from_environment();
};

}  // namespace plangate
