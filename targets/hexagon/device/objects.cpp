// SPDX-License-Identifier: Apache-2.0
#include "targets/hexagon/device/objects.h"

namespace hexagon {
namespace {

Object* free_objects = nullptr;

Object* new_object(const Object& value) {
  if (free_objects == nullptr) {
    auto* page = reinterpret_cast<Object*>(map_pages(kPageBytes));
    if (page == nullptr) die("the Hexagon worker has no room for another handle");
    for (size_t i = 0; i < kPageBytes / sizeof(Object); ++i) {
      page[i].next_free = free_objects;
      free_objects = &page[i];
    }
  }
  Object* object = free_objects;
  free_objects = object->next_free;
  *object = value;
  object->users = 1;
  return object;
}

}  // namespace

Object* new_buffer(uint64_t bytes) {
  if (bytes >> 31 != 0) return nullptr;
  const size_t size = round_up(bytes + 1, kPageBytes);
  uint8_t* pages = map_pages(size);
  if (pages == nullptr) return nullptr;
  return new_object(
      {.data = pages, .bytes = static_cast<size_t>(bytes), .pages = pages, .page_bytes = size});
}

Object* new_slice(Object& lender, size_t offset, size_t bytes) {
  ++lender.users;
  return new_object({.data = lender.data + offset, .bytes = bytes, .lender = &lender});
}

Object* new_window(int file, uint64_t offset, size_t bytes) {
  // QEMU 7.2 wraps a mapping's offset at 4 GiB, with no error.
  if (file < 0 || (offset + bytes) >> 32 != 0 || offset % 128 != 0) return nullptr;
  const size_t lead = offset % kPageBytes;
  uint8_t* pages = map_file(file, offset - lead, lead + bytes);
  if (pages == nullptr) return nullptr;
  return new_object(
      {.data = pages + lead, .bytes = bytes, .pages = pages, .page_bytes = lead + bytes});
}

void release(Object& object) {
  if (--object.users != 0) return;
  object.lender != nullptr ? release(*object.lender) : unmap(object.pages, object.page_bytes);
  object.next_free = free_objects;
  free_objects = &object;
}

}  // namespace hexagon
