// SPDX-License-Identifier: Apache-2.0
// The host kernels of the instruction set that the including file is compiled for.
#pragma once

#include "engine/host/activation_math.h"
#include "engine/host/attention_math.h"
#include "engine/host/delta_math.h"
#include "engine/host/expert_math.h"
#include "engine/host/hadamard_math.h"
#include "engine/host/plane_math.h"

namespace plangate {
namespace {

inline constexpr HostKernels kTable{
    .rms_norm = rms_norm,
    .layer_norm = layer_norm,
    .quantize = quantize,
    .add = add,
    .relu = relu,
    .maximum = maximum,
    .silu_gate = silu_gate,
    .sigmoid_gate = sigmoid_gate,
    .activate = activate,
    .scale = scale,
    .exponentials = exponentials,
    .rope = rope,
    .argmax = argmax,
    .float_panel = float_panel,
    .hadamard = hadamard,
    .multiply = multiply,
    .route = route,
    .accumulate = accumulate,
    .largest_magnitude = largest_magnitude,
    .to_planes = to_planes,
    .from_planes = from_planes,
    .to_halves = halves,
    .to_int8 = to_int8,
    .attend = attend,
    .merge_partials = merge_partials,
    .finish_partial = finish_partial,
    .convolve = convolve,
    .l2_normalise = l2_normalise,
    .delta_gates = delta_gates,
    .delta_step = delta_step,
};

}  // namespace
}  // namespace plangate
