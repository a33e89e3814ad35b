// SPDX-License-Identifier: Apache-2.0
// When a request is made again, and after how long.
#pragma once

#include <functional>

#include "engine/hub/http.h"

namespace plangate {

// A busy or failing server, or a lost connection. No network at all is not, so it is known at once.
[[nodiscard]] bool is_transient(const HttpResponse& response);

class Retries {
 public:
  // Says why, and sleeps for as long as the server asks, or else for twice as long as last time.
  // False, at once, after five waits in a row, or if the server asks for over ten minutes.
  [[nodiscard]] bool wait_after(const HttpResponse& failure);
  void reset() { waits_ = 0; }

 private:
  int waits_ = 0;
};

// The first answer that is not transient, or the last one.
[[nodiscard]] HttpResponse with_retries(const std::function<HttpResponse()>& request);

}  // namespace plangate
