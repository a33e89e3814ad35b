// SPDX-License-Identifier: Apache-2.0
#include "engine/target/fence.h"

#include <sys/mman.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <mutex>
#include <new>
#include <set>

#include "engine/target/guarded.h"

namespace plangate {

// The handler may lock: its signal comes from a kernel's own access, never from under this lock.
struct FenceWatch {
  static FenceWatch& instance() {
    static FenceWatch watch;
    return watch;
  }

  void add(FencedPages* pages) {
    const std::lock_guard lock(mutex);
    watched.insert(pages);
    if (watched.size() > 1) return;
    struct sigaction action {};
    action.sa_sigaction = on_fault;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    sigaction(SIGSEGV, &action, &earlier);
  }

  void remove(FencedPages* pages) {
    const std::lock_guard lock(mutex);
    watched.erase(pages);
    if (watched.empty()) sigaction(SIGSEGV, &earlier, nullptr);
  }

  // Opens the fences, so that the access can go on and its call can return.
  bool note(const std::uint8_t* at) {
    const std::lock_guard lock(mutex);
    for (FencedPages* each : watched) {
      if (at < each->pages_.data() || at >= each->end() + FencedPages::kFenceBytes) continue;
      if (each->touched_ != nullptr) return true;
      each->touched_ = at;
      each->protect(PROT_READ | PROT_WRITE);
      for (std::uint8_t* fence : {each->pages_.data(), each->end()})
        std::memset(fence, kGuardByte, FencedPages::kFenceBytes);
      return true;
    }
    return false;
  }

  static void on_fault(int signal, siginfo_t* info, void* context) {
    FenceWatch& watch = instance();
    if (info->si_code > 0 && watch.note(static_cast<const std::uint8_t*>(info->si_addr))) return;
    if ((watch.earlier.sa_flags & SA_SIGINFO) != 0)
      return watch.earlier.sa_sigaction(signal, info, context);
    sigaction(signal, &watch.earlier, nullptr);
    raise(signal);
  }

  std::mutex mutex;
  std::set<FencedPages*> watched;
  struct sigaction earlier {};
};

FencedPages::FencedPages(std::size_t bytes)
    : pages_(round_up(bytes, kFenceBytes) + 2 * kFenceBytes) {
  protect(PROT_NONE);
  FenceWatch::instance().add(this);
}

FencedPages::~FencedPages() { FenceWatch::instance().remove(this); }

void FencedPages::protect(int protection) const {
  for (std::uint8_t* fence : {pages_.data(), end()}) {
    if (mprotect(fence, kFenceBytes, protection) != 0 && protection == PROT_NONE)
      throw std::bad_alloc();
  }
}

std::optional<FencedPages::Touch> FencedPages::take_touch() {
  if (touched_ == nullptr) return std::nullopt;
  const std::uint8_t* fence = touched_ < begin() ? pages_.data() : end();
  const Touch touch{touched_, std::any_of(fence, fence + kFenceBytes,
                                          [](std::uint8_t byte) { return byte != kGuardByte; })};
  touched_ = nullptr;
  protect(PROT_NONE);
  return touch;
}

}  // namespace plangate
