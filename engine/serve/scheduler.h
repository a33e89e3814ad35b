// SPDX-License-Identifier: Apache-2.0
// Continuous batching. It has no clock, thread or socket, so the `batch` gate drives it directly.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "engine/runtime/model.h"
#include "engine/serve/job.h"
#include "engine/serve/prefix_cache.h"

namespace plangate::serve {

// Gives a sequence's drafter.
using DrafterMaker = std::function<std::unique_ptr<Drafter>(Sequence&)>;

struct Scheduling {
  std::size_t slots = 8;
  // Rows of prompts in a pass that others decode in. Fewer keep their streams smoother.
  std::size_t prompt_rows = 32;
  std::size_t prefix_bytes = std::size_t{2048} << 20;
};

class Scheduler {
 public:
  // The model must outlive it. Without `make_drafter`, it drafts as the plan says.
  Scheduler(Model& model, const Scheduling& settings, DrafterMaker make_drafter = {});
  ~Scheduler();

  [[nodiscard]] bool has_room() const { return slots_.size() < settings_.slots; }
  // Requires room. A job that cannot start ends at once.
  void start(Job job);
  // Ends the jobs that are cancelled, and moves the others on by one step of the model.
  void step();

  [[nodiscard]] std::size_t running() const { return slots_.size(); }
  [[nodiscard]] std::size_t prefix_bytes() const { return cache_.bytes(); }
  // Whether the target has ever failed. Only the jobs that it was working for fail with it.
  [[nodiscard]] bool target_failed() const { return target_failed_; }

 private:
  struct Slot;

  void open(Slot& slot);
  template <class Work>
  void attempt(Slot& slot, const Work& work);
  void add_prompt_feeds(std::vector<Feed>& feeds, std::vector<Slot*>& moving);
  void take_prompt_rows(Slot& slot, const Prediction& prediction);
  void keep_prefix(Slot& slot);
  void retire();

  Model& model_;
  Scheduling settings_;
  DrafterMaker make_drafter_;
  PrefixCache cache_;
  std::vector<std::unique_ptr<Slot>> slots_;  // Oldest first.
  bool target_failed_ = false;
};

}  // namespace plangate::serve
