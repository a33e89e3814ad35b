// SPDX-License-Identifier: Apache-2.0
#include "engine/serve/host.h"

#include <algorithm>
#include <utility>

#include "engine/base/progress.h"
#include "engine/draft/drafter.h"
#include "engine/open/drafts.h"

namespace plangate::serve {
namespace {

class OwnSequenceDrafter final : public Drafter {
 public:
  OwnSequenceDrafter(Model& small, std::size_t context, std::size_t vocabulary)
      : sequence_(small, std::min(context, small.plan().model.context)),
        drafter_(model_drafter(sequence_, small.plan(), vocabulary)) {}

  void read(std::span<const Token> prompt) override { drafter_->read(prompt); }
  std::optional<Draft> next(std::span<const Token> sequence, std::size_t depth) override {
    return drafter_->next(sequence, depth);
  }

 private:
  Sequence sequence_;
  std::unique_ptr<Drafter> drafter_;
};

}  // namespace

struct Host::Opened {
  explicit Opened(const Host& host)
      : target(open_target(host.options_, host.services_, host.pack_, host.pool_)),
        model(host.pack_, *target, host.pool_),
        small(host.draft_pack_ ? std::make_unique<Model>(*host.draft_pack_, *target, host.pool_)
                               : nullptr),
        scheduler(model, host.scheduling_, small ? drafter_maker() : DrafterMaker()) {}

  DrafterMaker drafter_maker() {
    return [this](Sequence& sequence) {
      return std::make_unique<OwnSequenceDrafter>(*small, sequence.position() + sequence.room(),
                                                  model.plan().model.vocabulary);
    };
  }

  std::unique_ptr<Target> target;
  Model model;
  std::unique_ptr<Model> small;
  Scheduler scheduler;
};

Host::Host(const ModelOptions& options, const Services& services, const Pack& pack,
           ThreadPool& pool, const Scheduling& scheduling)
    : options_(options), services_(services), pack_(pack), pool_(pool), scheduling_(scheduling) {
  verify_weights(pack, pool);
  if (options.target == "oracle") {
    require_plain_decoding(pack.plan);
    oracle_ = services.oracle(pack, pool);
    return;
  }
  if (options.auto_rows)
    notice("--verify-rows auto is for run and draft; this keeps the plan's fixed rows");
  if (!options.draft_model.empty()) draft_pack_ = open_draft_pack(options, services, pack, pool);
  opened_ = std::make_unique<Opened>(*this);
}

Host::~Host() = default;

std::size_t Host::running() const { return opened_ ? opened_->scheduler.running() : 0; }

std::size_t Host::prefix_bytes() const { return opened_ ? opened_->scheduler.prefix_bytes() : 0; }

// The oracle has one sequence, so its jobs run one after another.
void Host::run_on_oracle() {
  Job job = std::move(waiting_.front());
  waiting_.pop_front();
  job.bind_options();
  Outcome outcome;
  try {
    oracle_->reset();
    generate(*oracle_, job.prompt, job.options);
  } catch (const Refusal& refusal) {
    outcome.failure = refusal;
  }
  job.on_end(outcome);
}

bool Host::reopen() {
  try {
    opened_ = std::make_unique<Opened>(*this);
  } catch (const Refusal& refusal) {
    ++target_failures_;
    for (const Job& job : std::exchange(waiting_, {})) job.on_end({.failure = refusal});
  }
  return opened_ != nullptr;
}

void Host::step() {
  std::erase_if(waiting_, [](const Job& job) {
    const bool left = job.is_cancelled();
    if (left) job.on_end({});
    return left;
  });
  if (!is_busy()) return;
  if (oracle_) return run_on_oracle();
  if (!opened_ && !reopen()) return;
  Scheduler& scheduler = opened_->scheduler;
  for (; !waiting_.empty() && scheduler.has_room() && !scheduler.target_failed();
       waiting_.pop_front())
    scheduler.start(std::move(waiting_.front()));
  scheduler.step();
  if (!scheduler.target_failed() || scheduler.running() != 0) return;
  ++target_failures_;
  opened_.reset();
}

}  // namespace plangate::serve
