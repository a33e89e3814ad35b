// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engine/base/refusal.h"
#include "engine/draft/draft_loop.h"
#include "engine/text/generate.h"

namespace plangate::serve {

struct Outcome {
  std::optional<Refusal> failure;
  std::size_t reused = 0;  // Tokens of the prompt that came from the prefix cache.
  DraftCounts drafts;
};

// One prompt to continue. Its tokens are those that plangate::generate gives for it alone.
struct Job {
  std::vector<Token> prompt;
  std::vector<Token> stop_tokens;
  // Its history and its stop tokens are set to the two above.
  GenerateOptions options;
  // A position that later prompts are likely to share, or 0.
  std::size_t settled = 0;
  // Called once, however the job ends.
  std::function<void(const Outcome&)> on_end;

  void bind_options() {
    options.history = prompt;
    options.stop_tokens = stop_tokens;
  }
  [[nodiscard]] bool is_cancelled() const { return options.is_cancelled && options.is_cancelled(); }
};

}  // namespace plangate::serve
