// SPDX-License-Identifier: Apache-2.0
// The little of HTTP that the hub needs, on libcurl. Each call makes one try.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "engine/base/files.h"

namespace plangate {

// The last answer along any redirects that were followed.
struct HttpResponse {
  long status = 0;         // 0 if no answer came.
  std::string error;       // Empty if the whole answer came.
  bool broke_off = false;  // A connection was made, and then lost.
  std::string redirect;    // The full address to which this answer leads, if any.
  long retry_after = 0;    // Retry-After, in seconds from now.
  std::string body;
  std::map<std::string, std::string> headers;  // By names in lower case.

  [[nodiscard]] bool ok() const { return error.empty() && status < 300; }
  // Empty if it is absent.
  [[nodiscard]] std::string header(const std::string& name) const;
  // For a person, with the server's own reason if it gave one.
  [[nodiscard]] std::string problem() const;
};

// Follows no redirect.
[[nodiscard]] HttpResponse http_head(const std::string& url, const std::string& token);
// The token goes to the address's own host only, never along a redirect to another.
[[nodiscard]] HttpResponse http_get(const std::string& url, const std::string& token);
// Continues whatever `file` already holds, or starts afresh if the server cannot.
[[nodiscard]] HttpResponse http_download(const std::string& url, const std::string& token,
                                         const Path& file, const std::string& label);

// Whether two addresses are written with the same scheme, host and port.
[[nodiscard]] bool same_origin(std::string_view url, std::string_view other);
// Letters, digits, "-._~" and the characters of `keep` stay as they are.
[[nodiscard]] std::string url_escape(std::string_view text, std::string_view keep = "");

}  // namespace plangate
