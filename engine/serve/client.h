// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>
#include <string_view>

#include "engine/base/refusal.h"

namespace plangate::serve {

// Where one request's answer goes: either one `send`, or `stream`s of which the last says so.
// Any thread may call it, and no call waits.
class Client {
 public:
  virtual ~Client() = default;
  virtual void send(int status, std::string body, std::string type = "application/json") = 0;
  virtual void stream(std::string events, bool last) = 0;
  [[nodiscard]] virtual bool has_left() const = 0;
  [[nodiscard]] virtual bool is_answered() const = 0;
};

// The API's error object.
[[nodiscard]] std::string error_body(int status, std::string_view code, std::string_view message,
                                     std::string_view field = {});
[[nodiscard]] std::string error_body(int status, const Refusal& refusal);

}  // namespace plangate::serve
