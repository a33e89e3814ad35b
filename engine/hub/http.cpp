// SPDX-License-Identifier: Apache-2.0
#include "engine/hub/http.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <cctype>
#include <cerrno>
#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <new>

#include "engine/base/output.h"
#include "engine/base/progress.h"

namespace plangate {
namespace {

constexpr long kConnectSeconds = 15;
constexpr long kStallSeconds = 120;
constexpr std::size_t kMaxBodyBytes = 64 << 20;

using Sink = std::function<bool(std::string_view)>;

std::size_t to_sink(char* data, std::size_t /*one*/, std::size_t count, void* sink) {
  return (*static_cast<const Sink*>(sink))({data, count}) ? count : 0;
}

void add_header(HttpResponse& response, std::string_view line) {
  const std::size_t colon = line.find(':');
  const std::size_t start = line.find_first_not_of(" \t\r\n", colon + 1);
  if (colon == std::string_view::npos || start == std::string_view::npos) return;
  std::string name(line.substr(0, colon));
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  response.headers[name] = line.substr(start, line.find_last_not_of(" \t\r\n") + 1 - start);
}

// An empty `on_body` makes it a HEAD request.
CURLcode perform(const std::string& url, const std::string& token, curl_off_t resume_from,
                 const Sink& on_body, HttpResponse& response) {
  const std::unique_ptr<CURL, void (*)(CURL*)> owner(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = owner.get();
  if (curl == nullptr) throw std::bad_alloc();
  const Sink on_header = [&](std::string_view line) {
    add_header(response, line);
    return true;
  };
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "plangate");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kStallSeconds);
  curl_easy_setopt(curl, CURLOPT_NOBODY, on_body ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, resume_from);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, to_sink);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &on_header);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, to_sink);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &on_body);
  if (!token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token.c_str());
  }
  for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE"}) {
    if (const auto bundle = environment(variable))
      curl_easy_setopt(curl, CURLOPT_CAINFO, bundle->c_str());
  }
  const CURLcode code = curl_easy_perform(curl);
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &response.status);
  if (code != CURLE_OK) response.error = curl_easy_strerror(code);
  return code;
}

}  // namespace

std::string HttpResponse::problem() const {
  return status >= 300 ? fmt::format("HTTP status {}", status) : error;
}

HttpResponse http_head(const std::string& url, const std::string& token) {
  HttpResponse response;
  perform(url, token, 0, {}, response);
  return response;
}

HttpResponse http_get(const std::string& url, const std::string& token) {
  HttpResponse response;
  perform(
      url, token, 0,
      [&](std::string_view data) { return response.body.append(data).size() <= kMaxBodyBytes; },
      response);
  return response;
}

HttpResponse http_download(const std::string& url, const std::string& token, const Path& file,
                           const std::string& label) {
  const Descriptor out(open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
  if (out.get() < 0) refuse_write(file, std::strerror(errno));
  Progress progress(label);
  HttpResponse response;
  off_t start = lseek(out.get(), 0, SEEK_END);
  std::size_t received = 0;
  int write_error = 0;
  const Sink save = [&](std::string_view data) {
    progress.update(start + (received += data.size()),
                    start + std::strtoull(response.headers["content-length"].c_str(), nullptr, 10));
    errno = ENOSPC;  // What a short write means.
    if (write(out.get(), data.data(), data.size()) != static_cast<ssize_t>(data.size()))
      write_error = errno;
    return write_error == 0;
  };
  if (perform(url, token, start, save, response) == CURLE_RANGE_ERROR &&
      ftruncate(out.get(), 0) == 0) {
    // The server cannot resume.
    response = {};
    perform(url, token, start = 0, save, response);
  }
  if (write_error != 0) refuse_write(file, std::strerror(write_error));
  return response;
}

std::string url_escape(std::string_view path) {
  std::string escaped;
  for (const char c : path) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain =
        std::isalnum(byte) != 0 || std::string_view("/-._~").find(c) != std::string_view::npos;
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

}  // namespace plangate
