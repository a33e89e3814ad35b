// SPDX-License-Identifier: Apache-2.0
#include "gates/release/work_folder.h"

#include <fmt/core.h>

#include <filesystem>
#include <system_error>
#include <utility>

#include "engine/base/hash.h"
#include "engine/base/output.h"

namespace plangate::gates {

WorkFolder::WorkFolder(Path folder) : folder_(std::move(folder)), stays_(is_present(folder_)) {
  make_folders(folder_);
  lock_ = try_lock_file(folder_ / "lock");
  if (!lock_)
    refuse(Reason::kReportInvalid,
           fmt::format("another run is writing to {}", folder_.parent_path().string()),
           "wait for it, or give another --report");
}

WorkFolder::~WorkFolder() {
  if (std::error_code ignored; !stays_) std::filesystem::remove_all(folder_, ignored);
}

Path WorkFolder::file_of(const std::string& inputs) const {
  return folder_ / (to_hex(hash_bytes(bytes_of(inputs))) + ".json");
}

std::optional<Json> WorkFolder::find(const std::string& inputs) const {
  try {
    return read_json(file_of(inputs));
  } catch (const Refusal&) {
    return std::nullopt;
  }
}

void WorkFolder::keep(const std::string& inputs, const Json& job) {
  std::filesystem::remove(file_of(inputs));  // It may be damaged, and so of no known format.
  write_file(file_of(inputs), job.dump());
  stays_ = true;
}

void WorkFolder::finish() {
  std::filesystem::remove_all(folder_);
  stays_ = true;  // The name may now be another run's.
}

}  // namespace plangate::gates
