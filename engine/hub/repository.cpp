// SPDX-License-Identifier: Apache-2.0
#include "engine/hub/repository.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <system_error>
#include <utility>

#include "engine/base/inputs.h"
#include "engine/base/output.h"
#include "engine/base/progress.h"
#include "engine/hub/retry.h"
#include "engine/text/unicode.h"

namespace plangate {
namespace {

namespace fs = std::filesystem;

// Names come from the repository's own files, and must not lead out of its snapshot.
bool stays_inside(const Path& name) {
  return name.has_filename() && name.is_relative() &&
         std::ranges::none_of(name, [](const Path& part) { return part == ".."; });
}

// For an entry that only saves a later request. False if the cache is read-only.
bool try_to_record(const Path& path, std::string_view text) {
  try {
    make_folders(path.parent_path());
    write_file(path, text);
    return true;
  } catch (const Refusal&) {
    return false;
  }
}

}  // namespace

Repository::Repository(HubSettings settings, std::string id, std::string revision, IfBusy if_busy)
    : settings_(std::move(settings)),
      id_(std::move(id)),
      revision_(std::move(revision)),
      if_busy_(if_busy),
      root_(settings_.cache / ("models--" + replace_all(id_, "/", "--"))),
      commit_(peek_text(root_ / "refs" / revision_)) {
  std::erase_if(commit_, [](unsigned char c) { return std::isspace(c) != 0; });
  if (commit_.empty() || is_pinned()) commit_ = revision_;
  if (!is_safe_name(commit_) || !is_folder(snapshot())) commit_.clear();
  if (settings_.offline) {
    unreachable_ = "HF_HUB_OFFLINE or TRANSFORMERS_OFFLINE is set";
  } else if (commit_.empty() || !is_pinned()) {
    ask_commit();
  }
  if (commit_.empty()) refuse_lack("a copy");
}

bool Repository::is_pinned() const {
  return revision_.size() == 40 &&
         revision_.find_first_not_of("0123456789abcdef") == std::string::npos;
}

std::string Repository::url_of(const std::string& revision, const std::string& name) const {
  return fmt::format("{}/{}/resolve/{}/{}", settings_.endpoint, id_, url_escape(revision),
                     url_escape(name, "/"));
}

bool Repository::will_wait() const {
  return reached_ || commit_.empty() || if_busy_ == IfBusy::kWait;
}

RemoteFile Repository::ask_about(const std::string& revision, const std::string& name) const {
  for (Retries retries;;) {
    RemoteFile file = describe_remote(url_of(revision, name), settings_.token);
    if (!is_transient(file.answer) || !will_wait() || !retries.wait_after(file.answer)) return file;
  }
}

void Repository::ask_commit() {
  const RemoteFile file = ask_about(revision_, "config.json");
  if (file.answer.header("x-error-code") == "RevisionNotFound")
    refuse(Reason::kDownloadFailed,
           fmt::format("{} has no revision {}: {}", id_, revision_, file.problem()),
           "give one of its branches, tags or commits after the @");
  std::string commit = file.found() || file.known_absent() ? file.commit : "";
  // A mirror may name the commit only in its listing.
  if (commit.empty() && file.answer.status == 404) commit = ask_listing(revision_);
  if (commit.empty()) return fall_back(file.answer, file.problem());
  if (is_pinned() && commit != revision_)
    return fall_back(file.answer, "it answered for the commit " + commit);
  commit_ = std::move(commit);
  reached_ = true;
}

std::string Repository::ask_listing(const std::string& revision) {
  const std::string url =
      fmt::format("{}/api/models/{}/revision/{}", settings_.endpoint, id_, url_escape(revision));
  HttpResponse response = with_retries([&] { return http_get(url, settings_.token); });
  try {
    if (response.ok()) {
      const Json json = Json::parse(response.body, url);
      const JsonOrigin origin{url, Reason::kDownloadFailed, "check HF_ENDPOINT"};
      const Field listing(json, origin);
      std::vector<std::string> names;
      for (const Field& sibling : listing.at("siblings").items()) {
        const std::string& name = sibling.at("rfilename").string();
        if (stays_inside(name)) names.push_back(name);
      }
      const std::string commit = listing.string_or("sha", "");
      listing_ = std::move(names);
      return is_safe_name(commit) ? commit : "";
    }
  } catch (const Refusal& refusal) {
    response.error = refusal.detail();
  }
  unlisted_ = std::move(response);
  return "";
}

void Repository::fall_back(const HttpResponse& answer, const std::string& problem) {
  skipped_waiting_ = is_transient(answer) && !will_wait();
  unreachable_ = fmt::format("{} would not give {}: {}", settings_.endpoint, id_, problem);
  if (!commit_.empty()) notice(fmt::format("using the cached {}, since {}", id_, unreachable_));
}

// Mirrors answer so for a file that is absent, but so do broken proxies for one that is not.
void Repository::check_plain_404(const std::string& name) {
  if (!listing_ && !unlisted_) {
    ask_listing(commit_);
    if (unlisted_ && is_transient(*unlisted_))
      refuse_download(fmt::format("cannot list {}: {}", id_, unlisted_->problem()));
    if (!listing_)
      notice(fmt::format("{} does not list {}, so a file that it answers with 404 counts as absent",
                         settings_.endpoint, id_));
  }
  if (listing_ && std::ranges::count(*listing_, name) != 0)
    refuse_download(fmt::format("cannot get {} of {}, which the hub lists: {}", name, id_,
                                asked_.at(name).problem()));
}

bool Repository::has(const std::string& name) {
  if (!stays_inside(name))
    refuse(Reason::kFileCorrupt,
           fmt::format("{} names the file \"{}\", which is outside it", id_, name),
           "use another repository");
  std::error_code ignored;
  if (fs::exists(snapshot() / name, ignored)) return true;
  if (asked_.contains(name)) return asked_.at(name).found();
  if (!unreachable_.empty()) return false;
  const Path mark = root_ / ".no_exist" / commit_ / name;
  if (trust_marks_ && is_present(mark)) {
    used_mark_ = true;
    return false;
  }

  RemoteFile file = ask_about(commit_, name);
  if (!file.found() && file.answer.status != 404) {
    if (reached_)
      refuse_download(fmt::format("cannot get {} of {}: {}", name, id_, file.problem()));
    fall_back(file.answer, file.problem());
    return false;
  }
  if (!file.commit.empty() && file.commit != commit_)
    refuse_download(fmt::format("{} of {} was asked for at commit {}, and given at {}", name, id_,
                                commit_, file.commit));
  reached_ = true;
  const RemoteFile& known = asked_[name] = std::move(file);
  if (known.found()) {
    fs::remove(mark, ignored);
  } else if (known.known_absent()) {
    try_to_record(mark, "");
  } else {
    check_plain_404(name);
  }
  return known.found();
}

bool Repository::fetch(const std::string& name) {
  if (!has(name)) return false;
  const Path link = snapshot() / name;
  std::error_code error;
  if (fs::exists(link, error)) return true;
  const RemoteFile& file = asked_.at(name);
  const Path blob = root_ / "blobs" / file.etag;
  try {
    const Descriptor lock =
        lock_file(settings_.cache / ".locks" / root_.filename() / (file.etag + ".lock"));
    if (!is_present(blob))
      download_blob(file, settings_.token, blob, fmt::format("{} of {}", name, id_));
    make_folders(link.parent_path());
    if (fs::exists(link, error)) return true;
    fs::remove(link, error);
    fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
    if (error) refuse_write(link, error.message());
  } catch (const Refusal& refusal) {
    if (refusal.reason() != Reason::kWriteFailed) throw;
    refuse(refusal.reason(),
           fmt::format("the cache lacks {} of {}, and {}", name, id_, refusal.detail()),
           "set HF_HUB_CACHE to a writable folder with room, or HF_HUB_OFFLINE=1 to use only what "
           "is cached");
  }
  return true;
}

void Repository::require(const std::string& name) {
  if (!fetch(name)) refuse_lack(name);
}

std::vector<std::string> Repository::list() {
  if (!unreachable_.empty()) return list_cached();
  if (!listing_ && !unlisted_) ask_listing(commit_);
  if (listing_) return *listing_;
  refuse_download(fmt::format("cannot list {}: {}", id_, unlisted_ ? unlisted_->problem() : ""));
}

std::vector<std::string> Repository::list_cached() const {
  std::vector<std::string> files;
  std::error_code error;
  for (const auto& entry : fs::recursive_directory_iterator(snapshot(), error)) {
    if (entry.is_regular_file(error)) files.push_back(entry.path().lexically_relative(snapshot()));
  }
  std::ranges::sort(files);
  return files;
}

bool Repository::doubt_marks() { return std::exchange(trust_marks_, false) && used_mark_; }

void Repository::record_revision() const {
  const Path ref = root_ / "refs" / revision_;
  if (reached_ && commit_ != revision_ && peek_text(ref) != commit_) try_to_record(ref, commit_);
}

void Repository::refuse_lack(std::string_view what) const {
  if (unreachable_.empty())
    refuse(Reason::kFileMissing, fmt::format("the repository {} lacks {}", id_, what),
           "use a repository with safetensors or GGUF weights");
  const std::string detail = fmt::format("the cache {} lacks {} of {}, and {}",
                                         settings_.cache.string(), what, id_, unreachable_);
  if (settings_.offline)
    refuse(Reason::kHubOffline, detail,
           "if it is a local path, none such exists; if it is a hub id, unset that variable");
  refuse_download(detail);
}

}  // namespace plangate
