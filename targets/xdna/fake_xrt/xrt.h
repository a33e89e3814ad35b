// SPDX-License-Identifier: Apache-2.0
// A stand-in for the parts of XRT that xrt_driver.cpp uses, backed by the array model. It throws
// where XRT's documented rules are broken, and keeps host and device memory apart, so a missing
// sync shows.
//
// Its "ELF" is JSON: {"kernels": {NAME: {kind, group, scale, rows, inputs, panels, fault}}}, where
// a fault is "hang", "error" or "lost" (an error while the list goes on running). With FAKE_XRT_LOG
// set, it appends a line there for each costly call.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

enum xclBOSyncDirection { XCL_BO_SYNC_BO_TO_DEVICE, XCL_BO_SYNC_BO_FROM_DEVICE };

namespace xrt {

struct Memory;
struct Context;
struct Kernel;
struct Run;

class device {
 public:
  explicit device(unsigned index);
};

class elf {
 public:
  explicit elf(const std::string& file);
  std::string text;
};

class hw_context {
 public:
  hw_context(const device& on, const elf& design);
  std::shared_ptr<Context> impl;
};

class bo {
 public:
  template <class Pointer>
  Pointer map() {
    return reinterpret_cast<Pointer>(host());
  }
  void sync(xclBOSyncDirection direction, std::size_t size, std::size_t offset) const;
  std::shared_ptr<Memory> impl;

 private:
  [[nodiscard]] std::uint8_t* host() const;
};

class kernel {
 public:
  std::shared_ptr<const Kernel> impl;
};

class run {
 public:
  explicit run(const kernel& of);
  void set_arg(int index, bo& buffer) const;
  std::shared_ptr<Run> impl;
};

class runlist {
 public:
  class command_error : public std::runtime_error {
   public:
    using std::runtime_error::runtime_error;
  };

  explicit runlist(const hw_context& context) : context_(context.impl) {}
  runlist(const runlist&) = delete;
  runlist& operator=(const runlist&) = delete;
  ~runlist();

  void add(const run& one);
  void execute();
  std::cv_status wait(const std::chrono::milliseconds& timeout);

 private:
  std::shared_ptr<Context> context_;
  std::vector<std::shared_ptr<Run>> runs_;
  bool running_ = false;
};

namespace ext {

class bo : public xrt::bo {
 public:
  bo(const device& on, std::size_t bytes);
};

class kernel : public xrt::kernel {
 public:
  kernel(const hw_context& context, const std::string& name);
};

}  // namespace ext
}  // namespace xrt
