// SPDX-License-Identifier: Apache-2.0
// Judges kernels that follow an arithmetic of their own. docs/audit.md has the method.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "gates/audit/kernels.h"
#include "gates/audit/stored.h"
#include "gates/report/result.h"

namespace plangate::gates::audit {

// An audit, as a command or a policy asks for it.
struct Request {
  // "ggml[:FOLDER]", "exec:COMMAND", "files:FOLDER", or "-" for a worker on standard input.
  std::string kernels;
  std::string backend;
  // Where either is empty, the audit takes all that the kernels support.
  std::vector<Op> ops;
  std::vector<std::string> types;
  Declared declared;
  Extent extent;
  std::vector<Change> stable;  // What must not change a row's bits.
  double timeout = 20;
  double shrink_seconds = 2;
};

// One op, in one type, of one back end.
struct Job {
  Request request;
  Spec spec;
  std::string target;  // What a report calls its kernels.
  std::string backend;
  std::shared_ptr<Kernels> kernels;
  std::optional<std::string> unsupported;  // Why it is only listed.
};

// The ops and types that it names. With `asking`, and none named, all that ggml may have.
[[nodiscard]] std::vector<Spec> specs_of(const Request& request, bool asking);
// With `asking`, the kernels are asked what they support. Without, all that is named is required,
// and kernels that cannot be reached are refused only when they are opened.
[[nodiscard]] std::vector<Job> jobs_of(const Request& request, bool asking);

// The first that the request names.
[[nodiscard]] std::shared_ptr<Kernels> first_kernels(const Request& request);

// Failing cases are saved in `cases`, unless that is empty.
[[nodiscard]] Result run_part(const Job& job, Part part, const Path& cases);

// Nothing if the kernels now pass it. Refuses a case that they do not support.
[[nodiscard]] std::optional<Failure> replay_case(const SavedCase& saved, Request request);

}  // namespace plangate::gates::audit
