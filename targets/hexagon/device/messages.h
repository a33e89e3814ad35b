// SPDX-License-Identifier: Apache-2.0
// The payloads of docs/worker-protocol.md.
#pragma once

#include "targets/hexagon/device/system.h"

namespace hexagon {

struct Blob {
  const uint8_t* data;
  size_t bytes;
};

// The worker dies of a request that is shorter than its contents.
class Request {
 public:
  explicit Request(Blob payload) : rest_(payload) {}

  uint64_t word() { return *reinterpret_cast<const uint64_t*>(take(8)); }
  uint32_t number() { return static_cast<uint32_t>(word()); }
  Blob blob() {
    const size_t bytes = number();
    return {take(round_up(bytes, 8)), bytes};
  }
  template <class T>
  const T* array() {
    return reinterpret_cast<const T*>(blob().data);
  }

 private:
  const uint8_t* take(size_t bytes) {
    if (bytes > rest_.bytes) die("the Hexagon worker got a request that is cut short");
    rest_ = {rest_.data + bytes, rest_.bytes - bytes};
    return rest_.data - bytes;
  }

  Blob rest_;
};

class Reply {
 public:
  void clear() {
    size_ = 0;
    refused_ = false;
  }
  void word(uint64_t value) {
    if (uint8_t* at = extend(8)) *reinterpret_cast<uint64_t*>(at) = value;
  }
  void blob(const void* data, size_t bytes) {
    word(bytes);
    if (uint8_t* at = extend(round_up(bytes, 8))) {
      memcpy(at, data, bytes);
      memset(at + bytes, 0, -bytes % 8);
    }
  }
  void text(const char* value) {
    size_t length = 0;
    while (value[length] != '\0') ++length;
    blob(value, length);
  }

  // Replaces what the reply held, and it takes no more.
  void refuse(const char* name, const char* detail, const char* remedy) {
    clear();
    text(name);
    text(detail);
    text(remedy);
    refused_ = true;
  }
  void refuse_for_memory() {
    refuse("out-of-memory", "the Hexagon core's 32-bit address space is full",
           "lower the plan's layer_block or --max-rows, or give --on-host attn_step");
  }

  [[nodiscard]] bool refused() const { return refused_; }
  [[nodiscard]] Blob payload() const { return {memory_.data(), size_}; }

 private:
  uint8_t* extend(size_t bytes) {
    if (refused_) return nullptr;
    if (memory_.reserve(uint64_t{size_} + bytes, size_) == nullptr) {
      if (memory_.data() == nullptr) die("the Hexagon worker has no room for a reply");
      refuse_for_memory();
      return nullptr;
    }
    size_ += bytes;
    return memory_.data() + size_ - bytes;
  }

  Arena memory_;
  size_t size_ = 0;
  bool refused_ = false;
};

// Runs a list of ops. `guarded` asks for poisoned outputs between guard bytes.
void submit(Request& request, Reply& reply, bool guarded);
// Any of the four requests for programs.
void answer_for_program(uint32_t type, Request& request, Reply& reply);

}  // namespace hexagon
