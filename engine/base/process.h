// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/base/pages.h"

namespace plangate {

// A child with its standard input and output on one socket. It and its children end with this
// object, or with this process, however that ends.
class Process {
 public:
  // Refuses a program that cannot be started.
  explicit Process(const std::vector<std::string>& arguments);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // These give the bytes moved, 0 if the child has closed its end, and nothing after `seconds` of
  // silence.
  std::optional<std::size_t> write_some(Bytes bytes, double seconds);
  std::optional<std::size_t> read_some(std::span<std::uint8_t> to, double seconds);

  // All that it writes until it closes its end, or is silent for `seconds`.
  [[nodiscard]] std::string read_to_end(double seconds);

  // Closes its input, waits up to `seconds`, and then kills it. Gives "exited with status 3" or the
  // like.
  std::string stop(double seconds);
  [[nodiscard]] bool succeeded() const { return status_ == 0; }

 private:
  [[nodiscard]] bool wait_for(short events, double seconds) const;
  void kill_group() const;

  Descriptor socket_;
  Descriptor lifeline_;  // The keeper's input. It kills the child when this closes.
  int keeper_ = 0;
  int pid_ = 0;
  std::optional<int> status_;
};

}  // namespace plangate
