// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "engine/open/model_options.h"
#include "engine/serve/scheduler.h"

namespace plangate::serve {

// A model on its --target, with the jobs that wait for a slot. A target that has failed is opened
// again once its jobs have ended. It is for one thread, and all that it is given must outlive it.
class Host {
 public:
  Host(const ModelOptions& options, const Services& services, const Pack& pack, ThreadPool& pool,
       const Scheduling& scheduling);
  ~Host();

  void add(Job job) { waiting_.push_back(std::move(job)); }
  void step();

  [[nodiscard]] std::size_t waiting() const { return waiting_.size(); }
  [[nodiscard]] std::size_t running() const;
  [[nodiscard]] bool is_busy() const { return waiting() + running() != 0; }
  [[nodiscard]] std::size_t prefix_bytes() const;
  [[nodiscard]] std::size_t target_failures() const { return target_failures_; }

 private:
  struct Opened;

  void run_on_oracle();
  bool reopen();

  const ModelOptions& options_;
  const Services& services_;
  const Pack& pack_;
  ThreadPool& pool_;
  Scheduling scheduling_;
  std::optional<Pack> draft_pack_;
  std::unique_ptr<Forward> oracle_;
  std::unique_ptr<Opened> opened_;
  std::deque<Job> waiting_;
  std::size_t target_failures_ = 0;
};

}  // namespace plangate::serve
