// SPDX-License-Identifier: Apache-2.0
// The persistent worker: docs/worker-protocol.md on standard input and output.
#include "engine/target/worker/frame.h"
#include "targets/hexagon/device/kernels.h"
#include "targets/hexagon/device/messages.h"

namespace hexagon {
namespace {

using namespace plangate::wire;
// Pages are large, so tensors under this share theirs.
constexpr size_t kSmallTensorBytes = 1 << 20;

// In wire order.
constexpr uint64_t kCaps[] = {
    PG_BIT(PG_GEMV) | PG_BIT(PG_LM_HEAD) | PG_BIT(PG_ATTN_STEP) | PG_BIT(PG_GDN_STEP),
    PG_BIT(PG_T2) | PG_BIT(PG_I4) | PG_BIT(PG_I4_OFFSET) | PG_BIT(PG_I8),
    PG_BIT(PG_KV_F16) | PG_BIT(PG_KV_F32) | PG_BIT(PG_KV_INT8),
    PG_EMULATED,
    kMaxRows,
    kMaxInputs,
    1 << 18,      // max_outputs
    1 << 17,      // max_context
    1024,         // max_head_dim
    256 << 20,    // max_buffer_bytes
    3ULL << 30};  // max_resident_bytes

int open_path(Blob path) {
  char text[256] = {};
  if (path.bytes == 0 || path.bytes >= sizeof text) return -1;
  memcpy(text, path.data, path.bytes);
  return open_file(text);
}

pg_tensor read_tensor(Request& request, Blob& data) {
  request.blob();
  const pg_tensor tensor{nullptr,          request.word(),   request.word(),   request.number(),
                         request.number(), request.number(), request.number(), request.number()};
  data = request.blob();
  return tensor;
}

class Worker {
 public:
  [[noreturn]] void serve() {
    Header header{};
    while (read_all(0, &header, sizeof header)) {
      if (header.magic != kMagic ||
          (header.shared != 0 && (shared_ == nullptr || header.length > kSharedBytes)))
        die("the Hexagon worker got something that is not the protocol");
      const auto length = static_cast<size_t>(header.length);
      if (header.shared == 0 &&
          (inbox_.reserve(header.length) == nullptr || !read_all(0, inbox_.data(), length)))
        die("the Hexagon worker could not take in a request");
      Request request({header.shared != 0 ? shared_ : inbox_.data(), length});
      reply_.clear();
      answer(header.type, request);
      const Blob payload = reply_.payload();
      header = {kMagic, reply_.refused() ? kRefused : kDone, header.serial, 0, payload.bytes};
      write_all(1, &header, sizeof header);
      write_all(1, payload.data, payload.bytes);
    }
    exit_with(0);
  }

 private:
  void answer(uint32_t type, Request& request) {
    if (type == kOpen) return open(request);
    if (type == kLoad) return load(request);
    if (type == kSubmit) return submit(request, reply_, guarded_);
    if (type >= kSupports && type <= kDiscard) return answer_for_program(type, request, reply_);
    if (type == kRelease) return release(object_of(request.word()));
    if (type == kAlloc) {
      const Object* buffer = new_buffer(request.word());
      return buffer == nullptr ? reply_.refuse_for_memory() : reply_.word(handle_of(buffer));
    }
    const Place place = read_place(request);
    if (type == kRead) {
      const size_t bytes = request.number();
      reply_.blob(place.at(bytes), bytes);
    } else if (type == kWrite) {
      const Blob data = request.blob();
      memcpy(place.at(data.bytes), data.data, data.bytes);
    } else if (type == kCopy) {
      const Place from = read_place(request);
      const size_t bytes = request.number();
      memcpy(place.at(bytes), from.at(bytes), bytes);
    } else {
      die("the Hexagon worker got an unknown request");
    }
  }

  struct Place {
    [[nodiscard]] uint8_t* at(size_t bytes) const {
      if (offset + bytes > buffer.bytes)
        die("the Hexagon worker was asked for bytes outside a buffer");
      return buffer.data + offset;
    }

    const Object& buffer;
    uint64_t offset;
  };
  static Place read_place(Request& request) { return {object_of(request.word()), request.word()}; }

  void open(Request& request) {
    request.word();  // plangate checks the two versions in the reply. There is one thread.
    request.word();
    request.word();
    guarded_ = request.word() != 0;
    const int file = open_path(request.blob());
    const uint64_t given = request.word();
    uint64_t token = 0;
    if (file >= 0 && read_all(file, &token, sizeof token) && token == given)
      shared_ = map_file(file, 0, kSharedBytes);
    if (file >= 0) close_file(file);
    reply_.word(PG_ABI_VERSION);
    reply_.word(PG_CONTRACT_VERSION);
    reply_.word(shared_ != nullptr ? 1 : 0);
    reply_.text("hexagon");
    for (const uint64_t cap : kCaps) reply_.word(cap);
    if (given >> 32 == kOffersPrograms) reply_.word(1);
  }

  void load(Request& request) {
    const int file = open_path(request.blob());
    const size_t count = request.number();
    Blob data{};
    uint64_t small_bytes = 0;
    Request ahead = request;
    for (size_t i = 0; i < count; ++i) {
      const uint64_t bytes = read_tensor(ahead, data).bytes;
      small_bytes += bytes < kSmallTensorBytes ? round_up(bytes, 128) : 0;
    }
    Object* pool = new_buffer(small_bytes);
    size_t used = 0;
    size_t loaded = 0;
    for (; pool != nullptr && loaded < count; ++loaded) {
      const pg_tensor tensor = read_tensor(request, data);
      Object* object = load_tensor(tensor, file, data, *pool, used);
      if (object == nullptr) break;
      object->tensor = tensor;
      reply_.word(handle_of(object));
    }
    if (file >= 0) close_file(file);
    if (pool != nullptr) release(*pool);
    if (loaded == count) return;
    for (Request handles(reply_.payload()); loaded > 0; --loaded)
      release(object_of(handles.word()));
    reply_.refuse_for_memory();
  }

  // A window on the container where it can be, and otherwise a copy.
  static Object* load_tensor(const pg_tensor& tensor, int file, Blob data, Object& pool,
                             size_t& used) {
    if (tensor.bytes >> 31 != 0) return nullptr;
    const auto bytes = static_cast<size_t>(tensor.bytes);
    const bool small = bytes < kSmallTensorBytes;
    if (Object* window = small ? nullptr : new_window(file, tensor.offset, bytes)) return window;
    Object* copy = small ? new_slice(pool, used, bytes) : new_buffer(bytes);
    used += small ? round_up(bytes, 128) : 0;
    if (copy == nullptr) return nullptr;
    if (data.bytes == bytes) {
      memcpy(copy->data, data.data, bytes);
    } else if (file < 0 || !seek(file, tensor.offset) || !read_all(file, copy->data, bytes)) {
      die("the Hexagon worker cannot read the container");
    }
    return copy;
  }

  Arena inbox_;
  Reply reply_;
  const uint8_t* shared_ = nullptr;
  bool guarded_ = false;
};

}  // namespace
}  // namespace hexagon

extern "C" [[noreturn]] void _start() {
  hexagon::end_with_parent();
  hexagon::Worker().serve();
}
