// SPDX-License-Identifier: Apache-2.0
#include "gates/runner/memory.h"

#include <fmt/core.h>

#include <filesystem>
#include <system_error>
#include <utility>

#include "engine/base/hash.h"
#include "engine/base/output.h"
#include "engine/base/refusal.h"

namespace plangate::gates {

Memory::Memory(const Path& folder, std::string subject)
    : folder_(folder / to_hex(hash_bytes(MappedFile("/proc/self/exe").bytes()))),
      subject_(std::move(subject)) {}

bool Memory::has_answer(std::uint64_t question, std::uint64_t answer) const {
  return recall(to_hex(question)) == to_hex(answer);
}

void Memory::keep_answer(std::uint64_t question, std::uint64_t answer) const {
  keep(to_hex(question), to_hex(answer));
}

std::optional<std::string> Memory::last_failed(std::string_view kind) const {
  return recall(fmt::format("{}\n{}", kind, subject_));
}

void Memory::keep_failed(std::string_view kind, std::string_view what) const {
  keep(fmt::format("{}\n{}", kind, subject_), what);
}

Path Memory::file_for(std::string_view key) const {
  return folder_ / to_hex(hash_bytes(bytes_of(key)));
}

std::optional<std::string> Memory::recall(std::string_view key) const try {
  if (!is_on() || !is_present(file_for(key))) return std::nullopt;
  return read_file(file_for(key));
} catch (const Refusal&) {
  return std::nullopt;
}

void Memory::keep(std::string_view key, std::string_view value) const try {
  if (!is_on()) return;
  make_folders(folder_);
  // An old entry may look like a file of another format, which write_file would not replace.
  std::error_code absent;
  std::filesystem::remove(file_for(key), absent);
  write_file(file_for(key), value);
} catch (const Refusal&) {
  return;
}

}  // namespace plangate::gates
