// SPDX-License-Identifier: Apache-2.0
// The bytes of the worker protocol, for both of its ends. docs/worker-protocol.md defines it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/base/pages.h"
#include "engine/target/op.h"
#include "engine/target/worker/frame.h"

namespace plangate::wire {

inline constexpr std::size_t kMaxPayloadBytes = std::size_t{1} << 36;
// Starts the detail of an `out-of-memory` refusal that is not the target's.
inline constexpr std::string_view kWorkerItself = "the worker itself";

[[noreturn]] void refuse_protocol(std::string_view problem);

// A payload is 64-bit words, and blobs: a length, then bytes padded to a whole word.
class Writer {
 public:
  Writer& word(std::uint64_t value);
  Writer& blob(Bytes bytes);
  Writer& text(std::string_view value) { return blob(bytes_of(value)); }
  [[nodiscard]] Bytes bytes() const { return bytes_; }

 private:
  std::vector<std::uint8_t> bytes_;
};

// Refuses to read past the end.
class Reader {
 public:
  explicit Reader(Bytes bytes) : rest_(bytes) {}

  std::uint64_t word();
  Bytes blob();
  Bytes blob(std::size_t expected_size);
  std::string text() { return std::string(text_of(blob())); }
  [[nodiscard]] bool has_more() const { return !rest_.empty(); }
  void finish() const;

 private:
  Bytes rest_;
};

// Calls visit(field) for each number of the caps, in wire order.
template <class Caps, class Visit>
void for_each_cap(Caps& caps, const Visit& visit) {
  for (auto* field : {&caps.ops, &caps.kinds, &caps.kv_types, &caps.basis, &caps.max_rows,
                      &caps.max_inputs, &caps.max_outputs, &caps.max_context, &caps.max_head_dim})
    visit(*field);
  visit(caps.max_buffer_bytes);
  visit(caps.max_resident_bytes);
}

// One side of a conversation. Subclasses move the bytes.
class Channel {
 public:
  virtual ~Channel() = default;

  void share(Pages memory) { shared_ = std::move(memory); }
  void send(Type type, std::uint32_t serial, Bytes payload);
  // The payload is valid until the next send or receive. Nothing if the other side has closed
  // between two messages.
  std::optional<std::pair<Header, Bytes>> receive(std::size_t max_bytes);

 private:
  virtual void write_all(Bytes bytes) = 0;
  // 0 at the end.
  virtual std::size_t read_some(std::span<std::uint8_t> to) = 0;

  Pages shared_;
  Scratch<std::uint8_t> inbox_;
};

}  // namespace plangate::wire
