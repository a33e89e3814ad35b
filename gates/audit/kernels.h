// SPDX-License-Identifier: Apache-2.0
// Whatever answers an audit's cases.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/base/files.h"
#include "gates/audit/recipes.h"

namespace plangate::gates::audit {

struct Identity {
  std::string name;
  Path library;  // The file that holds its code, if it says.
  bool sets_threads = false;
};

class Kernels {
 public:
  virtual ~Kernels() = default;

  // Refuses kernels that cannot be reached at all. It may be called again.
  virtual const Identity& open() = 0;
  // Requires that they have been opened. What goes wrong in the kernel is in the answer.
  [[nodiscard]] virtual Answer ask(const Spec& spec, const Question& question) = 0;
  // If only stored cases can be asked, these are they.
  [[nodiscard]] virtual std::optional<Recipes> stored(Part /*part*/) const { return std::nullopt; }
};

// A program that speaks the protocol of docs/audit.md. It is started again after a crash or a hang.
[[nodiscard]] std::shared_ptr<Kernels> kernels_of_worker(
    std::vector<std::string> command, double timeout, std::shared_ptr<const void> files = nullptr);
// The same over the socket that is standard input. Its other end watches for crashes and hangs.
[[nodiscard]] std::shared_ptr<Kernels> kernels_on_standard_input();

struct GgmlBackend {
  std::string name;  // A device's, or one of its extra buffers'.
  bool is_extra = false;
  std::shared_ptr<Kernels> kernels;
};
// Builds the adapter against the ggml in `folder`, or the system's if that is empty. Gives the
// devices that `backend` names, or all, each followed by its extra buffers.
[[nodiscard]] std::vector<GgmlBackend> ggml_backends(const Path& folder, const std::string& backend,
                                                     double timeout);

}  // namespace plangate::gates::audit
