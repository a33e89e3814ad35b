// SPDX-License-Identifier: Apache-2.0
// The engine's commands. `services` must outlive them.
#pragma once

#include "engine/cli/model_flags.h"
#include "engine/target/signed/minisign.h"

namespace plangate {

// The options of a command that signs.
struct KeyOptions {
  void declare(const Command& command);
  [[nodiscard]] minisign::SecretKey read() const;

  Path key;
  std::optional<Path> password_file;
};

void add_pack_command(const Command& program, const Services& services);
void add_export_command(const Command& program, const Services& services);
void add_plan_command(const Command& program, const Services& services);
void add_inspect_command(const Command& program, const Services& services);
void add_tokenize_command(const Command& program, const Services& services);
void add_run_command(const Command& program, const Services& services);
void add_chat_command(const Command& program, const Services& services);
void add_serve_command(const Command& program, const Services& services);
void add_perplexity_command(const Command& program, const Services& services);
void add_infer_command(const Command& program, const Services& services);
void add_signing_commands(const Command& program);
void add_cache_commands(const Command& program);

}  // namespace plangate
