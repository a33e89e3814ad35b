// SPDX-License-Identifier: Apache-2.0
#include "gates/checks/kernels/case_queue.h"

#include <algorithm>
#include <utility>

namespace plangate::gates {
namespace {

constexpr double kMostCasesAhead = 256;
// A case's products stand in for its memory, up to a point: the largest use the pack's own weights.
constexpr double kMostProductsAhead = 1.2e9;
constexpr double kMostProductsCounted = kMostProductsAhead / 4;

double weight_of(const KernelCase& each) { return std::min(each.products, kMostProductsCounted); }

}  // namespace

CaseQueue::CaseQueue(std::span<const KernelCase> cases, std::size_t threads, Make make)
    : cases_(cases), make_(std::move(make)) {
  for (std::size_t i = 0; i < threads; ++i) makers_.emplace_back([this] { keep_making(); });
}

CaseQueue::~CaseQueue() {
  const std::scoped_lock lock(mutex_);
  next_ = cases_.size();
  room_.notify_all();
}

bool CaseQueue::has_room(double share) const {
  return static_cast<double>(ahead_.size()) < share * kMostCasesAhead &&
         ahead_products_ < share * kMostProductsAhead;
}

void CaseQueue::keep_making() {
  ThreadPool alone(1);
  while (true) {
    std::unique_lock lock(mutex_);
    room_.wait(lock, [&] { return next_ == cases_.size() || has_room(1); });
    if (next_ == cases_.size()) return;
    std::packaged_task task([&, index = next_] { return make_(index, alone); });
    ahead_.push_back(task.get_future());
    ahead_products_ += weight_of(cases_[next_++]);
    lock.unlock();
    begun_.notify_one();
    task();
  }
}

std::vector<Launch> CaseQueue::take() {
  std::unique_lock lock(mutex_);
  begun_.wait(lock, [&] { return !ahead_.empty(); });
  ahead_products_ -= weight_of(cases_[next_ - ahead_.size()]);
  std::future<std::vector<Launch>> first = std::move(ahead_.front());
  ahead_.pop_front();
  // Waking the makers for every case would cost more than a small case does.
  if (has_room(0.75)) room_.notify_all();
  lock.unlock();
  return first.get();
}

}  // namespace plangate::gates
