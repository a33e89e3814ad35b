// SPDX-License-Identifier: Apache-2.0
// Stands for DMA into VTCM. On a device, these two calls are all that would change.
#pragma once

#include "targets/hexagon/device/system.h"

namespace hexagon {

constexpr size_t kVtcmBytes = 8 << 20;
constexpr size_t kVtcmHalfBytes = 2 << 20;
static_assert(2 * kVtcmHalfBytes <= kVtcmBytes);

// Starts a copy of whole vectors into half 0 or 1 of the scratch area. One copy runs at a time.
void dma_start(size_t half, const uint8_t* from, size_t bytes);
// Gives the bytes, which nothing may read before this.
const uint8_t* dma_wait();

}  // namespace hexagon
