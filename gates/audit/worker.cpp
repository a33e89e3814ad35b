// SPDX-License-Identifier: Apache-2.0
#include <fmt/core.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <string>
#include <utility>

#include "engine/base/process.h"
#include "gates/audit/kernels.h"

namespace plangate::gates::audit {
namespace {

constexpr std::string_view kGreeting = "plangate-audit 1";
constexpr std::size_t kLongestLine = 1 << 16;
constexpr std::size_t kMostAnswerBytes = std::size_t{1} << 31;

std::string request_head(const Spec& spec, const Question& question) {
  return fmt::format("case {} {} {} {} {} {} {}\n", name_of(spec.op), name_of(spec.output),
                     name_of(spec.sums), question.scalar, spec.pairs ? 1 : 0, question.threads,
                     question.inputs.size());
}

class Worker final : public Kernels {
 public:
  // With no command, the worker is at the other end of standard input.
  Worker(std::vector<std::string> command, double timeout, std::shared_ptr<const void> files)
      : command_(std::move(command)), timeout_(timeout), files_(std::move(files)) {}

  const Identity& open() override {
    if (identity_) return *identity_;
    if (!command_.empty()) process_.emplace(command_);
    pending_.clear();
    if (const std::string greeting = line(); greeting != kGreeting)
      refuse(Reason::kWorkerProtocol,
             fmt::format("the worker began with \"{}\", not \"{}\"", greeting.substr(0, 80),
                         kGreeting),
             "let it write nothing else to its standard output");
    Identity identity{line(), line(), line() == "threads"};
    return identity_.emplace(std::move(identity));
  }

  Answer ask(const Spec& spec, const Question& question) override {
    try {
      open();
      send(bytes_of(request_head(spec, question)));
      for (const Array& array : question.inputs) {
        const Buffer bytes = array.bytes();
        send(bytes_of(fmt::format("{} {} {}\n", array.type, bytes.size(), join(array.shape, " "))));
        send(bytes);
      }
      return receive(spec, question);
    } catch (const Refusal& refusal) {
      if (command_.empty()) throw;
      process_->stop(0);
      identity_.reset();
      return {.failure = refusal};
    }
  }

 private:
  Answer receive(const Spec& spec, const Question& question) {
    const std::string head = line();
    std::istringstream words(head);
    std::string outcome;
    std::string word;
    words >> outcome;
    const auto rest = [&] {
      std::getline(words >> std::ws, word);
      return word;
    };
    if (outcome == "unsupported") return {.unsupported = rest()};
    if (outcome == "raised")
      return Answer::failed(Reason::kTargetFailed, "the kernel raised " + rest(),
                            "mend it, or say that the case is unsupported");
    if (outcome == "changed")
      return Answer::failed(Reason::kTargetOverrun, "the kernel changed " + rest(),
                            "write only to the output");
    if (outcome == "crashed") return {.failure = crashed(rest())};
    if (outcome == "hung") return {.failure = hung(rest())};
    std::size_t bytes = 0;
    if (outcome != "done" || !(words >> word >> bytes) || bytes > kMostAnswerBytes)
      refuse(Reason::kWorkerProtocol, fmt::format("the worker answered \"{}\"", head.substr(0, 80)),
             "let it write nothing else to its standard output");
    Shape shape;
    for (std::size_t size = 0; words >> size;) shape.push_back(size);
    while (pending_.size() < bytes) read_more();
    Answer answer = Answer::from(spec, question, word, shape, bytes_of(pending_).first(bytes));
    pending_.erase(0, bytes);
    return answer;
  }

  static Refusal crashed(std::string_view how) {
    return {Reason::kWorkerCrashed, fmt::format("the kernel crashed: its process {}", how),
            "replay the case under a debugger"};
  }
  static Refusal hung(std::string_view seconds) {
    return {Reason::kWorkerTimeout,
            fmt::format("the kernel hung: it gave no answer in {} seconds", seconds),
            "mend it, or allow more time if it is only slow"};
  }

  // Gives the bytes that were moved, or throws why none were.
  std::size_t checked(std::optional<std::size_t> moved) {
    if (!moved) throw hung(fmt::format("{}", timeout_));
    if (*moved == 0)
      throw crashed(process_ ? process_->stop(2) : "closed the socket on standard input");
    return *moved;
  }

  void send(Bytes bytes) {
    while (!bytes.empty()) {
      bytes = bytes.subspan(checked(
          process_ ? process_->write_some(bytes, timeout_)
                   : std::max<ssize_t>(
                         ::send(STDIN_FILENO, bytes.data(), bytes.size(), MSG_NOSIGNAL), 0)));
    }
  }

  void read_more() {
    const std::size_t count = checked(
        process_ ? process_->read_some(inbox_, timeout_)
                 : std::max<ssize_t>(recv(STDIN_FILENO, inbox_.data(), inbox_.size(), 0), 0));
    pending_ += text_of(Bytes(inbox_).first(count));
  }

  std::string line() {
    while (pending_.find('\n') == std::string::npos && pending_.size() < kLongestLine) read_more();
    std::string text = pending_.substr(0, pending_.find('\n'));
    pending_.erase(0, text.size() + 1);
    return text;
  }

  std::vector<std::string> command_;
  double timeout_;
  std::shared_ptr<const void> files_;
  std::optional<Process> process_;
  std::optional<Identity> identity_;
  std::string pending_;
  Buffer inbox_ = Buffer(1 << 18);
};

}  // namespace

std::shared_ptr<Kernels> kernels_of_worker(std::vector<std::string> command, double timeout,
                                           std::shared_ptr<const void> files) {
  return std::make_shared<Worker>(std::move(command), timeout, std::move(files));
}

std::shared_ptr<Kernels> kernels_on_standard_input() { return kernels_of_worker({}, 0); }

}  // namespace plangate::gates::audit
