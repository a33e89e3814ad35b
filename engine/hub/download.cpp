// SPDX-License-Identifier: Apache-2.0
#include "engine/hub/download.h"

#include <fmt/core.h>
#include <sodium.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/hub/retry.h"

namespace plangate {
namespace {

constexpr int kMostRedirects = 10;

std::string sha256_of(const Path& path) {
  const MappedFile file(path);
  std::array<unsigned char, crypto_hash_sha256_BYTES> digest{};
  crypto_hash_sha256(digest.data(), file.bytes().data(), file.bytes().size());
  std::string hex;
  for (const unsigned char byte : digest) hex += fmt::format("{:02x}", byte);
  return hex;
}

std::size_t bytes_in(const Path& file) {
  std::error_code absent;
  const std::size_t size = std::filesystem::file_size(file, absent);
  return absent ? 0 : size;
}

void receive(const RemoteFile& file, const std::string& token, const Path& partial,
             const std::string& label) {
  Retries retries;
  std::size_t furthest = bytes_in(partial);
  while (!is_present(partial) || bytes_in(partial) != file.size) {
    HttpResponse response = http_download(file.url, token, partial, label);
    const std::size_t have = bytes_in(partial);
    if (response.ok() && have >= file.size.value_or(0)) return;
    // A server that cannot resume may send the same bytes for ever, which is no progress.
    if (have > furthest) {
      furthest = have;
      retries.reset();
      continue;
    }
    if (response.ok()) response.error = "the answer ended early";
    const bool lasting = response.status >= 400 && !is_transient(response);
    if (lasting || !retries.wait_after(response))
      refuse_download(fmt::format("got {} bytes of {}: {}", have, label, response.problem()));
  }
}

}  // namespace

bool RemoteFile::found() const {
  return answer.error.empty() && answer.status < 400 && is_safe_name(commit) && is_safe_name(etag);
}

bool RemoteFile::known_absent() const {
  return answer.status == 404 && answer.header("x-error-code") == "EntryNotFound" &&
         is_safe_name(commit);
}

std::string RemoteFile::problem() const {
  return answer.ok() ? "the answer lacks X-Repo-Commit or ETag, so it is not a hub's"
                     : answer.problem();
}

bool is_safe_name(const std::string& name) {
  return !name.empty() && name.size() <= 128 && std::ranges::all_of(name, [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '_';
  });
}

RemoteFile describe_remote(const std::string& url, const std::string& token) {
  RemoteFile file{.url = url};
  std::string size;
  const auto learn = [&](std::string& value, const char* header) {
    if (value.empty()) value = file.answer.header(header);
  };
  std::string next = url;
  for (int hop = 0; hop <= kMostRedirects; ++hop) {
    file.answer = http_head(next, same_origin(url, next) ? token : "");
    learn(file.commit, "x-repo-commit");
    learn(file.etag, "x-linked-etag");
    learn(size, "x-linked-size");
    // The hub also redirects for a renamed repository, and for a small file, to where its size is.
    const bool described = !file.commit.empty() && !file.etag.empty();
    if (file.answer.redirect.empty() ||
        (described && (!size.empty() || !same_origin(next, file.answer.redirect))))
      break;
    next = file.answer.redirect;
  }
  // A redirect's plain headers describe its own few bytes.
  if (file.answer.ok()) {
    learn(file.etag, "etag");
    learn(size, "content-length");
  }
  if (file.etag.starts_with("W/")) file.etag.erase(0, 2);
  std::erase(file.etag, '"');
  if (!size.empty()) file.size = std::strtoull(size.c_str(), nullptr, 10);
  return file;
}

void download_blob(const RemoteFile& file, const std::string& token, const Path& blob,
                   const std::string& label) {
  const Path partial = blob.string() + ".incomplete";
  make_folders(blob.parent_path());
  std::error_code error;
  if (file.size && bytes_in(partial) > *file.size) std::filesystem::remove(partial, error);
  if (file.size && *file.size > 1'000'000)
    notice(fmt::format("{} {} ({})", bytes_in(partial) > 0 ? "resuming" : "downloading", label,
                       format_bytes(*file.size)));
  receive(file, token, partial, label);
  if ((file.size && bytes_in(partial) != *file.size) ||
      (file.etag.size() == 64 && sha256_of(partial) != file.etag)) {
    std::filesystem::remove(partial, error);
    refuse_download(label + " arrived with the wrong size or SHA-256, and was discarded");
  }
  std::filesystem::rename(partial, blob, error);
  if (error) refuse_write(blob, error.message());
}

void refuse_download(const std::string& detail) {
  refuse(Reason::kDownloadFailed, detail,
         "check the id and the network, and try again: downloads resume. A private or gated model "
         "needs HF_TOKEN; a local folder needs a path that exists");
}

}  // namespace plangate
