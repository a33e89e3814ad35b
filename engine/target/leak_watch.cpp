// SPDX-License-Identifier: Apache-2.0
#include "engine/target/leak_watch.h"

#include <fmt/core.h>
#include <malloc.h>

#include <utility>

#include "engine/target/forwarding.h"

namespace plangate {
namespace {

constexpr std::size_t kGrowingWindows = 16;

class LeakWatch final : public ForwardingTarget {
 public:
  LeakWatch(std::unique_ptr<Target> target, std::size_t window, std::function<std::size_t()> heap)
      : ForwardingTarget(std::move(target)), window_(window), heap_(std::move(heap)) {}

  void load_block(const pg_block& block, std::span<pg_handle> handles) override {
    inner().load_block(block, handles);
    handles_ += handles.size();
  }
  pg_handle alloc(std::size_t bytes) override {
    const pg_handle buffer = inner().alloc(bytes);
    ++handles_;
    return buffer;
  }
  void release(pg_handle handle) noexcept override {
    inner().release(handle);
    --handles_;
  }
  void execute(pg_handle prepared, const pg_arguments& arguments,
               std::span<pg_receipt> receipts) override {
    inner().execute(prepared, arguments, receipts);
    count_submission();
  }

 private:
  struct Sample {
    std::size_t heap = 0;
    std::size_t handles = 0;
  };

  void run(std::span<const pg_op> ops, std::span<pg_receipt> receipts) override {
    inner().submit(ops, receipts);
    count_submission();
  }

  void count_submission() {
    if (++submissions_ % window_ != 0) return;
    const Sample now{heap_(), handles_};
    const Sample last = std::exchange(last_, now);
    if (now.heap <= last.heap || now.handles != last.handles) {
      growing_ = 0;
      heap_before_ = now.heap;
    } else if (++growing_ == kGrowingWindows) {
      refuse(Reason::kTargetLeak,
             fmt::format("target {} leaks: its heap grew steadily, by {} bytes in {} submissions",
                         name(), now.heap - heap_before_, kGrowingWindows * window_),
             "free what each call allocates; valgrind with `replay --in-process` shows where");
    }
  }

  std::size_t window_;
  std::function<std::size_t()> heap_;
  std::size_t submissions_ = 0;
  std::size_t handles_ = 0;
  std::size_t growing_ = 0;
  std::size_t heap_before_ = 0;
  Sample last_;
};

}  // namespace

std::size_t heap_in_use() {
#if defined(__GLIBC__) && __GLIBC_MINOR__ >= 33
  const struct mallinfo2 info = mallinfo2();
  return info.uordblks + info.hblkhd;
#else
  return 0;
#endif
}

std::unique_ptr<Target> with_leak_watch(std::unique_ptr<Target> target, std::size_t window,
                                        std::function<std::size_t()> heap) {
  return std::make_unique<LeakWatch>(std::move(target), window, std::move(heap));
}

}  // namespace plangate
