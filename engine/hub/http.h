// SPDX-License-Identifier: Apache-2.0
// The little of HTTP that the hub needs, on libcurl.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "engine/base/files.h"

namespace plangate {

struct HttpResponse {
  long status = 0;    // 0 if no answer came.
  std::string error;  // Empty if the whole answer came.
  std::string body;
  // In lower case. Of repeats along a chain of redirects, the last counts.
  std::map<std::string, std::string> headers;

  [[nodiscard]] bool ok() const { return error.empty() && status < 300; }
  [[nodiscard]] std::string problem() const;
};

// The token goes to the address's own host only, never along a redirect to another.
[[nodiscard]] HttpResponse http_head(const std::string& url, const std::string& token);
[[nodiscard]] HttpResponse http_get(const std::string& url, const std::string& token);
// Continues whatever `file` already holds.
[[nodiscard]] HttpResponse http_download(const std::string& url, const std::string& token,
                                         const Path& file, const std::string& label);

// Keeps slashes.
[[nodiscard]] std::string url_escape(std::string_view path);

}  // namespace plangate
