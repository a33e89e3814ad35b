// SPDX-License-Identifier: Apache-2.0
// The files that this process has read, which its outputs must not replace. Every reader in
// files.h notes its file, so no command keeps a list. A file is known by its inode, under any name.
#pragma once

#include <string>

#include "engine/base/files.h"

namespace plangate {

// For an input that is not opened, such as a source whose pack is in the cache. Ignores anything
// but a regular file, and whatever is in one of this process's TempFolders.
void note_input(const Path& file);
[[nodiscard]] bool is_input(const Path& file);

// A file's contents, without noting it: for probing, and for the program's own bookkeeping. Empty
// unless it is a regular file that can be read.
[[nodiscard]] Pages peek_file(const Path& file);
[[nodiscard]] std::string peek_text(const Path& file);

}  // namespace plangate
