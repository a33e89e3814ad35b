// SPDX-License-Identifier: Apache-2.0
#include "engine/base/process.h"

#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>

#include "engine/base/progress.h"
#include "engine/base/refusal.h"

namespace plangate {

namespace {

// The keeper leads the child's process group. It reads the child's id, and waits for the end of its
// input. It then kills the child's descendants, since some leave the group, as `timeout` does, and
// last the group. PR_SET_PDEATHSIG would not do: it misses the children of scripts, and fires when
// the thread that started the child ends.
constexpr const char* kKeeperScript = R"sh(
trap '' HUP INT TERM
exec 2>&-
end() {
  below=
  # A /proc of another namespace has other ids.
  [ "$own" = $$ ] && for list in /proc/$1/task/*/children; do
    read -r more <"$list"
    below="$below $more" more=
  done
  kill -s KILL -- "$1" "-$1"
  for each in $below; do end "$each"; done
}
read -r child
read -r _
read -r own _ </proc/self/stat
[ "$child" ] && end "$child"
kill -s KILL 0
)sh";

// In process group `group`, or in a new one if that is 0. Gives an error number.
int spawn_on_socket(const std::vector<std::string>& arguments, int group, Descriptor& socket,
                    int& pid) {
  std::array<int, 2> ends{-1, -1};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return errno;
  socket = Descriptor(ends[0]);
  const Descriptor child_end(ends[1]);
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (const std::string& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, child_end.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, child_end.get(), STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  posix_spawnattr_setpgroup(&attributes, group);
  const int error = posix_spawnp(&pid, argv[0], &actions, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  return error;
}

[[noreturn]] void refuse_start(const std::string& program, int error) {
  refuse(error == ENOENT ? Reason::kFileMissing : Reason::kFileUnreadable,
         fmt::format("cannot start {}: {}", program, std::strerror(error)),
         "check that the program is there, and that you may run it");
}

}  // namespace

// The keeper comes first, so the child is never without one.
Process::Process(const std::vector<std::string>& arguments) {
  if (const int error = spawn_on_socket({"/bin/sh", "-c", kKeeperScript}, 0, lifeline_, keeper_))
    refuse_start("/bin/sh", error);
  if (const int error = spawn_on_socket(arguments, keeper_, socket_, pid_)) {
    kill_group();
    refuse_start(arguments[0], error);
  }
  const std::string line = fmt::format("{}\n", pid_);
  send(lifeline_.get(), line.data(), line.size(), MSG_NOSIGNAL);
}

void Process::kill_group() const {
  kill(-keeper_, SIGKILL);
  waitpid(keeper_, nullptr, 0);
}

Process::~Process() { stop(2); }

bool Process::wait_for(short events, double seconds) const {
  pollfd watched{socket_.get(), events, 0};
  int ready = 0;
  do {
    ready = poll(&watched, 1, static_cast<int>(std::min(seconds * 1000, 2e9)));
  } while (ready < 0 && errno == EINTR);
  return ready > 0;
}

std::optional<std::size_t> Process::write_some(Bytes bytes, double seconds) {
  while (true) {
    const ssize_t count =
        send(socket_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    if (count >= 0 || (errno != EAGAIN && errno != EINTR)) return std::max<ssize_t>(count, 0);
    if (!wait_for(POLLOUT, seconds)) return std::nullopt;
  }
}

std::optional<std::size_t> Process::read_some(std::span<std::uint8_t> to, double seconds) {
  if (!wait_for(POLLIN, seconds)) return std::nullopt;
  return std::max<ssize_t>(recv(socket_.get(), to.data(), to.size(), 0), 0);
}

std::string Process::read_to_end(double seconds) {
  std::string output;
  std::array<std::uint8_t, 4096> buffer{};
  while (const std::size_t count = read_some(buffer, seconds).value_or(0))
    output += text_of(Bytes(buffer).first(count));
  return output;
}

std::string Process::stop(double seconds) {
  if (!status_) {
    shutdown(socket_.get(), SHUT_WR);
    // The child is left unreaped until its group is killed, so that its id cannot have been reused.
    siginfo_t ended{};
    for (const Stopwatch clock; waitid(P_PID, pid_, &ended, WEXITED | WNOHANG | WNOWAIT) == 0 &&
                                ended.si_pid == 0 && clock.seconds() < seconds;)
      usleep(300);
    if (ended.si_pid == 0) {
      // The keeper finds all that the child has started, and closes its end when it has done.
      shutdown(lifeline_.get(), SHUT_WR);
      pollfd keeper{lifeline_.get(), POLLIN, 0};
      poll(&keeper, 1, 1000);
    }
    kill(-pid_, SIGKILL);
    kill_group();
    int status = 0;
    waitpid(pid_, &status, 0);
    status_ = status;
  }
  if (WIFSIGNALED(*status_))
    return fmt::format("was ended by signal {} ({})", WTERMSIG(*status_),
                       strsignal(WTERMSIG(*status_)));
  return fmt::format("exited with status {}", WEXITSTATUS(*status_));
}

}  // namespace plangate
