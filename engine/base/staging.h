// SPDX-License-Identifier: Apache-2.0
// Unfinished files and folders, for OutputFile and TempFolder. Each is called
// .NAME.partial-PID-SERIAL-TIME, and its writer holds a lock on it. So one that is unlocked was
// left by a killed writer, and anyone may remove it.
#pragma once

#include <mutex>

#include "engine/base/files.h"

namespace plangate {

// A new name, in the same folder.
[[nodiscard]] Path staging_name(const Path& destination);
// Whether the path is, or is inside, something that this process has staged.
[[nodiscard]] bool is_staged_here(const Path& path);

// Locks what has just been made under a staging name. False if a sweep took it first.
[[nodiscard]] bool claim_staged(const Descriptor& opened, const Path& staged);
// Removes this user's leftovers from the folder itself, and spares those of living writers.
void sweep_folder(const Path& folder);
// The same, unless this process has swept there before.
void sweep_folder_once(const Path& folder);

// What abandon_staged removes.
void track_staged(const Path& staged);
void discard_staged(const Path& staged);
// Held while something staged takes its final name.
[[nodiscard]] std::unique_lock<std::mutex> hold_staged();
// For a process that is about to end. It removes all that is tracked, and any thread that then
// tries to stage or publish something waits for ever.
void abandon_staged();

}  // namespace plangate
