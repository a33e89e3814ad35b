// SPDX-License-Identifier: Apache-2.0
// The driver on XRT's full-ELF and run-list API, from release 2.19.
#include <xrt/experimental/xrt_elf.h>
#include <xrt/experimental/xrt_ext.h>
#include <xrt/experimental/xrt_kernel.h>
#include <xrt/xrt_bo.h>
#include <xrt/xrt_device.h>
#include <xrt/xrt_hw_context.h>
#include <xrt/xrt_kernel.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "targets/xdna/interface/driver.h"

namespace plangate::xdna {
namespace {

class XrtBuffer final : public Driver::Buffer {
 public:
  XrtBuffer(const xrt::device& device, std::size_t bytes)
      : object_(device, bytes), data_(object_.map<std::uint8_t*>()) {}

  [[nodiscard]] std::uint8_t* data() override { return data_; }
  void to_device(std::size_t bytes) override { object_.sync(XCL_BO_SYNC_BO_TO_DEVICE, bytes, 0); }
  void from_device(std::size_t bytes) override {
    object_.sync(XCL_BO_SYNC_BO_FROM_DEVICE, bytes, 0);
  }

  // As the base class: a run would take the derived one for a scalar.
  [[nodiscard]] xrt::bo& object() { return object_; }

 private:
  xrt::ext::bo object_;
  std::uint8_t* data_;
};

class XrtList final : public Driver::List {
 public:
  explicit XrtList(const xrt::hw_context& context) : list_(context) {}

  // A run joins one list only, so each is made for this one.
  void add(const xrt::kernel& kernel, const Driver::Run& run) {
    xrt::run& own = runs_.emplace_back(kernel);
    int index = 0;
    for (Driver::Buffer* buffer : {run.weights, run.inputs, run.outputs})
      own.set_arg(index++, static_cast<XrtBuffer*>(buffer)->object());
    list_.add(own);
  }

  bool execute(std::chrono::milliseconds patience) override {
    list_.execute();
    // To XRT, 0 means for ever.
    return list_.wait(std::max(patience, std::chrono::milliseconds(1))) ==
           std::cv_status::no_timeout;
  }

 private:
  std::deque<xrt::run> runs_;
  xrt::runlist list_;
};

class XrtDriver final : public Driver {
 public:
  [[nodiscard]] std::unique_ptr<Buffer> buffer(std::size_t bytes) override {
    return std::make_unique<XrtBuffer>(device_, bytes);
  }

  [[nodiscard]] std::unique_ptr<List> list(const std::string& elf,
                                           std::span<const Run> runs) override {
    if (!designs_.contains(elf))
      designs_.emplace(elf, Design{xrt::hw_context(device_, xrt::elf(elf))});
    Design& design = designs_.at(elf);
    auto made = std::make_unique<XrtList>(design.context);
    for (const Run& run : runs)
      made->add(design.kernels.try_emplace(run.kernel, design.context, run.kernel).first->second,
                run);
    return made;
  }

 private:
  // Opening one takes some 80 ms.
  struct Design {
    xrt::hw_context context;
    std::map<std::string, xrt::ext::kernel> kernels;
  };

  xrt::device device_{0};
  std::map<std::string, Design> designs_;
};

}  // namespace
}  // namespace plangate::xdna

extern "C" __attribute__((visibility("default"))) plangate::xdna::Driver* plangate_xdna_driver_1() {
  return new plangate::xdna::XrtDriver();
}
