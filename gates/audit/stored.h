// SPDX-License-Identifier: Apache-2.0
// Cases in files: a folder of them for a simulator to answer, and one that failed, for replay.
// docs/audit.md has both formats.
#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "gates/audit/kernels.h"

namespace plangate::gates::audit {

// Gives how many cases it wrote. Refuses a folder that holds anything.
std::size_t write_folder(const Path& folder, const Spec& spec, const Extent& extent);

struct AnsweredFolder {
  Spec spec;
  Extent extent;
  std::shared_ptr<Kernels> kernels;
};
[[nodiscard]] AnsweredFolder open_folder(const Path& folder);

struct SavedCase {
  Spec spec;
  Question question;
  std::string backend;  // Of ggml, if it was one.
  std::string note;
  std::size_t repeat = 1;
};
void save_audit_case(const SavedCase& saved, const Path& path);
// Nothing for another kind of safetensors file.
[[nodiscard]] std::optional<SavedCase> load_audit_case(const Path& path);

}  // namespace plangate::gates::audit
