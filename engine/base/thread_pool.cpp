// SPDX-License-Identifier: Apache-2.0
#include "engine/base/thread_pool.h"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <fstream>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "engine/base/numbers.h"
#include "engine/base/refusal.h"

namespace plangate {
namespace {

// The state word: a loop's serial number, whether it may be joined, and how many have joined.
constexpr std::uint32_t kJoinedMask = 0x7ff;
constexpr std::uint32_t kOpen = 0x800;
constexpr std::uint32_t kSerialStep = 0x1000;
static_assert(ThreadPool::kMaxThreads <= kJoinedMask);

// Longer than the host's work between two launches, and far shorter than a time slice.
constexpr auto kSpinTime = std::chrono::microseconds(500);

// Spins until `ready` or for kSpinTime, offering the core to others as it goes.
template <class Ready>
bool spin_until(const Ready& ready) {
  std::optional<std::chrono::steady_clock::time_point> deadline;
  while (true) {
    for (int i = 0; i < 256; ++i) {
      if (ready()) return true;
#if defined(__x86_64__)
      __builtin_ia32_pause();
#elif defined(__aarch64__)
      asm volatile("isb");
#endif
    }
    const auto now = std::chrono::steady_clock::now();
    if (!deadline) deadline = now + kSpinTime;
    if (now > *deadline) return false;
    sched_yield();
  }
}

}  // namespace

struct ThreadPool::Shared {
  struct alignas(128) Run {
    std::atomic<std::size_t> next{0};
    std::size_t end = 0;
  };

  explicit Shared(std::size_t threads) : runs(threads) {}

  void work(std::size_t thread) {
    for (std::size_t step = 0; step < runs.size(); ++step) {
      Run& run = runs[(thread + step) % runs.size()];
      while (run.next.load(std::memory_order_relaxed) < run.end) {
        const std::size_t task = run.next.fetch_add(1, std::memory_order_relaxed);
        if (task >= run.end) break;
        try {
          call(context, task, thread);
        } catch (...) {
          const std::scoped_lock lock(error_mutex);
          if (!error || task < error_task) {
            error = std::current_exception();
            error_task = task;
          }
        }
      }
    }
  }

  void serve(std::size_t thread) {
    std::uint32_t served = 0;
    while (true) {
      const std::uint32_t alarm = wakeups.load();
      const auto has_news = [&] { return state.load() / kSerialStep != served || stopping.load(); };
      if (!spin_until(has_news)) {
        ++sleepers;
        if (!has_news()) wakeups.wait(alarm);
        --sleepers;
        continue;
      }
      if (stopping.load()) return;
      const std::uint32_t seen = state.fetch_add(1);
      served = seen / kSerialStep;
      if ((seen & kOpen) != 0) work(thread);
      state.fetch_sub(1);
    }
  }

  void wake() {
    ++wakeups;
    wakeups.notify_all();
  }

  void stop() {
    stopping = true;
    wake();
    for (std::thread& worker : workers) worker.join();
  }

  alignas(128) std::atomic<std::uint32_t> state{0};
  const void* context = nullptr;
  Call call = nullptr;
  alignas(128) std::atomic<std::uint32_t> wakeups{0};
  std::atomic<std::uint32_t> sleepers{0};
  std::atomic<bool> stopping{false};
  std::vector<Run> runs;
  std::vector<std::thread> workers;
  std::mutex error_mutex;
  std::exception_ptr error;
  std::size_t error_task = 0;
};

std::size_t usable_cores() {
  cpu_set_t mask;
  std::size_t cores = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : 1;
  std::size_t quota = 0;
  std::size_t period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0) {
    cores = std::min(cores, ceil_div(quota, period));
  }
  return std::max<std::size_t>(cores, 1);
}

ThreadPool::ThreadPool(std::size_t threads) : size_(threads) {
  if (threads == 0 || threads > kMaxThreads) {
    refuse(Reason::kUsage, fmt::format("{} threads were asked for", threads),
           fmt::format("give --threads from 1 to {}", kMaxThreads));
  }
  shared_ = std::make_unique<Shared>(threads);
  try {
    for (std::size_t thread = 1; thread < threads; ++thread) {
      shared_->workers.emplace_back([shared = shared_.get(), thread] { shared->serve(thread); });
    }
  } catch (const std::exception& error) {
    shared_->stop();
    refuse(Reason::kOutOfMemory, fmt::format("cannot start {} threads: {}", threads, error.what()),
           "give fewer --threads");
  }
}

ThreadPool::~ThreadPool() { shared_->stop(); }

void ThreadPool::run(std::size_t tasks, const void* context, Call call) {
  if (tasks <= 1 || size_ == 1) {
    for (std::size_t task = 0; task < tasks; ++task) call(context, task, 0);
    return;
  }
  Shared& shared = *shared_;
  for (std::size_t thread = 0; thread < size_; ++thread) {
    shared.runs[thread].next.store(tasks * thread / size_, std::memory_order_relaxed);
    shared.runs[thread].end = tasks * (thread + 1) / size_;
  }
  shared.context = context;
  shared.call = call;
  shared.state.fetch_add(kSerialStep + kOpen);
  if (shared.sleepers.load() != 0) shared.wake();

  shared.work(0);
  shared.state.fetch_sub(kOpen);
  while (!spin_until([&] { return (shared.state.load() & kJoinedMask) == 0; })) {
    std::this_thread::sleep_for(std::chrono::microseconds(50));
  }
  if (shared.error) std::rethrow_exception(std::exchange(shared.error, nullptr));
}

}  // namespace plangate
