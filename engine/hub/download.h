// SPDX-License-Identifier: Apache-2.0
// One file on the hub: what the hub says of it, and its bytes.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "engine/hub/http.h"

namespace plangate {

struct RemoteFile {
  std::string url;
  HttpResponse answer;  // The last, which may be a redirect to where the bytes are.
  std::string commit;
  std::string etag;  // For a large file, its SHA-256.
  std::optional<std::size_t> size;

  // A page that a proxy puts in the file's place names no commit.
  [[nodiscard]] bool found() const;
  // The hub itself, and no proxy, said that this commit lacks the file.
  [[nodiscard]] bool known_absent() const;
  // Why it was not found.
  [[nodiscard]] std::string problem() const;
};

// Commits and etags come from the network, and become file names.
[[nodiscard]] bool is_safe_name(const std::string& name);

// One try. Asks the hub only, and not the store that holds a large file's bytes.
[[nodiscard]] RemoteFile describe_remote(const std::string& url, const std::string& token);

// `blob` appears only when it is whole. Continues an earlier download, and tries again for as long
// as that brings new bytes. Requires a file that was found, and the blob's lock.
void download_blob(const RemoteFile& file, const std::string& token, const Path& blob,
                   const std::string& label);

[[noreturn]] void refuse_download(const std::string& detail);

}  // namespace plangate
