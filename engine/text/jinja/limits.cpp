// SPDX-License-Identifier: Apache-2.0
#include "engine/text/jinja/limits.h"

#include <fmt/core.h>

#include <utility>

namespace plangate::jinja {
namespace {

thread_local Budget* current_budget = nullptr;

void require_within(std::size_t count, std::size_t most, const char* unit) {
  if (count > most)
    throw Stop{Reason::kTemplateLimit, fmt::format("it needs more than {} {}", most, unit)};
}

}  // namespace

void fail(std::string problem) { throw Stop{Reason::kConversationRefused, std::move(problem)}; }

void unsupported(const std::string& what) {
  throw Stop{Reason::kTemplateUnsupported, what + " is not supported"};
}

void check_depth(std::size_t depth) { require_within(depth, kMaxDepth, "levels of nesting"); }

void check_length(std::size_t characters) {
  require_within(characters, kMaxCharacters, "characters in one text");
}

Budget::Budget() { current_budget = this; }

Budget::~Budget() { current_budget = nullptr; }

void spend(std::size_t steps) {
  if (current_budget == nullptr) return;
  require_within(steps, kMaxSteps, "steps");
  require_within(current_budget->steps_ += steps, kMaxSteps, "steps");
}

Held::Held(std::size_t bytes) : budget_(current_budget), bytes_(bytes) {
  if (budget_ == nullptr) return;
  spend(bytes / 256);
  require_within(budget_->bytes_ += bytes, kMaxHeldBytes, "bytes of memory");
}

Held::~Held() {
  if (budget_ != nullptr) budget_->bytes_ -= bytes_;
}

}  // namespace plangate::jinja
