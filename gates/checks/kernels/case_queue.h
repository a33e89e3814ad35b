// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "gates/checks/kernels/families.h"

namespace plangate::gates {

// Makes cases on other threads, ahead of the one that submits them, as far as memory allows.
class CaseQueue {
 public:
  // It is called on several threads at once, each with a pool of its own.
  using Make = std::function<std::vector<Launch>(std::size_t index, ThreadPool& pool)>;

  CaseQueue(std::span<const KernelCase> cases, std::size_t threads, Make make);
  CaseQueue(const CaseQueue&) = delete;
  CaseQueue& operator=(const CaseQueue&) = delete;
  ~CaseQueue();

  // The launches of each case in turn. Throws what making it threw.
  [[nodiscard]] std::vector<Launch> take();

 private:
  [[nodiscard]] bool has_room(double share) const;
  void keep_making();

  std::span<const KernelCase> cases_;
  Make make_;
  std::mutex mutex_;
  std::condition_variable room_;
  std::condition_variable begun_;
  std::deque<std::future<std::vector<Launch>>> ahead_;
  double ahead_products_ = 0;
  std::size_t next_ = 0;
  std::vector<std::jthread> makers_;
};

}  // namespace plangate::gates
