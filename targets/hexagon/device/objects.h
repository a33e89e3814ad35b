// SPDX-License-Identifier: Apache-2.0
// What handles name: tensors and buffers in the core's 32-bit address space.
#pragma once

#include "engine/include/plangate/plangate_target.h"
#include "targets/hexagon/device/system.h"

namespace hexagon {

struct Object {
  uint8_t* data;  // Aligned to a vector.
  size_t bytes;
  pg_tensor tensor;

  // The pages that it owns, or else the object that lends it some of its own.
  uint8_t* pages;
  size_t page_bytes;
  Object* lender;
  size_t users;
  Object* next_free;
};

inline Object& object_of(pg_handle handle) {
  return *reinterpret_cast<Object*>(static_cast<uintptr_t>(handle));
}
inline pg_handle handle_of(const Object* object) { return reinterpret_cast<uintptr_t>(object); }

// These give null when there is no room.
Object* new_buffer(uint64_t bytes);
Object* new_slice(Object& lender, size_t offset, size_t bytes);
// A window on a file, with no copy. Also null where the offset does not allow one.
Object* new_window(int file, uint64_t offset, size_t bytes);

void release(Object& object);

}  // namespace hexagon
