// SPDX-License-Identifier: Apache-2.0
// One repository on the Hugging Face hub, mirrored in the cache that the standard clients share.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/files.h"

namespace plangate {

struct HubSettings {
  std::string endpoint;
  Path cache;
  std::string token;
  bool offline = false;

  // From HF_ENDPOINT, HF_HUB_CACHE or HF_HOME, HF_TOKEN or the saved token, and HF_HUB_OFFLINE.
  [[nodiscard]] static HubSettings from_environment();
};

class Repository {
 public:
  // Asks the hub which commit `revision` is. If it cannot be asked, the cached one is used.
  Repository(HubSettings settings, std::string id, const std::string& revision);

  [[nodiscard]] Path snapshot() const { return root_ / "snapshots" / commit_; }
  // Brings a file into the snapshot. False if the repository lacks it, or if it is not cached and
  // the hub cannot be asked.
  bool fetch(const std::string& name);
  void require(const std::string& name);
  // Every file's name; only the cached ones if the hub cannot be asked.
  [[nodiscard]] std::vector<std::string> list() const;
  [[noreturn]] void refuse_lack(std::string_view what) const;

 private:
  [[nodiscard]] std::string url_of(const std::string& revision, const std::string& name) const;
  [[nodiscard]] std::string listing_url(const std::string& revision) const;
  [[nodiscard]] std::string ask_commit(const std::string& revision);
  void download(const std::string& name, const Path& blob, std::optional<std::size_t> size);

  HubSettings settings_;
  std::string id_;
  Path root_;
  std::string commit_;
  std::string unreachable_;  // Why the hub cannot be asked; empty if it can.
};

}  // namespace plangate
