// SPDX-License-Identifier: Apache-2.0
#include "targets/xdna/fake_xrt/xrt.h"

#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>
#include <utility>

#include "targets/xdna/model/array.h"

namespace xrt {
namespace {

using plangate::Json;

constexpr int kMostContexts = 16;
int open_contexts = 0;

void require(bool holds, const char* rule) {
  if (!holds) throw std::runtime_error(rule);
}

void log_call(const char* call) {
  if (const auto path = plangate::environment("FAKE_XRT_LOG"))
    std::ofstream(*path, std::ios::app) << call << '\n';
}

}  // namespace

struct Memory {
  std::vector<std::uint8_t> host;
  std::vector<std::uint8_t> device;
};

struct Context {
  explicit Context(Json parsed) : design(std::move(parsed)) { ++open_contexts; }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { --open_contexts; }

  Json design;
};

struct Kernel {
  std::shared_ptr<Context> context;
  plangate::xdna::Shape shape;
  std::string fault;
};

struct Run {
  std::shared_ptr<const Kernel> kernel;
  std::array<std::weak_ptr<Memory>, 3> arguments;
  bool in_a_list = false;
};

device::device(unsigned index) { require(index == 0, "No such device"); }

elf::elf(const std::string& file) : text(plangate::read_file(file)) {
  require(text.starts_with('{'), "is not a valid ELF file");
}

hw_context::hw_context(const device& /*on*/, const elf& design) {
  require(open_contexts < kMostContexts, "no hardware context is free");
  impl = std::make_shared<Context>(Json::parse(design.text, "an ELF file"));
  log_call("context");
}

ext::bo::bo(const device& /*on*/, std::size_t bytes) {
  require(bytes != 0, "a buffer cannot be empty");
  impl = std::make_shared<Memory>(
      Memory{std::vector<std::uint8_t>(bytes, 0x5a), std::vector<std::uint8_t>(bytes, 0x6b)});
  log_call("buffer");
}

std::uint8_t* bo::host() const { return impl->host.data(); }

void bo::sync(xclBOSyncDirection direction, std::size_t size, std::size_t offset) const {
  require(offset + size <= impl->host.size(), "a sync is past the buffer's end");
  const bool out = direction == XCL_BO_SYNC_BO_TO_DEVICE;
  std::copy_n(&(out ? impl->host : impl->device)[offset], size,
              &(out ? impl->device : impl->host)[offset]);
}

ext::kernel::kernel(const hw_context& context, const std::string& name) {
  const plangate::JsonOrigin origin{"an ELF file", plangate::Reason::kFileCorrupt, "mend it"};
  const auto found = plangate::Field(context.impl->design, origin).at("kernels").find(name);
  if (!found) throw std::runtime_error("Unable to find the kernel " + name);
  const plangate::Format format{found->at("kind").choice<plangate::Kind>(),
                                found->at("group").size(),
                                found->at("scale").choice<plangate::ScaleType>()};
  impl = std::make_shared<Kernel>(Kernel{
      context.impl,
      {format, found->at("rows").size(), found->at("inputs").size(), found->at("panels").size()},
      found->string_or("fault", "")});
}

run::run(const kernel& of) : impl(std::make_shared<Run>(Run{of.impl})) {}

void run::set_arg(int index, bo& buffer) const { impl->arguments.at(index) = buffer.impl; }

runlist::~runlist() {
  if (running_) {
    std::fputs("a run list was destroyed while it was executing\n", stderr);
    std::abort();
  }
  for (const auto& each : runs_) each->in_a_list = false;
}

void runlist::add(const run& one) {
  require(!running_, "a run was added to a list that is executing");
  require(one.impl->kernel->context == context_, "a run is of another context than its list");
  require(!std::exchange(one.impl->in_a_list, true), "a run is already in a list");
  runs_.push_back(one.impl);
  log_call("run");
}

void runlist::execute() {
  require(!std::exchange(running_, true), "a list is already executing");
  log_call("execute");
}

// The work is done only here, so outputs that are read too early are wrong.
std::cv_status runlist::wait(const std::chrono::milliseconds& timeout) {
  static const plangate::xdna::Device device("");
  plangate::ThreadPool pool(1);
  for (std::size_t i = 0; running_ && i < runs_.size(); ++i) {
    const Kernel& kernel = *runs_[i]->kernel;
    if (kernel.fault == "hang") {
      require(timeout.count() != 0, "this wait would never end");
      return std::cv_status::timeout;
    }
    require(kernel.fault != "lost", "the wait failed, and the device is still running");
    const auto memory = [&](std::size_t index) { return runs_[i]->arguments.at(index).lock(); };
    if (kernel.fault == "error" || !memory(0) || !memory(1) || !memory(2) ||
        memory(0)->device.size() < kernel.shape.layout().bytes() ||
        memory(1)->device.size() < kernel.shape.input_bytes() ||
        memory(2)->device.size() < kernel.shape.output_bytes()) {
      running_ = false;
      throw command_error("runlist failed execution (ERT_CMD_STATE_ERROR)");
    }
    plangate::xdna::execute({kernel.shape, device}, memory(0)->device, memory(1)->device,
                            memory(2)->device, pool);
  }
  running_ = false;
  return std::cv_status::no_timeout;
}

}  // namespace xrt
