// SPDX-License-Identifier: Apache-2.0
#include "engine/target/lease.h"

#include <fcntl.h>
#include <fmt/chrono.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <ctime>
#include <thread>
#include <utility>

#include "engine/base/output.h"
#include "engine/base/progress.h"

namespace plangate {
namespace {

constexpr std::size_t kMostHolderBytes = 300;

struct Ticket {
  std::size_t number;
  std::string holder;
};

void check_name(const std::string& device) {
  const auto plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-' || c == '_'; };
  if (device.empty() || device.size() > 100 || !std::ranges::all_of(device, plain))
    refuse(Reason::kUsage, fmt::format("a lease cannot be named \"{}\"", device),
           "use letters, digits, - and _");
}

// Tickets are made and read under this lock, so nobody sees one before its owner has locked it.
Descriptor lock_folder(const Path& folder) {
  if (mkdir(folder.c_str(), 0700) == 0) chmod(folder.c_str(), 01777);
  Descriptor lock(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (lock.get() < 0 || flock(lock.get(), LOCK_EX) != 0) refuse_write(folder, std::strerror(errno));
  return lock;
}

// Those of living processes, in order. `next` is past every number, dead ones included.
std::vector<Ticket> live_tickets(const Path& folder, const std::string& device, std::size_t& next) {
  std::vector<Ticket> tickets;
  for (const Path& path : list_folder(folder)) {
    if (path.stem() != device || !path.has_extension()) continue;
    const std::size_t number = std::strtoul(path.extension().c_str() + 1, nullptr, 10);
    next = std::max(next, number + 1);
    const Descriptor file(::open(path.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
    if (file.get() < 0 || flock(file.get(), LOCK_SH | LOCK_NB) == 0) {
      unlink(path.c_str());
      continue;
    }
    std::string holder(kMostHolderBytes, '\0');
    holder.resize(std::max<ssize_t>(::read(file.get(), holder.data(), holder.size()), 0));
    std::ranges::replace_if(
        holder, [](unsigned char c) { return c < ' ' || c == 127; }, ' ');
    tickets.push_back({number, holder});
  }
  std::sort(tickets.begin(), tickets.end(),
            [](const Ticket& a, const Ticket& b) { return a.number < b.number; });
  return tickets;
}

std::string this_process() {
  const passwd* user = getpwuid(getuid());
  std::string command = read_file("/proc/self/cmdline");
  std::replace(command.begin(), command.end(), '\0', ' ');
  return fmt::format("process {} of {}, since {:%F %T} UTC: {}", getpid(),
                     user != nullptr ? user->pw_name : std::to_string(getuid()),
                     fmt::gmtime(std::time(nullptr)), command.substr(0, command.size() - 1));
}

}  // namespace

Lease::Lease(const Path& folder, const std::string& device, double timeout_seconds) {
  check_name(device);
  std::size_t own = 0;
  {
    const Descriptor guard = lock_folder(folder);
    live_tickets(folder, device, own);
    ticket_ = folder / fmt::format("{}.{}", device, own);
    lock_ = Descriptor(::open(ticket_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
    const std::string holder = this_process();
    if (lock_.get() < 0 || fchmod(lock_.get(), 0644) != 0 || flock(lock_.get(), LOCK_EX) != 0 ||
        ::write(lock_.get(), holder.data(), holder.size()) < 0)
      refuse_write(ticket_, std::strerror(errno));
  }
  const Stopwatch clock;
  for (std::string announced;; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    std::size_t unused = 0;
    const Descriptor guard = lock_folder(folder);
    std::vector<Ticket> ahead = live_tickets(folder, device, unused);
    std::erase_if(ahead, [&](const Ticket& ticket) { return ticket.number >= own; });
    if (ahead.empty()) return;
    const std::string state = fmt::format("{} is held by {}; {} more ahead in the queue", device,
                                          ahead.front().holder, ahead.size() - 1);
    if (clock.seconds() >= timeout_seconds)
      refuse(Reason::kDeviceBusy, state, "try again later, or wait longer with --lease-timeout");
    if (std::exchange(announced, state) != state) notice("waiting: " + state);
  }
}

Lease::~Lease() { unlink(ticket_.c_str()); }

Path lease_folder() { return environment("PLANGATE_LEASE_DIR").value_or("/tmp/plangate-leases"); }

std::vector<std::string> lease_queue(const Path& folder, const std::string& device) {
  check_name(device);
  const Descriptor guard = lock_folder(folder);
  std::size_t unused = 0;
  return collect(live_tickets(folder, device, unused), &Ticket::holder);
}

}  // namespace plangate
