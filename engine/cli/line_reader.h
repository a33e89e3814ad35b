// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace plangate {

// Lines of standard input. On a terminal it has editing and a history, and Ctrl-C drops the line.
class LineReader {
 public:
  LineReader();
  ~LineReader();

  // Nothing at the end of the input.
  [[nodiscard]] std::optional<std::string> read(const char* prompt);
  [[nodiscard]] bool is_interactive() const { return editor_ != nullptr; }

 private:
  struct Editor;

  std::unique_ptr<Editor> editor_;
};

// While it lives, Ctrl-C is only noted, and ends no process.
class InterruptTrap {
 public:
  InterruptTrap();
  InterruptTrap(const InterruptTrap&) = delete;
  InterruptTrap& operator=(const InterruptTrap&) = delete;
  ~InterruptTrap();

  [[nodiscard]] static bool sprung();
};

}  // namespace plangate
