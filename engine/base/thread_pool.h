// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <memory>

namespace plangate {

// The cores that this process may use: its affinity mask, cut down to its cgroup's CPU quota.
[[nodiscard]] std::size_t usable_cores();

// Runs loops of independent tasks. The caller works too, and waits only for threads that joined
// the loop, so threads that the system has not scheduled cost nothing.
class ThreadPool {
 public:
  static constexpr std::size_t kMaxThreads = 1024;

  explicit ThreadPool(std::size_t threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  [[nodiscard]] std::size_t size() const { return size_; }

  // Calls body(task, thread) once for each task in [0, tasks), with thread < size(). Each thread
  // takes one run of tasks in ascending order, and then helps the others. Allocates nothing.
  // If bodies throw, the lowest task's exception is rethrown. Not reentrant.
  template <class Body>
  void for_each(std::size_t tasks, const Body& body) {
    run(tasks, &body, [](const void* context, std::size_t task, std::size_t thread) {
      (*static_cast<const Body*>(context))(task, thread);
    });
  }

 private:
  using Call = void (*)(const void* context, std::size_t task, std::size_t thread);
  struct Shared;

  void run(std::size_t tasks, const void* context, Call call);

  std::size_t size_;
  std::unique_ptr<Shared> shared_;
};

}  // namespace plangate
