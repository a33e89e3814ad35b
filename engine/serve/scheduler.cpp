// SPDX-License-Identifier: Apache-2.0
#include "engine/serve/scheduler.h"

#include <algorithm>
#include <iterator>
#include <new>
#include <optional>
#include <set>
#include <utility>

#include "engine/draft/drafter.h"

namespace plangate::serve {
namespace {

// Reading fewer tokens again costs less than a checkpoint's memory is worth.
constexpr std::size_t kLeastCheckpointGap = 16;

class NoDrafter final : public Drafter {
 public:
  std::optional<Draft> next(std::span<const Token> /*sequence*/, std::size_t /*depth*/) override {
    return std::nullopt;
  }
};

template <class Work>
std::optional<Refusal> failure_of(const Work& work) {
  try {
    work();
    return std::nullopt;
  } catch (const Refusal& refusal) {
    return refusal;
  } catch (const std::bad_alloc&) {
    return Refusal(Reason::kOutOfMemory, "an allocation failed",
                   "serve with fewer --slots, or a smaller --context or --prefix-cache");
  }
}

}  // namespace

struct Scheduler::Slot {
  explicit Slot(Job own) : job(std::move(own)), chooser(job.options) { job.bind_options(); }

  [[nodiscard]] std::size_t prompt_left() const {
    return job.prompt.size() - std::min(job.prompt.size(), sequence->position());
  }
  [[nodiscard]] bool is_over() const {
    return outcome.failure || (prompt_left() == 0 ? chooser.done() : job.is_cancelled());
  }

  Job job;
  TokenChooser chooser;
  Outcome outcome;
  std::optional<Sequence> sequence;
  std::unique_ptr<Drafter> drafter;
  std::optional<DraftLoop> loop;
  std::set<std::size_t> checkpoints;
};

Scheduler::Scheduler(Model& model, const Scheduling& settings, DrafterMaker make_drafter)
    : model_(model),
      settings_(settings),
      make_drafter_(std::move(make_drafter)),
      cache_(settings.prefix_bytes) {}

Scheduler::~Scheduler() = default;

template <class Work>
void Scheduler::attempt(Slot& slot, const Work& work) {
  if (slot.outcome.failure) return;
  slot.outcome.failure = failure_of(work);
  if (!slot.outcome.failure) return;
  const Reason reason = slot.outcome.failure->reason();
  target_failed_ |= reason != Reason::kLogitsNotFinite && reason != Reason::kOutOfMemory;
}

void Scheduler::start(Job job) {
  auto slot = std::make_unique<Slot>(std::move(job));
  const Job& own = slot->job;
  const ModelConfig& config = model_.plan().model;
  slot->outcome.failure = failure_of([&] {
    check_tokens(own.prompt, config.vocabulary, 0, config.context);
    check_context(positions_needed(own.prompt.size(), own.options.max_tokens), config.context);
  });
  attempt(*slot, [&] {
    if (!failure_of([&] { open(*slot); })) return;
    // The cache may hold the memory that the job needs.
    cache_.clear();
    open(*slot);
  });
  slots_.push_back(std::move(slot));
  retire();
}

// The last token is always read, since no snapshot has its logits.
void Scheduler::open(Slot& slot) {
  const Job& job = slot.job;
  const Plan& plan = model_.plan();
  const std::size_t last = job.prompt.size() - 1;
  Sequence& sequence =
      slot.sequence.emplace(model_, positions_needed(job.prompt.size(), job.options.max_tokens));
  const PrefixCache::Match match =
      cache_.find(std::span(job.prompt).first(job.options.on_prompt_logits ? 0 : last));
  if (match.snapshot != nullptr) sequence.restore(*match.snapshot, match.usable);
  slot.outcome.reused = match.usable;
  slot.drafter = make_drafter_                                    ? make_drafter_(sequence)
                 : plan.policy.drafter.head != DraftSource::kNone ? drafter_for(plan, sequence)
                                                                  : std::make_unique<NoDrafter>();
  slot.loop.emplace(sequence, *slot.drafter, plan.policy.drafter);
  slot.checkpoints.clear();
  if (sequence.can_always_be_cut() || settings_.prefix_bytes == 0) return;
  const std::size_t settled = job.settled != 0 ? std::min(job.settled, last) : last;
  if (settled > match.usable) slot.checkpoints.insert(settled);
  if (match.shared >= match.usable + kLeastCheckpointGap &&
      match.shared + kLeastCheckpointGap <= settled)
    slot.checkpoints.insert(match.shared);
}

// The shortest prompt goes first, so that none waits behind a long one. The oldest is sure of a
// quarter of the rows, so that it ends too.
void Scheduler::add_prompt_feeds(std::vector<Feed>& feeds, std::vector<Slot*>& moving) {
  std::vector<Slot*> reading;
  for (const auto& slot : slots_) {
    if (!slot->outcome.failure && slot->prompt_left() != 0) reading.push_back(slot.get());
  }
  if (reading.empty()) return;
  const Slot* oldest = reading.front();
  std::size_t rows = feeds.empty() ? model_.plan().max_rows() : settings_.prompt_rows;
  const std::size_t reserved = std::min((rows + 3) / 4, oldest->prompt_left());
  rows -= reserved;
  std::ranges::stable_sort(reading, {}, &Slot::prompt_left);
  for (Slot* slot : reading) {
    if (slot == oldest) rows += reserved;
    const std::size_t at = slot->sequence->position();
    const auto checkpoint = slot->checkpoints.upper_bound(at);
    const std::size_t taken = std::min(
        rows, checkpoint != slot->checkpoints.end() ? *checkpoint - at : slot->prompt_left());
    if (taken == 0) continue;
    rows -= taken;
    feeds.push_back({&*slot->sequence, std::span(slot->job.prompt).subspan(at, taken),
                     slot->job.options.on_prompt_logits ? Want::kAllLogits
                     : taken == slot->prompt_left()     ? Want::kLastLogits
                                                        : Want::kNothing});
    moving.push_back(slot);
  }
}

void Scheduler::take_prompt_rows(Slot& slot, const Prediction& prediction) {
  if (slot.job.options.on_prompt_logits) slot.job.options.on_prompt_logits(prediction.logits);
  if (slot.prompt_left() == 0 && !slot.chooser.done()) slot.loop->begin(prediction, slot.chooser);
}

// Reuse only saves time, so a job does not fail for want of it.
void Scheduler::keep_prefix(Slot& slot) {
  const bool extra =
      !slot.sequence->can_always_be_cut() && !slot.checkpoints.contains(slot.sequence->position());
  if (failure_of([&] { cache_.keep(*slot.sequence, extra); })) cache_.clear();
}

void Scheduler::step() {
  retire();
  const Policy& policy = model_.plan().policy;
  const auto decodes = [](const auto& slot) { return slot->prompt_left() == 0; };
  // Drafts share what is left of a decode pass, and every slot may have one.
  const std::size_t decoding = std::ranges::count_if(slots_, decodes);
  const std::size_t most_rows =
      std::max<std::size_t>(2, policy.decode_rows / std::max<std::size_t>(decoding, 1));
  std::vector<Feed> feeds;
  std::vector<Slot*> moving;
  for (const auto& slot : slots_) {
    if (!decodes(slot)) continue;
    attempt(*slot, [&] {
      const DraftLoop::Rows rows = slot->loop->next_rows(slot->chooser, most_rows);
      feeds.push_back({&*slot->sequence, rows.tokens, rows.want, Phase::kGeneration, rows.parents});
      moving.push_back(slot.get());
    });
  }
  const std::size_t decoders = feeds.size();
  add_prompt_feeds(feeds, moving);

  std::vector<Prediction> predictions;
  const std::optional<Refusal> failure =
      failure_of([&] { std::ranges::copy(model_.step(feeds), std::back_inserter(predictions)); });
  // Every prediction is read before anything else runs on the model.
  for (std::size_t i = 0; i < moving.size(); ++i) {
    Slot& slot = *moving[i];
    attempt(slot, [&] {
      if (failure) refuse(failure->reason(), failure->detail(), failure->remedy());
      i < decoders ? slot.loop->accept(predictions[i], slot.chooser)
                   : take_prompt_rows(slot, predictions[i]);
    });
  }
  for (std::size_t i = 0; i < moving.size(); ++i) {
    Slot& slot = *moving[i];
    attempt(slot, [&] {
      if (i < decoders) return slot.loop->commit();
      // With twin weights, a prompt cannot reuse what was generated.
      if (slot.checkpoints.contains(slot.sequence->position()) ||
          (decodes(&slot) && model_.plan().components_differ()))
        keep_prefix(slot);
      if (decodes(&slot) && !slot.chooser.done()) slot.drafter->read(slot.job.prompt);
    });
  }
  retire();
}

void Scheduler::retire() {
  for (auto at = slots_.begin(); at != slots_.end();) {
    if (!(*at)->is_over()) {
      ++at;
      continue;
    }
    const std::unique_ptr<Slot> slot = std::move(*at);
    at = slots_.erase(at);
    if (slot->loop) slot->outcome.drafts = slot->loop->counts();
    slot->job.on_end(slot->outcome);
    if (!slot->outcome.failure && (!model_.plan().components_differ() || slot->prompt_left() != 0))
      keep_prefix(*slot);
  }
}

}  // namespace plangate::serve
