// SPDX-License-Identifier: Apache-2.0
#include "engine/serve/client.h"

#include <fmt/core.h>

#include "engine/serve/request.h"

namespace plangate::serve {

std::string error_body(int status, std::string_view code, std::string_view message,
                       std::string_view field) {
  const char* type = status >= 500   ? "server_error"
                     : status == 401 ? "authentication_error"
                                     : "invalid_request_error";
  return Json::object({{"error", Json::object({{"message", message},
                                               {"type", type},
                                               {"param", field.empty() ? Json() : Json(field)},
                                               {"code", code}})}})
      .dump_compact();
}

std::string error_body(int status, const Refusal& refusal) {
  std::string_view field = refusal.detail();
  const std::string prefix = fmt::format("{}: ", kRequestOrigin);
  field = field.starts_with(prefix) ? field.substr(prefix.size()) : "";
  field = field.starts_with("the document") ? "" : field.substr(0, field.find(" is "));
  return error_body(status, name_of(refusal.reason()),
                    fmt::format("{}; {}", refusal.detail(), refusal.remedy()), field);
}

}  // namespace plangate::serve
