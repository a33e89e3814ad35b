// SPDX-License-Identifier: Apache-2.0
// GGUF's types that index a codebook. Each function decodes a block of 256 weights to the bits that
// ggml gives.
#pragma once

#include <cstdint>

namespace plangate::iq {

void iq1_s(const std::uint8_t* block, float* out);
void iq1_m(const std::uint8_t* block, float* out);
void iq2_xxs(const std::uint8_t* block, float* out);
void iq2_xs(const std::uint8_t* block, float* out);
void iq2_s(const std::uint8_t* block, float* out);
void iq3_xxs(const std::uint8_t* block, float* out);
void iq3_s(const std::uint8_t* block, float* out);

}  // namespace plangate::iq
