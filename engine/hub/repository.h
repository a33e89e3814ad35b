// SPDX-License-Identifier: Apache-2.0
// One repository on the Hugging Face hub, mirrored in the cache that the standard clients share.
// They trust every entry there, so only what the hub itself said is written.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/hub/download.h"
#include "engine/hub/settings.h"

namespace plangate {

// What to do if the hub is busy when it is first asked, and the cache has the revision.
enum class IfBusy { kUseCache, kWait };

class Repository {
 public:
  // Asks the hub which commit `revision` is, unless it is a whole commit hash that is cached. If
  // the hub cannot be asked, the cached commit is used.
  Repository(HubSettings settings, std::string id, std::string revision, IfBusy if_busy);

  [[nodiscard]] Path snapshot() const { return root_ / "snapshots" / commit_; }
  // The revision is a whole commit hash, so nothing that is cached can be out of date.
  [[nodiscard]] bool is_pinned() const;
  // The hub was busy, and the cache has stood in for it.
  [[nodiscard]] bool skipped_waiting() const { return skipped_waiting_; }

  // Downloads nothing. False also if the file is not cached and the hub cannot be asked.
  [[nodiscard]] bool has(const std::string& name);
  // Brings the file into the snapshot, if has(name).
  bool fetch(const std::string& name);
  void require(const std::string& name);
  // Every file's name; only the cached ones if the hub cannot be asked.
  [[nodiscard]] std::vector<std::string> list();
  [[nodiscard]] std::vector<std::string> list_cached() const;
  // From now on, asks the hub about files that the cache marks as absent, and mends a wrong mark.
  // False if that can change nothing.
  bool doubt_marks();
  // Points the revision at this commit. Call it last, so that a failed download leaves the
  // earlier commit in use offline.
  void record_revision() const;
  [[noreturn]] void refuse_lack(std::string_view what) const;

 private:
  [[nodiscard]] std::string url_of(const std::string& revision, const std::string& name) const;
  [[nodiscard]] RemoteFile ask_about(const std::string& revision, const std::string& name) const;
  [[nodiscard]] bool will_wait() const;
  void ask_commit();
  // Sets `listing_`, and gives the commit that it is of; or else sets `unlisted_`.
  std::string ask_listing(const std::string& revision);
  void fall_back(const HttpResponse& answer, const std::string& problem);
  void check_plain_404(const std::string& name);

  HubSettings settings_;
  std::string id_;
  std::string revision_;
  IfBusy if_busy_;
  Path root_;
  std::string commit_;
  bool reached_ = false;  // The hub has answered for this commit.
  bool skipped_waiting_ = false;
  bool trust_marks_ = true;
  bool used_mark_ = false;
  std::string unreachable_;  // Why the hub cannot be asked; empty if it can.
  std::map<std::string, RemoteFile> asked_;
  std::optional<std::vector<std::string>> listing_;
  std::optional<HttpResponse> unlisted_;  // The answer that gave no listing.
};

}  // namespace plangate
