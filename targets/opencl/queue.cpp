// SPDX-License-Identifier: Apache-2.0
#include "targets/opencl/queue.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <utility>

namespace plangate::opencl {
namespace {

constexpr double kSlowestProductsPerSecond = 2e7;

// Nothing if it has not ended in time.
std::optional<cl_int> status_within(cl_event event, double seconds) {
  auto promise = std::make_unique<std::promise<cl_int>>();
  std::future<cl_int> ended = promise->get_future();
  check(api().clSetEventCallback(
            event, CL_COMPLETE,
            [](cl_event /*event*/, cl_int status, void* own) {
              std::unique_ptr<std::promise<cl_int>>(static_cast<std::promise<cl_int>*>(own))
                  ->set_value(status);
            },
            promise.release()),
        "waiting for the device");
  if (ended.wait_for(std::chrono::duration<double>(seconds)) != std::future_status::ready)
    return std::nullopt;
  return ended.get();
}

}  // namespace

Queue::Queue(const Device& device, const Shape& of_kernels, double timeout_seconds)
    : shape(of_kernels),
      built_(kernels_for(device, shape)),
      timeout_seconds_(timeout_seconds),
      staged_(std::make_unique<std::deque<std::vector<std::uint8_t>>>()) {
  cl_int status = CL_SUCCESS;
  queue_ = api().clCreateCommandQueue(built_.context, device.id, 0, &status);
  check(status, "making a queue");
}

// What a device may still be using is never freed.
Queue::~Queue() {
  if (lost_ || !staged_->empty()) {
    // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): with no memory either, ending is right.
    static auto& abandoned = *new std::vector<decltype(staged_)>();
    abandoned.push_back(std::move(staged_));
    return;
  }
  for (const auto& [name, kernel] : kernels_) api().clReleaseKernel(kernel);
  api().clReleaseCommandQueue(queue_);
}

cl_command_queue Queue::queue() const {
  if (lost_) throw Refusal(*lost_);
  return queue_;
}

Memory Queue::allocate(std::size_t bytes, const void* contents) const {
  if (lost_) throw Refusal(*lost_);
  cl_int status = CL_SUCCESS;
  Memory memory(api().clCreateBuffer(
      built_.context,
      contents != nullptr ? CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR : CL_MEM_READ_WRITE,
      std::max<std::size_t>(bytes, 1), const_cast<void*>(contents), &status));
  if (status != CL_SUCCESS) check(status, fmt::format("a buffer of {} bytes", bytes));
  return memory;
}

void Queue::write(Array to, Bytes from) {
  if (from.empty()) return;
  const std::vector<std::uint8_t>& staged = staged_->emplace_back(from.begin(), from.end());
  check(api().clEnqueueWriteBuffer(queue(), to.memory, CL_FALSE, to.offset, staged.size(),
                                   staged.data(), 0, nullptr, nullptr),
        "a write");
}

void Queue::read(Array from, std::span<std::uint8_t> to) {
  if (to.empty()) return;
  std::vector<std::uint8_t>& staged = staged_->emplace_back(to.size());
  check(api().clEnqueueReadBuffer(queue(), from.memory, CL_FALSE, from.offset, staged.size(),
                                  staged.data(), 0, nullptr, nullptr),
        "a read");
  reads_.push_back({&staged, to});
}

void Queue::copy(Array to, Array from, std::size_t bytes) {
  if (bytes != 0)
    check(api().clEnqueueCopyBuffer(queue(), from.memory, to.memory, from.offset, to.offset, bytes,
                                    0, nullptr, nullptr),
          "a copy");
}

cl_kernel Queue::find(const char* name) {
  if (const auto found = kernels_.find(name); found != kernels_.end()) return found->second;
  cl_int status = CL_SUCCESS;
  cl_kernel kernel = api().clCreateKernel(built_.program, name, &status);
  check(status, name);
  ++first_launches_;
  return kernels_[name] = kernel;
}

void Queue::set(cl_kernel kernel, cl_uint& next, const Array& array) {
  check(
      api().clSetKernelArg(kernel, next++, sizeof(cl_mem), static_cast<const void*>(&array.memory)),
      "setting an argument");
  set(kernel, next, array.offset);
}

void Queue::enqueue(cl_kernel kernel, const Grid& grid, const char* name) {
  std::array<std::size_t, 3> all{};
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = grid.groups[i] * grid.items[i];
  check(api().clEnqueueNDRangeKernel(queue(), kernel, all.size(), nullptr, all.data(),
                                     grid.items.data(), 0, nullptr, nullptr),
        name);
}

void Queue::wait(double products) {
  const std::vector<Read> reads = std::exchange(reads_, {});
  const double patience =
      timeout_seconds_ * static_cast<double>(1 + std::exchange(first_launches_, 0)) +
      products / kSlowestProductsPerSecond;
  try {
    cl_event end = nullptr;
    check(api().clEnqueueMarkerWithWaitList(queue(), 0, nullptr, &end), "a submission");
    check(api().clFlush(queue_), "a submission");
    const std::optional<cl_int> status = status_within(end, patience);
    if (!status)
      refuse(Reason::kDeviceTimeout,
             fmt::format("the device of target opencl did not finish a submission in {:.3g} s",
                         patience),
             "look for a device that has hung, or raise --timeout");
    api().clReleaseEvent(end);
    check(*status, "a submission");
  } catch (const Refusal& refusal) {
    lost_ = refusal;
    throw;
  }
  for (const Read& each : reads) std::ranges::copy(*each.staged, each.to.begin());
  staged_->clear();
}

}  // namespace plangate::opencl
