// SPDX-License-Identifier: Apache-2.0
#include "targets/hexagon/device/dma.h"

namespace hexagon {
namespace {

using Vector = int32_t __attribute__((vector_size(128), may_alias));

Vector vtcm[2][kVtcmHalfBytes / sizeof(Vector)];

struct {
  Vector* to;
  const Vector* from;
  size_t count;
} pending;

}  // namespace

// It spoils the first vector at once and copies only in dma_wait, so a kernel that starts a copy
// too early, or reads one too early, fails its gate as it would on a device.
void dma_start(size_t half, const uint8_t* from, size_t bytes) {
  if (pending.to != nullptr || bytes > kVtcmHalfBytes)
    die("a DMA copy overlaps another, or overruns VTCM");
  pending = {vtcm[half], reinterpret_cast<const Vector*>(from), bytes / sizeof(Vector)};
  vtcm[half][0] = ~vtcm[half][0];
}

const uint8_t* dma_wait() {
  Vector* to = pending.to;
  const Vector* from = pending.from;
  for (size_t i = 0, count = pending.count; i < count; ++i) to[i] = from[i];
  pending.to = nullptr;
  return reinterpret_cast<const uint8_t*>(to);
}

}  // namespace hexagon
