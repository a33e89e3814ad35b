// SPDX-License-Identifier: Apache-2.0
#include "engine/hub/http.h"

#include <curl/curl.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <cstddef>
#include <cstdlib>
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
constexpr std::size_t kMaxReasonBytes = 400;
constexpr long kRangeNotSatisfiable = 416;
constexpr std::array kLostConnection{CURLE_OPERATION_TIMEDOUT, CURLE_SEND_ERROR,   CURLE_RECV_ERROR,
                                     CURLE_GOT_NOTHING,        CURLE_PARTIAL_FILE, CURLE_HTTP2,
                                     CURLE_HTTP2_STREAM};

enum class Method { kHead, kGet, kDownload };

using Sink = std::function<bool(std::string_view)>;

std::size_t to_sink(char* data, std::size_t /*one*/, std::size_t count, void* sink) {
  return (*static_cast<const Sink*>(sink))({data, count}) ? count : 0;
}

void add_header(HttpResponse& response, std::string_view line) {
  if (line.starts_with("HTTP/")) return response.headers.clear();
  const std::size_t colon = line.find(':');
  const std::size_t start = line.find_first_not_of(" \t\r\n", colon + 1);
  if (colon == std::string_view::npos || start == std::string_view::npos) return;
  std::string name(line.substr(0, colon));
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  response.headers[name] = line.substr(start, line.find_last_not_of(" \t\r\n") + 1 - start);
}

CURLcode perform(Method method, const std::string& url, const std::string& token,
                 curl_off_t resume_from, const Sink& on_body, HttpResponse& response) {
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
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, method == Method::kHead ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  // The text of an error must never reach a file.
  curl_easy_setopt(curl, CURLOPT_FAILONERROR, method == Method::kDownload ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kStallSeconds);
  curl_easy_setopt(curl, CURLOPT_NOBODY, method == Method::kHead ? 1L : 0L);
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
  curl_off_t connected = 0;
  curl_easy_getinfo(curl, CURLINFO_CONNECT_TIME_T, &connected);
  response.broke_off = connected != 0 && std::ranges::count(kLostConnection, code) != 0;
  const char* redirect = nullptr;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &redirect);
  if (redirect != nullptr) response.redirect = redirect;
  curl_off_t retry_after = 0;
  curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &retry_after);
  response.retry_after = std::max<long>(retry_after, 0);
  return code;
}

// The hub gives its reason in a header, or as {"error": reason}.
std::string reason_in(const HttpResponse& response) {
  std::string reason = response.header("x-error-message");
  if (!reason.empty() || !response.body.starts_with('{')) return reason;
  try {
    const Json body = Json::parse(response.body, "the answer");
    const Json* error = body.find("error");
    if (error == nullptr) return "";
    return error->get<std::string>() != nullptr ? *error->get<std::string>()
                                                : error->dump_compact();
  } catch (const Refusal&) {
    return "";
  }
}

}  // namespace

std::string HttpResponse::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

std::string HttpResponse::problem() const {
  if (status < 400 && !error.empty()) return error;
  std::string text = fmt::format("HTTP status {}", status);
  if (const std::string code = header("x-error-code"); !code.empty())
    text += fmt::format(" ({})", code.substr(0, kMaxReasonBytes));
  if (const std::string reason = reason_in(*this); !reason.empty())
    text += ": " + reason.substr(0, kMaxReasonBytes);
  if (retry_after > 0) text += fmt::format("; it asks for a wait of {} s", retry_after);
  return text;
}

HttpResponse http_head(const std::string& url, const std::string& token) {
  HttpResponse response;
  perform(
      Method::kHead, url, token, 0, [](std::string_view /*data*/) { return true; }, response);
  return response;
}

HttpResponse http_get(const std::string& url, const std::string& token) {
  HttpResponse response;
  perform(
      Method::kGet, url, token, 0,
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
                    start + std::strtoull(response.header("content-length").c_str(), nullptr, 10));
    errno = ENOSPC;  // What a short write means.
    if (write(out.get(), data.data(), data.size()) != static_cast<ssize_t>(data.size()))
      write_error = errno;
    return write_error == 0;
  };
  const CURLcode code = perform(Method::kDownload, url, token, start, save, response);
  if ((code == CURLE_RANGE_ERROR || response.status == kRangeNotSatisfiable) &&
      ftruncate(out.get(), 0) == 0) {
    response = {};
    perform(Method::kDownload, url, token, start = 0, save, response);
  }
  if (write_error != 0) refuse_write(file, std::strerror(write_error));
  return response;
}

bool same_origin(std::string_view url, std::string_view other) {
  const auto origin = [](std::string_view text) {
    return text.substr(0, text.find('/', text.find("//") + 2));
  };
  return origin(url) == origin(other);
}

std::string url_escape(std::string_view text, std::string_view keep) {
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    const bool plain = std::isalnum(byte) != 0 ||
                       std::string_view("-._~").find(c) != std::string_view::npos ||
                       keep.find(c) != std::string_view::npos;
    escaped += plain ? std::string(1, c) : fmt::format("%{:02X}", byte);
  }
  return escaped;
}

}  // namespace plangate
