// SPDX-License-Identifier: Apache-2.0
#include "engine/open/drafts.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/base/progress.h"
#include "engine/text/tokenizer.h"

namespace plangate {
namespace {

// Special tokens may differ, as they do between a base model and its chat version.
void require_same_tokens(const ModelOptions& options, const Pack& pack, const Pack& small) {
  const auto refuse_with = [&](const std::string& difference) {
    refuse(
        Reason::kUsage,
        fmt::format("{} cannot draft for {}: {}", options.draft_model, options.model, difference),
        "give a --draft-model with the same tokenizer");
  };
  const std::optional<Tokenizer> ours = load_tokenizer(pack.folder);
  const std::optional<Tokenizer> theirs = load_tokenizer(small.folder);
  const auto [fewer, more] = std::minmax(pack.plan.model.vocabulary, small.plan.model.vocabulary);
  if (!ours || !theirs) {
    if (fewer != more) refuse_with(fmt::format("they have {} and {} tokens", fewer, more));
    return;
  }
  for (Token id = 0; id < fewer; ++id) {
    const std::string text = ours->decode(id);
    const std::string other = theirs->decode(id);
    if (text != other && !text.empty() && !other.empty())
      refuse_with(fmt::format("token {} is another text in each", id));
  }
}

}  // namespace

std::function<double()> clock_of(const Target& target) {
  return [&target, watch = Stopwatch()] {
    return target.modelled_seconds().value_or(watch.seconds());
  };
}

void require_plain_decoding(const Plan& plan) {
  if (plan.policy.drafter.head != DraftSource::kNone)
    refuse(Reason::kUsage, "the oracle decodes only plainly",
           "give --draft none, or another --target");
}

Pack open_draft_pack(const ModelOptions& options, const Services& services, const Pack& pack,
                     ThreadPool& pool) {
  const ModelOptions own{.model = options.draft_model,
                         .draft = DraftSource::kNone,
                         .max_rows = options.max_rows,
                         .kernel_rows = options.kernel_rows,
                         .on_host = options.on_host,
                         .single_steps = options.single_steps,
                         .cache_dir = options.cache_dir};
  Pack small = open_model(own, services, pool).pack;
  require_same_tokens(options, pack, small);
  verify_weights(small, pool);
  return small;
}

Drafts::Drafts(const ModelOptions& options, const Services& services, const Pack& pack,
               Target& target, Engine& engine, ThreadPool& pool)
    : settings_(pack.plan.policy.drafter), engine_(engine) {
  if (options.auto_rows) {
    settings_.verify_rows = pack.plan.policy.decode_rows;
    clock_ = clock_of(target);
  }
  if (options.draft_model.empty()) {
    drafter_ = drafter_for(pack.plan, engine);
    return;
  }
  const Pack& small = small_pack_.emplace(open_draft_pack(options, services, pack, pool));
  const std::size_t context = std::min(engine.position() + engine.room(), small.plan.model.context);
  drafter_ = model_drafter(small_engine_.emplace(small, target, pool, context), small.plan,
                           pack.plan.model.vocabulary);
}

std::string Drafts::name() const {
  return std::string(small_pack_ ? "model" : name_of(settings_.head));
}

DraftLoop Drafts::loop(Drafter* instead) const {
  return {engine_, instead != nullptr ? *instead : *drafter_, settings_, clock_};
}

}  // namespace plangate
