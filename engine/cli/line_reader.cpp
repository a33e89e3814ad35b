// SPDX-License-Identifier: Apache-2.0
#include "engine/cli/line_reader.h"

#include <histedit.h>
#include <unistd.h>

#include <atomic>
#include <clocale>
#include <csignal>
#include <cstdio>
#include <iostream>

#include "engine/base/terminal.h"

namespace plangate {
namespace {

std::atomic<bool> interrupted = false;
struct sigaction before_trap {};
const char* shown_prompt = "";

unsigned char drop_line(EditLine* /*line*/, int /*key*/) {
  interrupted = true;
  return CC_EOF;
}

}  // namespace

InterruptTrap::InterruptTrap() {
  interrupted = false;
  struct sigaction action {};
  action.sa_handler = [](int /*number*/) { interrupted = true; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, &before_trap);
}

InterruptTrap::~InterruptTrap() { sigaction(SIGINT, &before_trap, nullptr); }

bool InterruptTrap::sprung() { return interrupted; }

struct LineReader::Editor {
  std::unique_ptr<History, void (*)(History*)> past{history_init(), history_end};
  std::unique_ptr<EditLine, void (*)(EditLine*)> line{el_init("plangate", stdin, stdout, stderr),
                                                      el_end};
  HistEvent event{};
};

LineReader::LineReader() {
  if (isatty(STDIN_FILENO) == 0 || isatty(STDOUT_FILENO) == 0) return;
  std::setlocale(LC_CTYPE, "C.UTF-8");
  editor_ = std::make_unique<Editor>();
  EditLine* line = editor_->line.get();
  history(editor_->past.get(), &editor_->event, H_SETSIZE, 1000);
  el_set(line, EL_HIST, history, editor_->past.get());
  el_set(line, EL_EDITOR, "emacs");
  el_set(line, EL_SIGNAL, 1);
  // Ctrl-C is a key here. As a signal, libedit misses it between two reads, and stops editing.
  el_set(line, EL_SETTY, "-d", "-intr", nullptr);
  el_set(line, EL_ADDFN, "drop-line", "Drop the line", drop_line);
  el_set(line, EL_BIND, "^C", "drop-line", nullptr);
  el_set(
      line, EL_PROMPT, +[](EditLine* /*line*/) { return shown_prompt; });
}

LineReader::~LineReader() = default;

std::optional<std::string> LineReader::read(const char* prompt) {
  std::string text;
  if (!editor_) {
    if (!std::getline(std::cin, text)) return std::nullopt;
  } else {
    const InterruptTrap trap;
    shown_prompt = prompt;
    int count = 0;
    const char* typed = el_gets(editor_->line.get(), &count);
    if (typed == nullptr) {
      print("\n");
      return InterruptTrap::sprung() ? std::optional<std::string>("") : std::nullopt;
    }
    text = typed;
    if (text != "\n") history(editor_->past.get(), &editor_->event, H_ENTER, typed);
  }
  text.resize(text.find_last_not_of("\r\n") + 1);
  return text;
}

}  // namespace plangate
