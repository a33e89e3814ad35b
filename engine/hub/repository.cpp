// SPDX-License-Identifier: Apache-2.0
#include "engine/hub/repository.h"

#include <fmt/core.h>
#include <sodium.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <filesystem>
#include <system_error>
#include <utility>

#include "engine/base/inputs.h"
#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/base/text_file.h"
#include "engine/hub/http.h"
#include "engine/text/unicode.h"

namespace plangate {
namespace {

namespace fs = std::filesystem;

constexpr int kDownloadTries = 4;

std::string trimmed(std::string_view text, std::string_view junk = " \t\r\n") {
  const std::size_t start = text.find_first_not_of(junk);
  return start == std::string_view::npos
             ? ""
             : std::string(text.substr(start, text.find_last_not_of(junk) + 1 - start));
}

// Commits and etags come from the network, and become file names.
bool is_safe_name(std::string_view name) {
  return !name.empty() && name.size() <= 128 && std::ranges::all_of(name, [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '_';
  });
}

// The hub's own header describes the file; the plain one may be a redirect's.
std::string header_of(const HttpResponse& response, const char* linked, const char* plain) {
  for (const char* name : {linked, plain}) {
    if (response.headers.contains(name)) return response.headers.at(name);
  }
  return "";
}

std::string sha256_of(const Path& path) {
  const MappedFile file(path);
  std::array<unsigned char, crypto_hash_sha256_BYTES> digest{};
  crypto_hash_sha256(digest.data(), file.bytes().data(), file.bytes().size());
  std::string hex;
  for (const unsigned char byte : digest) hex += fmt::format("{:02x}", byte);
  return hex;
}

[[noreturn]] void refuse_download(const std::string& detail) {
  refuse(Reason::kDownloadFailed, detail,
         "check the id and the network, and try again: downloads resume. A private or gated model "
         "needs HF_TOKEN; a local folder needs a path that exists");
}

}  // namespace

HubSettings HubSettings::from_environment() {
  const Path home = environment("HF_HOME").value_or(user_cache_home() / "huggingface");
  HubSettings settings{trimmed(environment("HF_ENDPOINT").value_or("https://huggingface.co"), "/"),
                       environment("HF_HUB_CACHE").value_or(home / "hub")};
  const Path saved = environment("HF_TOKEN_PATH").value_or(home / "token");
  settings.token = trimmed(environment("HF_TOKEN") ? *environment("HF_TOKEN")
                           : is_present(saved)     ? read_text(saved)
                                                   : "");
  std::string offline = environment("HF_HUB_OFFLINE").value_or("");
  for (char& c : offline) c = static_cast<char>(std::toupper(static_cast<unsigned char>(c)));
  settings.offline = offline == "1" || offline == "ON" || offline == "YES" || offline == "TRUE";
  return settings;
}

Repository::Repository(HubSettings settings, std::string id, const std::string& revision)
    : settings_(std::move(settings)),
      id_(std::move(id)),
      root_(settings_.cache / ("models--" + replace_all(id_, "/", "--"))) {
  const Path ref = root_ / "refs" / revision;
  const std::string cached = is_present(ref)                             ? trimmed(peek_text(ref))
                             : is_folder(root_ / "snapshots" / revision) ? revision
                                                                         : "";
  commit_ = settings_.offline ? "" : ask_commit(revision);
  if (!commit_.empty()) {
    if (commit_ == cached || commit_ == revision) return;
    make_folders(ref.parent_path());
    write_file(ref, commit_);
    return;
  }
  if (settings_.offline) unreachable_ = "HF_HUB_OFFLINE is set";
  if (!is_safe_name(cached)) refuse_lack("a copy");
  if (!settings_.offline) notice(fmt::format("using the cached {}, since {}", id_, unreachable_));
  commit_ = cached;
}

std::string Repository::url_of(const std::string& revision, const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, id_, url_escape(revision),
                     url_escape(name));
}

std::string Repository::listing_url(const std::string& revision) const {
  return fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, id_, url_escape(revision));
}

std::string Repository::ask_commit(const std::string& revision) {
  HttpResponse response = http_head(url_of(revision, "config.json"), settings_.token);
  std::string commit = response.ok() ? response.headers["x-repo-commit"] : "";
  if (commit.empty() && (response.ok() || response.status == 404)) {
    response = http_get(listing_url(revision), settings_.token);
    if (response.ok()) {
      const Json listing = Json::parse(response.body, listing_url(revision));
      const JsonOrigin origin{listing_url(revision), Reason::kDownloadFailed, "check HF_ENDPOINT"};
      commit = Field(listing, origin).at("sha").string();
    }
  }
  if (is_safe_name(commit)) return commit;
  unreachable_ = fmt::format("{} would not give {}: {}", settings_.endpoint, id_,
                             response.ok() ? "it named no commit" : response.problem());
  return "";
}

void Repository::refuse_lack(std::string_view what) const {
  if (unreachable_.empty())
    refuse(Reason::kFileMissing, fmt::format("the repository {} lacks {}", id_, what),
           "use a repository with safetensors or GGUF weights");
  const std::string detail = fmt::format("the cache {} lacks {} of {}, and {}",
                                         settings_.cache.string(), what, id_, unreachable_);
  if (settings_.offline)
    refuse(Reason::kHubOffline, detail,
           "if it is a local path, none such exists; if it is a hub id, unset HF_HUB_OFFLINE");
  refuse_download(detail);
}

void Repository::require(const std::string& name) {
  if (!fetch(name)) refuse_lack(name);
}

bool Repository::fetch(const std::string& name) {
  const Path link = snapshot() / name;
  const Path absent_marker = root_ / ".no_exist" / commit_ / name;
  std::error_code error;
  if (fs::exists(link, error)) return true;
  if (!unreachable_.empty() || is_present(absent_marker)) return false;

  const HttpResponse head = http_head(url_of(commit_, name), settings_.token);
  if (head.status == 404) {
    make_folders(absent_marker.parent_path());
    write_file(absent_marker, "");
    return false;
  }
  if (!head.ok())
    refuse_download(fmt::format("cannot get {} of {}: {}", name, id_, head.problem()));
  std::string etag = header_of(head, "x-linked-etag", "etag");
  etag = trimmed(etag.starts_with("W/") ? etag.substr(2) : etag, "\"");
  const std::string size = header_of(head, "x-linked-size", "content-length");
  const Path blob =
      root_ / "blobs" / (is_safe_name(etag) ? etag : commit_ + "-" + replace_all(name, "/", "-"));

  const Descriptor lock = lock_file(settings_.cache / ".locks" / root_.filename() /
                                    (blob.filename().string() + ".lock"));
  if (!is_present(blob))
    download(name, blob,
             size.empty() ? std::nullopt : std::optional(std::strtoull(size.c_str(), nullptr, 10)));
  make_folders(link.parent_path());
  if (!fs::exists(link, error)) {
    fs::remove(link, error);
    fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
    if (error) refuse_write(link, error.message());
  }
  return true;
}

void Repository::download(const std::string& name, const Path& blob,
                          std::optional<std::size_t> size) {
  const Path partial = blob.string() + ".incomplete";
  make_folders(blob.parent_path());
  const auto have = [&] { return is_present(partial) ? MappedFile(partial).bytes().size() : 0; };
  std::error_code error;
  if (size && have() > *size) fs::remove(partial, error);
  if (size > 1'000'000)
    notice(fmt::format("{} {} of {} ({})", have() > 0 ? "resuming" : "downloading", name, id_,
                       format_bytes(*size)));
  for (int tries = 1; !is_present(partial) || have() != size; ++tries) {
    const HttpResponse response =
        http_download(url_of(commit_, name), settings_.token, partial, name);
    if (response.ok() && have() >= size.value_or(0)) break;
    if (tries == kDownloadTries || (response.status >= 400 && response.status < 500)) {
      refuse_download(fmt::format("got {} bytes of {} of {}: {}", have(), name, id_,
                                  response.ok() ? "the answer ended early" : response.problem()));
    }
  }
  // A large file's etag is its SHA-256.
  const std::string etag = blob.filename();
  if ((size && have() != *size) || (etag.size() == 64 && sha256_of(partial) != etag)) {
    fs::remove(partial, error);
    refuse_download(fmt::format(
        "{} of {} arrived with the wrong size or SHA-256, and was discarded", name, id_));
  }
  fs::rename(partial, blob, error);
  if (error) refuse_write(blob, error.message());
}

std::vector<std::string> Repository::list() const {
  std::vector<std::string> files;
  if (!unreachable_.empty()) {
    std::error_code error;
    for (const auto& entry : fs::recursive_directory_iterator(snapshot(), error))
      files.push_back(entry.path().lexically_relative(snapshot()));
    return files;
  }
  const HttpResponse response = http_get(listing_url(commit_), settings_.token);
  if (!response.ok()) refuse_download(fmt::format("cannot list {}: {}", id_, response.problem()));
  const Json listing = Json::parse(response.body, listing_url(commit_));
  const JsonOrigin origin{listing_url(commit_), Reason::kDownloadFailed, "check HF_ENDPOINT"};
  for (const Field& sibling : Field(listing, origin).at("siblings").items()) {
    const std::string& name = sibling.at("rfilename").string();
    if (!name.starts_with('/') && name.find("..") == std::string::npos) files.push_back(name);
  }
  return files;
}

}  // namespace plangate
