// SPDX-License-Identifier: Apache-2.0
/* What the shared kernels of targets/examples/program take from a C library. scalar_math.cpp has
 * the calls that these may become. */
#pragma once

#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define copysignf __builtin_copysignf
#define fabsf __builtin_fabsf
#define fmaf __builtin_fmaf

float sqrtf(float x);
