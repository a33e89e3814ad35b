// SPDX-License-Identifier: Apache-2.0
// The drafter that a command's options ask for.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "engine/draft/draft_loop.h"
#include "engine/open/model_options.h"

namespace plangate {

// Seconds on a modelled target's own clock, or else on the wall's.
[[nodiscard]] std::function<double()> clock_of(const Target& target);

// The oracle defines the output, so it never drafts.
void require_plain_decoding(const Plan& plan);
// --draft-model's. Refuses one with another tokenizer than the pack's.
[[nodiscard]] Pack open_draft_pack(const ModelOptions& options, const Services& services,
                                   const Pack& pack, ThreadPool& pool);

class Drafts {
 public:
  // Opens any --draft-model beside the engine, on its target. Refuses one with another tokenizer.
  // Requires a plan with a drafter. The pack, the target and the engine must outlive it.
  Drafts(const ModelOptions& options, const Services& services, const Pack& pack, Target& target,
         Engine& engine, ThreadPool& pool);

  [[nodiscard]] std::string name() const;
  // With another drafter, if one is given.
  [[nodiscard]] DraftLoop loop(Drafter* instead = nullptr) const;

 private:
  Drafting settings_;
  Engine& engine_;
  Clock clock_;
  std::optional<Pack> small_pack_;
  std::optional<Engine> small_engine_;
  std::unique_ptr<Drafter> drafter_;
};

}  // namespace plangate
