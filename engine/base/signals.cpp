// SPDX-License-Identifier: Apache-2.0
// A handler may do next to nothing, so it passes the signal through a pipe to a thread that can.
#include "engine/base/signals.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <sstream>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "engine/base/staging.h"

namespace plangate {
namespace {

struct CaughtSignal {
  int number;
  std::uintptr_t address;
};

std::array<int, 2> signal_pipe{-1, -1};
pid_t signal_owner = 0;

void end_by_signal(int number) {
  std::signal(number, SIG_DFL);
  std::raise(number);
}

void pass_on_signal(int number, siginfo_t* info, void* /*context*/) {
  const int saved = errno;
  const CaughtSignal caught{number, reinterpret_cast<std::uintptr_t>(info->si_addr)};
  // A forked child has the pipe, but not the thread.
  if (getpid() != signal_owner || (number == SIGBUS && info->si_code != BUS_ADRERR) ||
      write(signal_pipe[1], &caught, sizeof(caught)) < 0) {
    end_by_signal(number);
  } else if (number == SIGBUS) {
    while (true) pause();  // Returning would repeat the access.
  }
  errno = saved;
}

// Empty if the address is not in a file on disk.
std::string file_mapped_at(std::uintptr_t address) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    std::uintptr_t begin = 0;
    std::uintptr_t end = 0;
    char dash = 0;
    std::istringstream(line) >> std::hex >> begin >> dash >> end;
    if (address < begin || address >= end || line.find('/') == std::string::npos) continue;
    const std::string file = line.substr(line.find('/'));
    std::error_code ignored;
    return file.starts_with("/memfd:") || std::filesystem::is_other(file, ignored) ? "" : file;
  }
  return "";
}

void serve_signals(const std::function<int(const Refusal&)>& report) {
  CaughtSignal caught{};
  while (read(signal_pipe[0], &caught, sizeof(caught)) < 0) {
    if (errno != EINTR) return;
  }
  const std::string file = caught.number == SIGBUS ? file_mapped_at(caught.address) : "";
  abandon_staged();
  if (file.empty()) return end_by_signal(caught.number);
  const int status = report(
      {Reason::kFileTruncated,
       fmt::format("{} was cut short, or could no longer be read, while it was in use", file),
       "restore the file and run again; replace a file in use with mv, not by writing to it"});
  std::fflush(stdout);
  _exit(status);
}

}  // namespace

void handle_signals(std::function<int(const Refusal&)> report) {
  std::signal(SIGXFSZ, SIG_IGN);
  if (pipe2(signal_pipe.data(), O_CLOEXEC) != 0) return;
  signal_owner = getpid();
  try {
    std::thread(serve_signals, std::move(report)).detach();
  } catch (const std::system_error&) {
    return;  // The signals then end the process, and the next writer removes what it leaves.
  }
  for (const int number : {SIGBUS, SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    // What nohup or a shell has ignored stays so.
    if (sigaction(number, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) continue;
    action.sa_sigaction = pass_on_signal;
    // A second Ctrl-C does not wait.
    action.sa_flags =
        static_cast<int>(SA_SIGINFO | SA_RESTART | (number == SIGBUS ? 0 : SA_RESETHAND));
    sigaction(number, &action, nullptr);
  }
}

}  // namespace plangate
