// SPDX-License-Identifier: Apache-2.0
// One user at a time on a device, between the processes of a machine. Each holds a lock on a
// numbered ticket, so turns go in order, and the system frees the ticket of a process that is
// killed.
#pragma once

#include <string>
#include <vector>

#include "engine/base/files.h"

namespace plangate {

class Lease {
 public:
  // Waits its turn, saying who is ahead. Refuses after `timeout_seconds`.
  Lease(const Path& folder, const std::string& device, double timeout_seconds);
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease();

 private:
  Path ticket_;
  Descriptor lock_;
};

// PLANGATE_LEASE_DIR, or a folder under /tmp that all users share.
[[nodiscard]] Path lease_folder();
// The holder first, and then those who wait.
[[nodiscard]] std::vector<std::string> lease_queue(const Path& folder, const std::string& device);

}  // namespace plangate
